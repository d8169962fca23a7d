//! Projects, and the tokens that open the API.

use davit_model::Label;

use crate::{Conn, Result};

pub async fn ensure(conn: &mut Conn, name: &Label) -> Result<()> {
    sqlx::query!("INSERT INTO projects (name) VALUES ($1) ON CONFLICT DO NOTHING", name.as_str()).execute(conn).await?;
    Ok(())
}

pub async fn exists(conn: &mut Conn, name: &Label) -> Result<bool> {
    Ok(sqlx::query!("SELECT name FROM projects WHERE name = $1", name.as_str()).fetch_optional(conn).await?.is_some())
}

pub async fn add_token(conn: &mut Conn, hash: &[u8]) -> Result<()> {
    sqlx::query!("INSERT INTO tokens (hash) VALUES ($1) ON CONFLICT DO NOTHING", hash).execute(conn).await?;
    Ok(())
}

pub async fn knows_token(conn: &mut Conn, hash: &[u8]) -> Result<bool> {
    Ok(sqlx::query!("SELECT hash FROM tokens WHERE hash = $1", hash).fetch_optional(conn).await?.is_some())
}
