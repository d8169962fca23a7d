//! Trades a one-time token for the certificate by which workers know this host.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, bail, ensure};
use davit_model::{
    Format, Resources, Secret,
    api::{Enrol, Enrolment, Problem},
};
use serde::{Deserialize, Serialize};

use crate::{Config, instance::files};

#[derive(Serialize, Deserialize)]
pub struct Identity {
    format: Format<1>,
    listen: SocketAddr,
    pub key: Secret,
    pub enrolment: Enrolment,
}

pub async fn identity(config: &Config) -> anyhow::Result<Identity> {
    let path = config.dir.join("identity.json");
    if path.exists() {
        let identity: Identity = files::read(&path)?;
        ensure!(identity.listen == config.listen, "this host enrolled as {}; listen there", identity.listen);
        return Ok(identity);
    }
    let (Some(url), Some(token)) = (&config.url, &config.enrolment_token) else {
        bail!("this host has not enrolled: give --url, and the --enrolment-token that `davit host add` prints");
    };
    let (key, public_key) = davit_keys::new_key()?;
    let reply = http_client(url)?
        .post(format!("{}/v1/enrolments", url.trim().trim_end_matches('/')))
        .bearer_auth(token.trim())
        .json(&Enrol { agent: config.listen, capacity: capacity(config)?, public_key })
        .timeout(Duration::from_secs(30))
        .send()
        .await
        .context("cannot reach the API to enrol")?;
    if !reply.status().is_success() {
        bail!("cannot enrol: {}", reply.json::<Problem>().await?.detail);
    }
    let identity = Identity { format: Format, listen: config.listen, key, enrolment: reply.json().await? };
    files::write(&path, &identity)?;
    Ok(identity)
}

fn capacity(config: &Config) -> anyhow::Result<Resources> {
    let (system, disk) = (rustix::system::sysinfo(), rustix::fs::statvfs(&config.dir)?);
    Ok(Resources {
        memory_mb: config.memory_mb.unwrap_or(((system.totalram * u64::from(system.mem_unit)) >> 20) as u32),
        disk_gb: config.disk_gb.unwrap_or(((disk.f_blocks * disk.f_frsize) >> 30) as u32),
    })
}

/// Plain HTTP needs none of the system's certificates, which a bare host may not have.
fn http_client(url: &str) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder();
    if url.trim().starts_with("http://") { builder.tls_certs_only([]).no_proxy() } else { builder }.build()
}
