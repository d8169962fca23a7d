//! The fleet's certificate authority and master key, and the small secrets made from randomness.

mod authority;
mod files;
mod master;

use std::path::Path;

use anyhow::Context;
pub use authority::{Authority, Identity, new_key};
use aws_lc_rs::{digest, hmac};
use davit_model::Secret;
pub use files::{create_private_dir, sync_path, write_private};
pub use master::MasterKey;
use rand::distr::{Alphanumeric, SampleString};

pub const CA_FILE: &str = "ca.crt";
const CA_KEY_FILE: &str = "ca.key";
const MASTER_KEY_FILE: &str = "master.key";

/// The folder that every api and worker process has a copy of. A worker needs it to fail over without Postgres.
pub struct Keys {
    pub authority: Authority,
    pub master: MasterKey,
}

impl Keys {
    /// Makes the keys, unless `dir` has them already.
    pub fn create(dir: &Path) -> anyhow::Result<Self> {
        if !dir.join(MASTER_KEY_FILE).exists() {
            create_private_dir(dir)?;
            let authority = authority::new_authority()?;
            write_private(&dir.join(CA_KEY_FILE), authority.key.expose())?;
            write_private(&dir.join(CA_FILE), authority.certificate)?;
            write_private(&dir.join(MASTER_KEY_FILE), hex::encode(rand::random::<[u8; 32]>()) + "\n")?;
        }
        Self::load(dir)
    }

    pub fn load(dir: &Path) -> anyhow::Result<Self> {
        let read = |name| {
            let path = dir.join(name);
            std::fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}; `davit init` makes it", path.display()))
        };
        Ok(Self {
            authority: Authority::new(read(CA_FILE)?, &read(CA_KEY_FILE)?)
                .context("the authority's files are damaged")?,
            master: MasterKey::new(read(MASTER_KEY_FILE)?.trim()).context("the master key's file is damaged")?,
        })
    }
}

/// Letters and digits only, so that it can be pasted anywhere; about 190 bits.
pub fn random_secret() -> Secret {
    Secret::new(Alphanumeric.sample_string(&mut rand::rng(), 32))
}

/// What is stored of a token. Tokens are random, so a fast hash is enough.
pub fn hash_token(token: &str) -> Vec<u8> {
    digest::digest(&digest::SHA256, token.as_bytes()).as_ref().to_vec()
}

/// A password for one purpose. It has 32 characters, the most that MySQL's replication takes.
pub fn derive(secret: &Secret, purpose: &str) -> Secret {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()), purpose.as_bytes());
    Secret::new(hex::encode(&tag.as_ref()[..16]))
}
