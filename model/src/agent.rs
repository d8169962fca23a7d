//! The protocol between workers and agents, spoken over mutual TLS.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{ClusterId, DatabaseName, Generation, Grant, HostName, MemberId, Report, Secret, Topology, UserName};

/// An agent sends a [`Frame`] at least this often, even with nothing to say.
pub const FRAME_INTERVAL: Duration = Duration::from_millis(250);

/// The name in an agent's certificate. Members' certificates never carry such a name.
pub fn certificate_name(host: &HostName) -> String {
    format!("{host}.agent.invalid")
}

/// `PUT /instances/{cluster}/assignment`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub member: MemberId,
    pub topology: Topology,
}

/// `PUT /instances/{cluster}`: a first assignment, with the secrets that later ones leave out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provision {
    pub assignment: Assignment,
    pub credentials: Credentials,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials {
    /// The cluster's own accounts get their passwords from it.
    pub secret: Secret,
    /// For the member's TLS, in PEM.
    pub certificate: String,
    pub key: Secret,
}

/// `POST /instances/{cluster}/changes`, to the primary. Making a change twice is harmless.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeRequest {
    /// Refused if the agent holds a newer record, as it does once the sender has lost the cluster and it moved on.
    pub generation: Generation,
    pub change: Change,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    EnsureDatabase(DatabaseName),
    DropDatabase(DatabaseName),
    /// With no password, the user keeps the one that it has.
    EnsureUser {
        name: UserName,
        password: Option<Secret>,
        grants: Vec<Grant>,
    },
    DropUser(UserName),
}

/// One line of `GET /reports`. The first holds every instance on the host; later ones hold what changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Frame {
    /// None for an instance that is gone.
    pub reports: BTreeMap<ClusterId, Option<AgedReport>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgedReport {
    pub report: Report,
    /// How long before the frame it was made.
    pub age: Duration,
}
