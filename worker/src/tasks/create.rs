//! Creates a cluster. The task hands out the record and the secrets; the planner does the rest.

use std::time::{Duration, Instant, SystemTime};

use davit_model::{State, Topology};
use davit_planner::{View, requests, status};
use davit_store::clusters;

use super::attempt::{Attempt, Context, Failure, Outcome};

const LIMIT: Duration = Duration::from_secs(120);
/// An agent tries a failed start again twice or more in this long.
const STUCK: Duration = Duration::from_secs(12);

pub async fn run(context: &Context, attempt: &mut Attempt<'_>) -> Outcome {
    attempt.step("Place the members", place(context)).await?;
    attempt
        .step(
            "Start the primary",
            wait(context, |topology, view| status::open_primary(topology, view).is_some() || !topology.founding),
        )
        .await?;
    attempt.step("Join the replicas", wait(context, |topology, _| !topology.founding)).await?;
    context.recorder.flush().await?;
    let mut transaction = context.begin().await?;
    clusters::set_running(&mut transaction, context.cluster.id).await?;
    Ok(davit_store::commit(transaction).await?)
}

async fn place(context: &Context) -> Outcome {
    let mut conn = context.worker.store.connect().await?;
    let (spec, _) = clusters::spec(&mut conn, context.cluster.id).await?;
    let members = davit_store::members::list(&mut conn, context.cluster.id).await?;
    drop(conn);
    context.cluster.found(requests::found(spec.facts, spec.policy, members, SystemTime::now().into())).await?;
    let topology = context.cluster.until(|topology, _| Some(topology.clone())).await;
    let provisions = topology.members.keys().map(|&member| context.provision(&topology, member));
    futures::future::join_all(provisions).await.into_iter().collect()
}

/// Gives up early on an engine that cannot start, with its agent's word on why.
async fn wait(context: &Context, done: impl Fn(&Topology, &View) -> bool) -> Outcome {
    let mut troubled_since = None;
    let outcome = context.within(LIMIT, |topology, view| {
        let trouble = topology.members.iter().find_map(|(&name, member)| {
            let report =
                view.recent(name).filter(|it| matches!(it.state, State::Filling | State::Starting | State::Exited))?;
            Some(format!("{name} on {}: {}", member.host, report.problem.as_ref()?))
        });
        troubled_since = trouble.as_ref().map(|_| troubled_since.unwrap_or_else(Instant::now));
        match trouble {
            _ if done(topology, view) => Some(Ok(())),
            Some(trouble) if troubled_since.is_some_and(|since| since.elapsed() >= STUCK) => {
                Some(Err(Failure::Permanent(trouble)))
            }
            _ => None,
        }
    });
    match outcome.await {
        Err(Failure::Transient(problems)) => Err(Failure::Permanent(format!("not ready after {LIMIT:?}: {problems}"))),
        outcome => outcome?,
    }
}
