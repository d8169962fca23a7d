use axum::{Json, extract::State};
use davit_model::{
    DatabaseName, UserName,
    api::{CreateDatabase, CreateUser, Database, Page, UpdateUser, User},
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{Accepted, Guards, Routes, Shared};
use crate::{
    extract::{Nothing, Path, Query, Submitted},
    problem::Result,
    service::{ClusterPath, Paging},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_database, list_databases))
        .routes(routes!(get_database, delete_database))
        .routes(routes!(create_user, list_users))
        .routes(routes!(get_user, update_user, delete_user))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct DatabasePath {
    database: DatabaseName,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct UserPath {
    user: UserName,
}

/// Create a database
#[utoipa::path(post, path = "/v1/projects/{project}/clusters/{cluster}/databases", tag = "databases", params(ClusterPath, Guards),
    request_body = CreateDatabase, responses(Accepted))]
async fn create_database(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Submitted(body, conditions): Submitted<CreateDatabase>,
) -> Result<Accepted> {
    service.create_database(&at, &body.name, &conditions).await.map(Accepted)
}

/// List databases
#[utoipa::path(get, path = "/v1/projects/{project}/clusters/{cluster}/databases", tag = "databases", params(ClusterPath, Paging),
    responses((status = 200, description = "By name.", body = Page<Database>)))]
async fn list_databases(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Database>>> {
    service.databases(&at, &paging).await.map(Json)
}

/// Read a database
#[utoipa::path(get, path = "/v1/projects/{project}/clusters/{cluster}/databases/{database}", tag = "databases",
    params(ClusterPath, DatabasePath), responses((status = 200, description = "The database.", body = Database)))]
async fn get_database(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Path(of): Path<DatabasePath>,
) -> Result<Json<Database>> {
    service.database(&at, &of.database).await.map(Json)
}

/// Drop a database, with its data and the grants on it
#[utoipa::path(
    delete,
    path = "/v1/projects/{project}/clusters/{cluster}/databases/{database}",
    tag = "databases",
    params(ClusterPath, DatabasePath, Guards),
    responses(Accepted)
)]
async fn delete_database(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Path(of): Path<DatabasePath>,
    Submitted(_body, conditions): Submitted<Nothing>,
) -> Result<Accepted> {
    service.delete_database(&at, &of.database, &conditions).await.map(Accepted)
}

/// Create a user
#[utoipa::path(post, path = "/v1/projects/{project}/clusters/{cluster}/users", tag = "users", params(ClusterPath, Guards),
    request_body = CreateUser, responses(Accepted))]
async fn create_user(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Submitted(body, conditions): Submitted<CreateUser>,
) -> Result<Accepted> {
    service.create_user(&at, &body, &conditions).await.map(Accepted)
}

/// List users
#[utoipa::path(get, path = "/v1/projects/{project}/clusters/{cluster}/users", tag = "users", params(ClusterPath, Paging),
    responses((status = 200, description = "By name.", body = Page<User>)))]
async fn list_users(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<User>>> {
    service.users(&at, &paging).await.map(Json)
}

/// Read a user
#[utoipa::path(get, path = "/v1/projects/{project}/clusters/{cluster}/users/{user}", tag = "users", params(ClusterPath, UserPath),
    responses((status = 200, description = "The user. Its password is never shown.", body = User)))]
async fn get_user(State(service): Shared, Path(at): Path<ClusterPath>, Path(of): Path<UserPath>) -> Result<Json<User>> {
    service.user(&at, &of.user).await.map(Json)
}

/// Change a user's password or grants
#[utoipa::path(patch, path = "/v1/projects/{project}/clusters/{cluster}/users/{user}", tag = "users", params(ClusterPath, UserPath, Guards),
    request_body = UpdateUser, responses(Accepted))]
async fn update_user(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Path(of): Path<UserPath>,
    Submitted(body, conditions): Submitted<UpdateUser>,
) -> Result<Accepted> {
    service.update_user(&at, &of.user, &body, &conditions).await.map(Accepted)
}

/// Drop a user, and end its sessions on the primary
#[utoipa::path(
    delete,
    path = "/v1/projects/{project}/clusters/{cluster}/users/{user}",
    tag = "users",
    params(ClusterPath, UserPath, Guards),
    responses(Accepted)
)]
async fn delete_user(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Path(of): Path<UserPath>,
    Submitted(_body, conditions): Submitted<Nothing>,
) -> Result<Accepted> {
    service.delete_user(&at, &of.user, &conditions).await.map(Accepted)
}
