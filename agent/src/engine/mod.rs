//! What the agent needs of a database engine. All SQL is behind this trait.

mod mysql;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use davit_model::{
    EngineKind, MemberId, Position, Quorum, Secret, Topology,
    agent::{Assignment, Change},
};
use davit_planner::member::{EngineFacts, Link};
use tokio::process::Command;

use crate::Config;

/// One instance's engine. A method named after a [`davit_planner::member::Step`] does what that step says.
#[async_trait]
pub trait Engine: Send + Sync {
    /// Makes a data directory at `target`, durably: an empty one, or a copy of the donor's.
    async fn fill(&self, topology: &Topology, donor: Option<MemberId>, target: &Path) -> Result<()>;
    fn holds_data(&self, data: &Path) -> bool;
    /// Writes the engine's settings, and returns what launches it.
    fn command(&self, topology: &Topology, data: &Path, launch: Launch) -> Result<Command>;
    /// Why it did not start, from its log.
    fn last_error(&self) -> String;
    /// Forgets the connections to a process that has ended.
    fn disconnect(&self);

    /// Changes nothing. None if the primary has all of the log; an error if it cannot be cut safely.
    async fn plan_rewind(&self, topology: &Topology, data: &Path) -> Result<Option<RewindPlan>>;
    async fn rewind(&self, data: &Path, plan: &RewindPlan) -> Result<()>;
    /// Fails with [`Rejected`] if recovery did not do what the plan expects.
    async fn verify_rewind(&self, plan: &RewindPlan) -> Result<()>;

    /// Logs in where tenants do. Being turned away counts as success.
    async fn accepts_connections(&self) -> Result<()>;
    async fn probe(&self, topology: &Topology) -> Result<(EngineFacts, Feed)>;
    async fn close(&self) -> Result<()>;
    async fn serve(&self, open: bool) -> Result<()>;

    async fn stop_receiver(&self) -> Result<()>;
    async fn start_applier(&self) -> Result<()>;
    async fn sync(&self, data: &Path) -> Result<()>;
    /// Fails with [`Refused`] if the primary is alive and does not let this member in.
    async fn primary_position(&self, topology: &Topology, link: Link) -> Result<Position>;
    async fn follow(&self, topology: &Topology, link: Link) -> Result<()>;
    async fn stop_awaiting(&self) -> Result<()>;

    async fn admit(&self, quorum: &Quorum) -> Result<()>;
    async fn detach(&self) -> Result<()>;
    /// Returns where the log ends.
    async fn enforce(&self, acks: u8) -> Result<Position>;
    /// Returns once the heartbeat is committed. An `open` primary also does its small chores then.
    async fn beat(&self, open: bool) -> Result<()>;
    async fn open(&self) -> Result<()>;

    /// Succeeds only on an open primary, as a tenant's write does. Fails with [`Rejected`] if it never can.
    async fn change(&self, change: &Change) -> Result<()>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Launch {
    /// Differs for each data directory and each rewind of the member.
    pub incarnation: u32,
    pub after_rewind: bool,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct RewindPlan {
    /// The log file to cut, and how many of its bytes stay.
    pub file: String,
    pub length: u64,
    /// The whole transactions that go.
    pub cut: u64,
    /// Where the log must end afterwards.
    pub expected: Position,
}

/// Signs that a replica's log stream is alive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Feed {
    /// When a transaction or keep-alive last arrived, in the engine's own terms.
    pub arrival: u64,
    pub arrival_age: Duration,
    /// Moves also in the middle of a long transaction.
    pub offset: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Rejected(pub String);

/// The engines installed on this host.
pub struct Engines {
    mysql: Arc<mysql::Installation>,
}

impl Engines {
    pub fn new(config: &Config) -> Self {
        Self { mysql: Arc::new(mysql::Installation::new(&config.mysql_home, &config.dir)) }
    }

    pub fn for_instance(&self, dir: &Path, assignment: &Assignment, secret: Secret) -> Result<Arc<dyn Engine>> {
        Ok(match assignment.topology.cluster.engine {
            EngineKind::Mysql => Arc::new(mysql::Mysql::new(self.mysql.clone(), dir, assignment, secret)?),
        })
    }
}
