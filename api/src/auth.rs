//! Checks bearer tokens.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::Response,
};
use davit_store::projects;

use crate::{
    problem::{Error, Result},
    service::Service,
};

pub fn token_hash(headers: &HeaderMap) -> Result<Vec<u8>> {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match value.and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(davit_keys::hash_token(token.trim())),
        _ => Err(Error::new(StatusCode::UNAUTHORIZED, "send a token, as `Bearer TOKEN`").at("Authorization")),
    }
}

pub async fn require_token(State(service): State<Arc<Service>>, request: Request, next: Next) -> Result<Response> {
    let hash = token_hash(request.headers())?;
    if !projects::knows_token(&mut *service.store.connect().await?, &hash).await? {
        return Err(Error::new(StatusCode::UNAUTHORIZED, "this fleet does not know that token").at("Authorization"));
    }
    Ok(next.run(request).await)
}
