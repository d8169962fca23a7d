//! What an agent may claim of its member.

use davit_model::{MemberId, Report, State, Topology};

use super::{Applier, EngineFacts, Facts, Link, Process, Receiver, Writes};

const APPLIER_RETRIES: u8 = 2;

/// All of a report but its clocks and its `problem`, which the agent fills in.
pub fn report(topology: &Topology, me: MemberId, facts: &Facts) -> Report {
    let mut report = Report {
        generation: topology.generation,
        term: topology.term,
        boot: facts.boot,
        copy: facts.data.map(|data| data.copy),
        launches: facts.launches,
        state: state(topology, me, facts),
        ..Report::default()
    };
    if let Process::Up { engine, .. } = &facts.process {
        report.log = engine.log.clone();
        report.applied = engine.applied.clone();
        report.heartbeat = engine.heartbeat;
        report.streaming = engine.streaming.clone();
        report.mark = facts.done.mark.clone().filter(|_| topology.primary == Some(me));
    }
    report
}

fn state(topology: &Topology, me: MemberId, facts: &Facts) -> State {
    let wanted = topology.members.get(&me).map(|member| member.copy);
    let Some(data) = facts.data.filter(|data| Some(data.copy) == wanted) else {
        let fillable = topology.founding || topology.members.get(&me).is_some_and(|it| it.reclone.is_some());
        return if fillable { State::Filling } else { State::Broken { reason: "it has no data directory".into() } };
    };
    let engine = match &facts.process {
        _ if !data.intact => return State::Broken { reason: "its data directory is gone".into() },
        Process::Down { .. } if data.unused => return State::Starting,
        Process::Down { .. } => return State::Exited,
        Process::Starting => return State::Starting,
        Process::Up { engine, .. } => engine,
    };
    let quiet = engine.writes == Writes::None;
    match topology.primary {
        None if quiet && !engine.receiver.is_running() && facts.done.sealed == Some(topology.term) => {
            State::Sealed { can_lead: !matches!(engine.applier, Applier::Failed(_)) }
        }
        None => State::Changing,
        Some(primary) if primary == me => match engine.writes {
            _ if !engine.log.contains(&topology.promised.floor) => {
                State::Broken { reason: "its log lacks writes that it was elected with".into() }
            }
            Writes::Tenants if engine.open => State::Leading,
            Writes::None if !engine.open && topology.closing() => State::Closed,
            _ => State::Changing,
        },
        Some(primary) => match (broken(topology, facts, engine), &engine.receiver) {
            (Some(reason), _) => State::Broken { reason },
            (None, Receiver::Streaming(link))
                if quiet && link.upstream == primary && follows(topology, facts, engine, *link) =>
            {
                State::Following { acknowledging: link.acknowledging, serving: engine.open }
            }
            (None, _) => State::Changing,
        },
    }
}

/// Whether the receiver runs on `link`, and was started by this agent after a comparison in this term.
pub fn follows(topology: &Topology, facts: &Facts, engine: &EngineFacts, link: Link) -> bool {
    let compared = facts.done.compared.as_ref().is_some_and(|it| it.term == topology.term && it.link == link);
    let linked =
        matches!(engine.receiver, Receiver::Connecting(running) | Receiver::Streaming(running) if running == link);
    compared && facts.done.followed && linked
}

/// Why a replica cannot follow this term's primary with the data that it has.
pub fn broken(topology: &Topology, facts: &Facts, engine: &EngineFacts) -> Option<String> {
    if let Applier::Failed(error) = &engine.applier
        && facts.done.applier_retries >= APPLIER_RETRIES
    {
        return Some(format!("it cannot apply the primary's log: {error}"));
    }
    let comparison = facts.done.compared.as_ref().filter(|it| it.term == topology.term)?;
    // The floor stands in for log that a primary-elect has received and not yet applied.
    if !topology.promised.floor.contains(&comparison.own) && !comparison.upstream.contains(&comparison.own) {
        let extra = comparison.upstream.lacks(&comparison.own);
        return Some(format!("it has diverged: {} lacks {extra} of its transactions", comparison.link.upstream));
    }
    (engine.receiver == Receiver::Starved && facts.done.followed)
        .then(|| format!("{} no longer has log that it needs", comparison.link.upstream))
}
