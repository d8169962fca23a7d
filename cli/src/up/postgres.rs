//! The local fleet's metadata Postgres.

use std::{os::unix::fs::chown, path::Path};

use anyhow::{Context, ensure};
use rustix::{
    process::{Gid, Uid},
    thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets},
};
use tokio::process::Command;

use super::folder::Settings;

pub const PORT: u16 = 7432;
const NOBODY: u32 = 65534;

/// Makes the data directory on first use.
pub async fn command(home: &Path, fleet: &Path, settings: &Settings) -> anyhow::Result<Command> {
    let data = fleet.join("postgres");
    if !data.exists() {
        let draft = tempfile::Builder::new().prefix("postgres-").tempdir_in(fleet)?;
        let password = tempfile::NamedTempFile::new_in(fleet)?;
        std::fs::write(&password, settings.postgres_password.expose())?;
        if rustix::process::geteuid().is_root() {
            chown(&draft, Some(NOBODY), Some(NOBODY))?;
        }
        let mut initdb = program(home, "initdb");
        initdb.arg("--pgdata").arg(draft.path()).arg("--pwfile").arg(password.path()).kill_on_drop(true);
        let output =
            initdb.args(["--username=davit", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]).output();
        let output = output.await.context("cannot run initdb")?;
        ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        std::fs::write(draft.path().join("pg_hba.conf"), "host all davit all scram-sha-256\n")?;
        std::fs::rename(draft.keep(), &data)?;
    }
    let mut postgres = program(home, "postgres");
    postgres.arg("-D").arg(data).args(["-h", &settings.address.to_string(), "-p", &PORT.to_string()]);
    postgres.args([
        "-c",
        "unix_socket_directories=",
        "-c",
        "shared_buffers=32MB",
        "-c",
        "dynamic_shared_memory_type=mmap",
    ]);
    Ok(postgres)
}

fn program(home: &Path, name: &str) -> Command {
    let mut command = Command::new(home.join("bin").join(name));
    command.env_clear().current_dir("/");
    if rustix::process::geteuid().is_root() {
        // SAFETY: `become_nobody` makes only system calls, which is all that may happen between fork and exec.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(become_nobody)
        };
    }
    command
}

/// Postgres refuses to run as root, and root's cache and folders are closed to other users. So it runs as `nobody`
/// and keeps the one capability that lets it pass through them; containers grant only the wider of the two.
fn become_nobody() -> std::io::Result<()> {
    let narrow = thread::capabilities(None)?.permitted.contains(CapabilitySet::DAC_READ_SEARCH);
    let kept = if narrow { CapabilitySet::DAC_READ_SEARCH } else { CapabilitySet::DAC_OVERRIDE };
    thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_gid(Gid::from_raw(NOBODY))?;
    thread::set_thread_uid(Uid::from_raw(NOBODY))?;
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
    Ok(thread::configure_capability_in_ambient_set(kept, true)?)
}
