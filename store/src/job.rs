//! What a task is to do.

use davit_model::{
    DatabaseName, MemberId, UserName,
    api::{OperationKind, Switchover},
};
use serde::{Deserialize, Serialize};

/// A job names its subject and reads the rest when it runs, so that a late retry cannot bring back an old wish.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    Create,
    Update,
    Delete,
    /// Removes a deleted cluster's instances from hosts that were away.
    Cleanup,
    Switchover(Switchover),
    /// Only a report: a failover waits for no queue.
    Failover(MemberId),
    Reclone(MemberId),
    /// Sees through a reclone that the planner has begun.
    Repair(MemberId),
    CreateDatabase(DatabaseName),
    DeleteDatabase(DatabaseName),
    CreateUser(UserName),
    UpdateUser(UserName),
    DeleteUser(UserName),
}

impl Job {
    pub fn kind(&self) -> OperationKind {
        match self {
            Self::Create => OperationKind::Create,
            Self::Update => OperationKind::Update,
            Self::Delete => OperationKind::Delete,
            Self::Cleanup => OperationKind::Cleanup,
            Self::Switchover(_) => OperationKind::Switchover,
            Self::Failover(_) => OperationKind::Failover,
            Self::Reclone(_) | Self::Repair(_) => OperationKind::Reclone,
            Self::CreateDatabase(_) => OperationKind::CreateDatabase,
            Self::DeleteDatabase(_) => OperationKind::DeleteDatabase,
            Self::CreateUser(_) => OperationKind::CreateUser,
            Self::UpdateUser(_) => OperationKind::UpdateUser,
            Self::DeleteUser(_) => OperationKind::DeleteUser,
        }
    }

    pub(crate) fn target(&self) -> Option<String> {
        match self {
            Self::Create | Self::Update | Self::Delete | Self::Cleanup | Self::Switchover(_) => None,
            Self::Failover(member) | Self::Reclone(member) | Self::Repair(member) => Some(member.to_string()),
            Self::CreateDatabase(name) | Self::DeleteDatabase(name) => Some(name.to_string()),
            Self::CreateUser(name) | Self::UpdateUser(name) | Self::DeleteUser(name) => Some(name.to_string()),
        }
    }

    /// Jobs in one lane run in order. A long copy or a waiting `DROP DATABASE` must not hold up a switchover.
    pub(crate) fn lane(&self) -> String {
        match self {
            Self::Create | Self::Update | Self::Delete | Self::Cleanup | Self::Switchover(_) | Self::Failover(_) => {
                "topology".into()
            }
            Self::Reclone(member) | Self::Repair(member) => format!("reclone {member}"),
            Self::CreateDatabase(_)
            | Self::DeleteDatabase(_)
            | Self::CreateUser(_)
            | Self::UpdateUser(_)
            | Self::DeleteUser(_) => "access".into(),
        }
    }
}
