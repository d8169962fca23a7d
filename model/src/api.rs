//! The bodies of the REST API.

use std::net::IpAddr;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    ClusterId, DatabaseName, Durability, EngineKind, Grant, HostName, Label, MemberId, MemberSettings, OperationId,
    Password, Pause, Policy, Resources, Seconds, Secret, UserName, spec::word_enum,
};

/// An error, in the form of RFC 9457.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    /// The cause and the remedy.
    pub detail: String,
    /// The field, parameter or header at fault, such as `grants[0].role`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page. Null on the last page.
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateCluster {
    pub name: Label,
    pub engine: EngineKind,
    /// Default: the newest on offer.
    pub version: Option<String>,
    /// The number of members, 1 to 15. Default: 3.
    pub size: Option<i64>,
    /// For each member, at least 512. Default: 512.
    pub memory_mb: Option<i64>,
    /// For each member. Default: 10.
    pub disk_gb: Option<i64>,
    /// The pool of hosts to place members in. Default: `default`.
    pub pool: Option<Label>,
    /// Default: `available`.
    pub durability: Option<Durability>,
    /// Seconds, from 1 to 600. Default: 2.
    pub failure_timeout: Option<Seconds>,
    /// Seconds. Default: 0.
    pub failover_delay: Option<Seconds>,
    /// Seconds. Default: 600.
    pub cooldown: Option<Seconds>,
    /// Seconds, at least 2. Default: 15.
    pub stall_timeout: Option<Seconds>,
    /// Seconds, at least 5. Default: 1800.
    pub replace_after: Option<Seconds>,
}

/// Fields that are left out stay as they are.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdateCluster {
    pub durability: Option<Durability>,
    /// Seconds, from 1 to 600.
    pub failure_timeout: Option<Seconds>,
    /// Seconds.
    pub failover_delay: Option<Seconds>,
    /// Seconds.
    pub cooldown: Option<Seconds>,
    /// Seconds, at least 2.
    pub stall_timeout: Option<Seconds>,
    /// Seconds, at least 5.
    pub replace_after: Option<Seconds>,
    pub pause: Option<Pause>,
    /// The number of members, 1 to 15. When it shrinks, members that are unwell or share a zone go first.
    pub size: Option<i64>,
}

/// Fields that are left out stay as they are, or for a new member take their defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MemberChange {
    /// 0 to 100. Default: 50.
    pub priority: Option<i64>,
    /// The member to stream from, which makes this one a cascade replica; null makes it an ordinary one.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub upstream: Option<Option<MemberId>>,
    /// Seconds; only for a cascade replica.
    pub delay: Option<Seconds>,
    pub in_ro: Option<bool>,
}

/// Tells a field that is null from one that is left out.
fn given<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForcedFailover {
    /// Must be true.
    pub accept_data_loss: bool,
    /// Who decided, and why. It goes into the cluster's history.
    pub reason: String,
}

/// One decision about a cluster.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HistoryEntry {
    pub at: DateTime<Utc>,
    /// The time since the entry before, which is how long this step took.
    pub after: Option<Seconds>,
    pub term: u64,
    /// The rule that fired, such as `failover` or `elect`.
    pub rule: String,
    pub reason: String,
    /// What the worker knew of each member. Empty if the worker died before it could record that.
    pub witnesses: Vec<Witness>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Witness {
    #[schema(value_type = String)]
    pub member: MemberId,
    /// What its agent last said that it was doing.
    pub state: String,
    /// How long before the decision it said so.
    pub age: Seconds,
    /// How long its engine had not answered its agent.
    pub engine_silent: Seconds,
    /// How long it had heard nothing of the primary.
    pub primary_silent: Seconds,
    /// Where its log ended.
    pub log: String,
}

word_enum! {
    /// `failed` means that the create did not finish: retry its operation, or delete the cluster.
    ClusterStatus {
        Creating = "creating",
        Running = "running",
        Failed = "failed",
        Deleting = "deleting",
    }
}

word_enum! {
    /// `degraded` takes writes but is not at full strength; `unavailable` takes none.
    Health {
        Healthy = "healthy",
        Degraded = "degraded",
        Unavailable = "unavailable",
    }
}

word_enum! {
    Role {
        Primary = "primary",
        Replica = "replica",
    }
}

word_enum! {
    MemberState {
        Serving = "serving",
        Lagging = "lagging",
        Joining = "joining",
        Copying = "copying",
        Stopped = "stopped",
        Broken = "broken",
        Unreachable = "unreachable",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    pub id: ClusterId,
    pub project: Label,
    pub name: Label,
    pub engine: EngineKind,
    pub version: String,
    pub size: u8,
    pub pool: Label,
    #[serde(flatten)]
    pub resources: Resources,
    #[serde(flatten)]
    pub policy: Policy,
    pub status: ClusterStatus,
    #[serde(flatten)]
    pub condition: Condition,
    pub endpoints: Endpoints,
    pub created_at: DateTime<Utc>,
}

/// How a cluster is doing, as its worker last saw it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Condition {
    pub health: Health,
    /// What is wrong and what the cluster waits for. Empty when it is healthy.
    pub problems: Vec<String>,
    pub failover: FailoverReadiness,
    /// Rises with each election.
    pub term: u64,
    pub members: Vec<Member>,
}

