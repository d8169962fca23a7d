//! What DNS says of a cluster.

use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};

use crate::{EngineKind, Format, MemberId};

pub const DEFAULT_DOMAIN: &str = "davit.internal";

/// Kept in etcd beside the topology record, so that a change of names asks nothing of the agents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Names {
    pub format: Format<1>,
    /// `rw`, `ro` and the members' names are directly under this one.
    pub domain: String,
    pub engine: EngineKind,
    pub port: u16,
    pub rw: IpAddr,
    pub ro: Vec<IpAddr>,
    pub members: BTreeMap<MemberId, IpAddr>,
}
