//! Engines' processes, which outlive the agent that launched them.

use std::{
    ffi::OsStr,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::Context;
use rustix::process::{Pid, PidfdFlags, Signal};
use tokio::{io::unix::AsyncFd, process::Command};

/// Holds a pidfd, so a reused process id can never be mistaken for it.
pub struct Process(AsyncFd<OwnedFd>);

/// The argument by which an engine's process is known. There is no pid file to be missing or stale.
const DATA_FLAG: &str = "--datadir=";

pub fn data_argument(data: &Path) -> std::ffi::OsString {
    [OsStr::new(DATA_FLAG), data.as_os_str()].into_iter().collect()
}

fn data_of(pid: Pid) -> Option<PathBuf> {
    let arguments = std::fs::read(format!("/proc/{}/cmdline", pid.as_raw_nonzero())).ok()?;
    let mut arguments = arguments.split(|&byte| byte == 0);
    arguments.next().filter(|program| program.ends_with(b"/mysqld"))?;
    arguments
        .find_map(|argument| argument.strip_prefix(DATA_FLAG.as_bytes()))
        .map(|path| OsStr::from_bytes(path).into())
}

impl Process {
    fn open(pid: Pid) -> std::io::Result<Self> {
        let descriptor = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        // SAFETY: an `OwnedFd` stays open, and keeps its number, for as long as the `AsyncFd` owns it.
        #[allow(unsafe_code)]
        Ok(Self(unsafe { AsyncFd::register(descriptor) }?))
    }

    /// In a process group of its own: a Ctrl-C meant for the agent would shut it down gently, which is not safe.
    pub fn launch(mut command: Command, log: &Path) -> anyhow::Result<Self> {
        let log = std::fs::File::options().create(true).append(true).open(log)?;
        command.process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let program = command.as_std().get_program().to_owned();
        let child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).context("the engine has no process id")?;
        Ok(Self::open(pid)?)
    }

    /// Every engine whose data directory is `dir` or inside it.
    pub fn find(dir: &Path) -> std::io::Result<Vec<Self>> {
        let inside = |pid| data_of(pid).is_some_and(|data| data.starts_with(dir));
        let pids = std::fs::read_dir("/proc")?
            .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?));
        // Looking again after opening shows that the id still belonged to the same process.
        Ok(pids.filter(|&pid| inside(pid)).filter_map(|pid| Self::open(pid).ok().filter(|_| inside(pid))).collect())
    }

    pub async fn exited(&self) {
        drop(self.0.readable().await);
    }

    /// Sends SIGKILL. It can only fail if the process is gone already.
    pub fn kill(&self) {
        rustix::process::pidfd_send_signal(self.0.get_ref(), Signal::KILL).ok();
    }
}

/// Kills every engine that has its data in `dir`, and waits until they are gone. They recover as after a crash.
pub async fn kill_engines(dir: &Path) -> std::io::Result<()> {
    let engines = Process::find(dir)?;
    engines.iter().for_each(Process::kill);
    for engine in &engines {
        engine.exited().await;
    }
    Ok(())
}
