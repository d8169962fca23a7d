//! Notices that a primary has failed, and begins the term that replaces it.

use std::time::Duration;

use davit_model::{Failover, MemberId, Restart, State, SwitchoverStage, Topology};

use crate::{
    Decision, View, election,
    view::{listed, replicas},
};

/// A primary that is starting has this long for crash recovery before it counts as silent.
const START_LIMIT: Duration = Duration::from_secs(60);
/// A commit that has waited this long is not merely slow.
pub const BLOCKED: Duration = Duration::from_millis(250);
const FAILOVERS_KEPT: usize = 8;

pub fn decide(topology: &Topology, view: &View, primary: MemberId) -> Option<Decision> {
    let report = view.current(topology, primary);
    let possible = election::outlook(topology, view).is_ok();
    let failure = match report.map(|report| (&report.state, report.launches)) {
        Some((State::Exited, launches)) => {
            let restart_failed = topology.restart.is_some_and(|restart| launches > restart.after_launch);
            if !possible || (spare_failover(topology, view) && !restart_failed) {
                return restart(topology, primary, launches);
            }
            format!("the process of {primary} ended")
        }
        Some((State::Absent | State::Broken { .. }, _)) => format!("{primary} lost its data"),
        Some((State::Starting, _)) if view.unheard(primary) < START_LIMIT => return None,
        Some((State::Leading, launches)) if topology.restart.is_some_and(|it| launches > it.after_launch) => {
            return Some(Decision::new(topology, "restarted", format!("{primary} serves again"), |next| {
                next.restart = None;
            }));
        }
        _ => silence(topology, view, primary)?,
    };
    possible.then(|| begin(topology, view, primary, failure))
}

/// Soon after a failover, the load that broke this primary would break the next one too.
fn spare_failover(topology: &Topology, view: &View) -> bool {
    let cooling = topology.failovers.last().is_some_and(|last| view.now.since(last.at) < topology.policy.cooldown.0);
    cooling || !topology.policy.failover_delay.0.is_zero()
}

fn restart(topology: &Topology, primary: MemberId, launches: u64) -> Option<Decision> {
    let order = Some(Restart { after_launch: launches });
    (topology.restart != order).then(|| {
        Decision::new(
            topology,
            "restart",
            format!("the process of {primary} ended; it starts again in place"),
            |next| {
                next.restart = order;
            },
        )
    })
}

/// Why the primary counts as failed though nobody saw it end. The worker's own view is never enough: replicas must
/// say that they, too, hear nothing.
fn silence(topology: &Topology, view: &View, primary: MemberId) -> Option<String> {
    let patience = topology.policy.failure_timeout.0 + topology.policy.failover_delay.0;
    let witnesses = replicas(topology, primary).filter_map(|member| {
        let report = view.running(topology, member).filter(|report| report.term == topology.term)?;
        (!matches!(report.state, State::Broken { .. })).then_some((member, report.primary_silent >= patience))
    });
    let (deaf, hearing): (Vec<_>, Vec<_>) = witnesses.partition(|&(_, deaf)| deaf);
    let deaf: Vec<MemberId> = deaf.into_iter().map(|(member, _)| member).collect();

    if view.unheard(primary) >= patience && !deaf.is_empty() && hearing.is_empty() {
        return Some(format!("{primary} has been silent for {patience:?}, to its agent and to {}", listed(deaf)));
    }
    // Its own agent may hear it well; what matters then is whether it can still commit.
    let promised = &topology.promised.quorum;
    let deaf_voters = deaf.iter().filter(|&&member| promised.has(member)).count();
    let blocked = view.current(topology, primary).is_none_or(|report| {
        report.commit_waiting >= BLOCKED && (report.state == State::Leading || report.commit_waiting >= patience)
    });
    let cut_off = deaf_voters > 0 && election::seals_needed(promised).is_some_and(|needed| deaf_voters >= needed);
    (cut_off && blocked).then(|| format!("{primary} has been cut off from {} for {patience:?}", listed(deaf)))
}

fn begin(topology: &Topology, view: &View, primary: MemberId, reason: String) -> Decision {
    Decision::new(topology, "failover", reason.clone(), |next| {
        election::begin(next, view.now);
        if let Some(switchover) = next.switchover.as_mut().filter(|_| topology.switching().is_some()) {
            switchover.stage = SwitchoverStage::Failed(format!("a failover took its place: {reason}"));
        }
        next.failovers.push(Failover { term: next.term, from: primary, reason, at: view.now, elected: None });
        if next.failovers.len() > FAILOVERS_KEPT {
            next.failovers.remove(0);
        }
    })
}
