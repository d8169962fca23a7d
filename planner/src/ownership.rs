//! Chooses which worker should drive a cluster. Every worker computes the same answer, so they seldom compete.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use davit_model::{ClusterId, Topology, WorkerCard};

/// How many of the cluster's agents the worker does not hear.
pub fn blindness(topology: Option<&Topology>, card: &WorkerCard) -> usize {
    topology.map_or(0, |topology| topology.members.values().filter(|it| card.blind_to.contains(&it.host)).count())
}

/// The worker that hears most members; then one that would outlive the primary's zone; then one picked by a hash
/// that spreads clusters evenly and moves few of them when a worker comes or goes.
pub fn preferred<'a>(
    cluster: ClusterId,
    topology: Option<&Topology>,
    workers: &'a BTreeMap<String, WorkerCard>,
) -> Option<&'a str> {
    let primary_zone = topology.and_then(|it| it.members.get(&it.promised.holder)).map(|member| &member.zone);
    let rank = |(name, card): &(&String, &WorkerCard)| {
        let mut hasher = DefaultHasher::new();
        (cluster, name).hash(&mut hasher);
        (blindness(topology, card), primary_zone.is_some() && card.zone.as_ref() == primary_zone, hasher.finish())
    };
    workers.iter().min_by_key(rank).map(|(name, _)| name.as_str())
}
