//! Sets up a control plane.

use std::path::{Path, PathBuf};

use davit_keys::Keys;
use davit_model::{Label, Secret};
use davit_store::{Store, projects};

#[derive(Debug, clap::Args)]
pub struct Config {
    /// The metadata Postgres
    #[arg(long, env = "DAVIT_DATABASE_URL", hide_env_values = true)]
    database_url: String,
    /// Where to keep the certificate authority and the master key; keys that are there already are kept
    #[arg(long, env = "DAVIT_KEYS")]
    keys: PathBuf,
    /// The project to create, unless it exists
    #[arg(long, default_value_t)]
    project: Label,
}

pub async fn run(config: Config) -> anyhow::Result<()> {
    let token = davit_keys::random_secret();
    set_up(&config.database_url, &config.keys, &config.project, &token).await?;
    eprintln!(
        "Copy {} to every api and worker, and keep it safe. This API token is shown only now:",
        config.keys.display()
    );
    crate::output::line(token.expose())
}

/// Safe to repeat.
pub async fn set_up(database_url: &str, keys: &Path, project: &Label, token: &Secret) -> anyhow::Result<()> {
    let store = Store::new(database_url)?;
    store.migrate().await?;
    Keys::create(keys)?;
    let mut conn = store.connect().await?;
    projects::ensure(&mut conn, project).await?;
    Ok(projects::add_token(&mut conn, &davit_keys::hash_token(token.expose())).await?)
}
