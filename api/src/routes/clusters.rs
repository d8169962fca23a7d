use axum::{Json, extract::State, http::header, response::IntoResponse};
use davit_model::{
    MemberId,
    api::{Cluster, CreateCluster, Member, Page, Switchover, UpdateCluster},
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{Accepted, Guards, ProjectPath, Routes, Shared};
use crate::{
    extract::{Nothing, Path, Query, Submitted},
    problem::Result,
    service::{ClusterPath, Paging},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_cluster, list_clusters))
        .routes(routes!(get_cluster, update_cluster, delete_cluster))
        .routes(routes!(switchover))
        .routes(routes!(list_members))
        .routes(routes!(get_member))
        .routes(routes!(reclone_member))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct MemberPath {
    #[param(value_type = String, example = "m2")]
    member: MemberId,
}

/// Create a cluster
///
/// Members go to different hosts of the pool, spread over its zones. If they do not fit, the reply is 409.
#[utoipa::path(post, path = "/v1/projects/{project}/clusters", tag = "clusters", params(ProjectPath, Guards), request_body = CreateCluster, responses(Accepted))]
async fn create_cluster(
    State(service): Shared,
    Path(at): Path<ProjectPath>,
    Submitted(body, conditions): Submitted<CreateCluster>,
) -> Result<Accepted> {
    service.create_cluster(&at.project, &body, &conditions).await.map(Accepted)
}

/// List clusters
#[utoipa::path(get, path = "/v1/projects/{project}/clusters", tag = "clusters", params(ProjectPath, Paging),
    responses((status = 200, description = "By name.", body = Page<Cluster>)))]
async fn list_clusters(
    State(service): Shared,
    Path(at): Path<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Cluster>>> {
    service.clusters(&at.project, &paging).await.map(Json)
}

/// Read a cluster
#[utoipa::path(get, path = "/v1/projects/{project}/clusters/{cluster}", tag = "clusters", params(ClusterPath),
    responses((status = 200, description = "The cluster.", body = Cluster, headers(("ETag" = String, description = "For `If-Match`.")))))]
async fn get_cluster(State(service): Shared, Path(at): Path<ClusterPath>) -> Result<impl IntoResponse> {
    let stored = service.cluster(&at).await?;
    // The tag does not change with the cluster's health, so nothing may be cached by it.
    Ok((
        [(header::ETAG, format!("\"{}\"", stored.revision)), (header::CACHE_CONTROL, "no-store".into())],
        Json(stored.cluster),
    ))
}

/// Change a cluster's settings
#[utoipa::path(patch, path = "/v1/projects/{project}/clusters/{cluster}", tag = "clusters", params(ClusterPath, Guards),
    request_body = UpdateCluster, responses(Accepted))]
async fn update_cluster(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Submitted(body, conditions): Submitted<UpdateCluster>,
) -> Result<Accepted> {
    service.update_cluster(&at, &body, &conditions).await.map(Accepted)
}

/// Delete a cluster and all its data
///
/// Its unfinished operations are cancelled. A host that is away is cleaned when it returns.
#[utoipa::path(
    delete,
    path = "/v1/projects/{project}/clusters/{cluster}",
    tag = "clusters",
    params(ClusterPath, Guards),
    responses(Accepted)
)]
async fn delete_cluster(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Submitted(_body, conditions): Submitted<Nothing>,
) -> Result<Accepted> {
    service.delete_cluster(&at, &conditions).await.map(Accepted)
}

/// Move the primary
///
/// If the primary is where it is wanted already, the operation succeeds and changes nothing.
#[utoipa::path(post, path = "/v1/projects/{project}/clusters/{cluster}/switchover", tag = "clusters", params(ClusterPath, Guards),
    request_body = Switchover, responses(Accepted))]
async fn switchover(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Submitted(body, conditions): Submitted<Switchover>,
) -> Result<Accepted> {
    service.switchover(&at, &body, &conditions).await.map(Accepted)
}

/// List a cluster's members
#[utoipa::path(get, path = "/v1/projects/{project}/clusters/{cluster}/members", tag = "members", params(ClusterPath),
    responses((status = 200, description = "All of them, on one page.", body = Page<Member>)))]
async fn list_members(State(service): Shared, Path(at): Path<ClusterPath>) -> Result<Json<Page<Member>>> {
    Ok(Json(Page { items: service.cluster(&at).await?.cluster.condition.members, next_cursor: None }))
}

/// Read a member
#[utoipa::path(get, path = "/v1/projects/{project}/clusters/{cluster}/members/{member}", tag = "members", params(ClusterPath, MemberPath),
    responses((status = 200, description = "The member.", body = Member)))]
async fn get_member(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Path(of): Path<MemberPath>,
) -> Result<Json<Member>> {
    service.member(&at, of.member).await.map(Json)
}

/// Replace a replica's data with a copy of a peer's
///
/// The old data is deleted once the new copy follows the primary.
#[utoipa::path(
    post,
    path = "/v1/projects/{project}/clusters/{cluster}/members/{member}/reclone",
    tag = "members",
    params(ClusterPath, MemberPath, Guards),
    responses(Accepted)
)]
async fn reclone_member(
    State(service): Shared,
    Path(at): Path<ClusterPath>,
    Path(of): Path<MemberPath>,
    Submitted(_body, conditions): Submitted<Nothing>,
) -> Result<Accepted> {
    service.reclone(&at, of.member, &conditions).await.map(Accepted)
}
