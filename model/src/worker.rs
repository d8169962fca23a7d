//! What a worker tells its peers of itself.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{HostName, Label};

/// Lives in etcd as long as the worker's lease.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerCard {
    pub zone: Option<Label>,
    /// The hosts whose agents it does not hear.
    pub blind_to: BTreeSet<HostName>,
}