/// Whether the cluster could replace its primary if that were lost now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FailoverReadiness {
    pub possible: bool,
    /// Why not.
    pub reason: Option<String>,
    /// Until then, a primary that exits or stalls is restarted in place, which takes longer than a failover.
    pub cooldown_until: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Endpoints {
    /// Follows the primary.
    pub rw: String,
    /// The healthy replicas, or the primary if there is none.
    pub ro: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Member {
    #[schema(value_type = String, example = "m1")]
    pub name: MemberId,
    pub host: HostName,
    pub zone: Label,
    #[schema(value_type = String)]
    pub address: IpAddr,
    pub dns_name: String,
    pub role: Role,
    pub state: MemberState,
    /// Whether commits wait for it.
    pub voter: bool,
    #[serde(flatten)]
    pub settings: MemberSettings,
    /// The member that a replica is told to stream from now.
    #[schema(value_type = Option<String>)]
    pub source: Option<MemberId>,
}

/// Give at most one field. With none, Davit chooses the new primary.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Switchover {
    /// The member, host or zone that is to have the primary.
    pub to: Option<HostName>,
    /// The member, host or zone that is not to have it.
    pub from: Option<HostName>,
}

word_enum! {
    /// Of a database or user. `failed` means that its last operation failed or was cancelled.
    ObjectStatus {
        Pending = "pending",
        Ready = "ready",
        Deleting = "deleting",
        Failed = "failed",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateDatabase {
    pub name: DatabaseName,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Database {
    pub name: DatabaseName,
    pub status: ObjectStatus,
    pub created_at: DateTime<Utc>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateUser {
    pub name: UserName,
    pub password: Password,
    #[serde(default)]
    pub grants: Vec<Grant>,
}

/// Fields that are left out stay as they are.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdateUser {
    pub password: Option<Password>,
    /// Replaces all of the user's grants.
    pub grants: Option<Vec<Grant>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub name: UserName,
    pub grants: Vec<Grant>,
    pub status: ObjectStatus,
    pub created_at: DateTime<Utc>,
}

word_enum! {
    OperationState {
        Queued = "queued",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

impl OperationState {
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

word_enum! {
    OperationKind {
        Create = "create",
        Update = "update",
        Delete = "delete",
        Cleanup = "cleanup",
        Switchover = "switchover",
        Failover = "failover",
        ForcedFailover = "forced_failover",
        Reclone = "reclone",
        Resize = "resize",
        AddMember = "add_member",
        UpdateMember = "update_member",
        RemoveMember = "remove_member",
        ReplaceMember = "replace_member",
        CreateDatabase = "create_database",
        DeleteDatabase = "delete_database",
        CreateUser = "create_user",
        UpdateUser = "update_user",
        DeleteUser = "delete_user",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Operation {
    pub id: OperationId,
    pub kind: OperationKind,
    pub project: Label,
    pub cluster: Label,
    /// The member, database or user that it concerns.
    pub target: Option<String>,
    pub state: OperationState,
    pub steps: Vec<Step>,
    /// Why it failed or, while it is running, why its last attempt did.
    pub error: Option<String>,
    pub attempts: u32,
    pub created_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Step {
    pub name: String,
    pub started_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Host {
    pub name: HostName,
    pub zone: Label,
    pub pool: Label,
    /// Null until its agent has enrolled.
    #[schema(value_type = Option<String>)]
    pub address: Option<IpAddr>,
    /// Whether a worker hears from its agent.
    pub online: bool,
    pub capacity: Resources,
    pub used: Resources,
    pub members: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateHost {
    pub name: HostName,
    pub zone: Label,
    /// Default: `default`.
    pub pool: Option<Label>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostInvitation {
    pub name: HostName,
    /// Give it to the host's agent. It works once.
    pub enrolment_token: Secret,
    pub expires_at: DateTime<Utc>,
}

/// Sent by an agent, with its enrolment token as the bearer token.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Enrol {
    /// Where workers reach the agent, as `IP:PORT`. Members listen on the same IP.
    #[schema(value_type = String)]
    pub agent: std::net::SocketAddr,
    pub capacity: Resources,
    /// The agent's public key, in PEM.
    pub public_key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Enrolment {
    pub name: HostName,
    /// The agent's certificate, in PEM.
    pub certificate: String,
    pub ca: String,
}

/// What a client needs in order to reach clusters.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Fleet {
    /// The zone that holds all clusters' names.
    pub domain: HostName,
    /// Davit's DNS servers, as `IP:PORT`.
    #[schema(value_type = Vec<String>)]
    pub dns: Vec<std::net::SocketAddr>,
    /// The authority that signs members' certificates, in PEM.
    pub ca: String,
}
