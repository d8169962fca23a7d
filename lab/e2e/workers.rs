//! Workers that die or stall in the middle of a change of primary.

use davit_lab::{Cluster, Lab, Worker, wait_for};
use davit_model::api::OperationState;
use reqwest::Method;
use serde_json::json;

use crate::in_lab;

const FAILOVER: [&str; 6] =
    ["before failover", "after failover", "before elect", "after elect", "after enforce", "before promise"];
const SWITCHOVER: [&str; 7] = [
    "before switchover",
    "after switchover",
    "after switchover-close",
    "before switchover-seal",
    "after switchover-seal",
    "before elect",
    "after elect",
];

/// Makes one worker the only one, set to freeze at `step`. Returns it and the other, which is stopped.
pub async fn rig<'a>(lab: &'a Lab, cluster: &Cluster, step: &str) -> anyhow::Result<(&'a Worker, &'a Worker)> {
    let (victim, successor) = (&lab.workers[0], &lab.workers[1]);
    successor.stop();
    victim.restart(Some(step))?;
    cluster.wait_until_recovered().await?;
    Ok((victim, successor))
}

/// A frozen worker is as good as dead, and the worse for waking up.
async fn thaw_and_see_it_lose(worker: &Worker) -> anyhow::Result<()> {
    let joins = || worker.log().matches("has joined").count();
    let before = joins();
    worker.thaw();
    wait_for("the thawed worker to find its lease gone", async || Ok(joins() > before)).await
}

async fn interrupt_failovers(lab: &Lab, steps: &[&str], kill: bool) -> anyhow::Result<()> {
    let cluster = lab.cluster().await?;
    let ledger = cluster.write_continuously().await?;
    for step in steps {
        let (victim, successor) = rig(lab, &cluster, step).await?;
        let (old, term) = (cluster.primary().await?, cluster.term().await?);

        // With its agent gone too, it cannot restart in place while no worker answers.
        old.host.kill()?;
        if step.contains("enforce") || step.contains("promise") {
            cluster.wait_for_new_primary(&old).await?;
            old.host.start_agent()?;
            // Adding a voter renews no promise, so take one away.
            if step.contains("promise") {
                cluster.wait_until_healthy().await?;
                old.host.kill()?;
            }
        }
        victim.wait_until_frozen().await?;
        if kill {
            victim.kill();
        }
        successor.start()?;
        let new = cluster.wait_for_new_primary(&old).await?;
        assert_eq!(ledger.wait_for_writes().await?, new.name, "{step}");

        old.host.start_agent()?;
        cluster.change(Method::PATCH, "", json!({})).await?;
        if !kill {
            thaw_and_see_it_lose(victim).await?;
        }
        cluster.wait_until_healthy().await?;
        assert_eq!((cluster.primary().await?, cluster.term().await?), (new, term + 1), "{step}");
    }
    ledger.assert_nothing_lost().await.map(drop)
}

async fn interrupt_switchovers(lab: &Lab, steps: &[&str], kill: bool) -> anyhow::Result<()> {
    let cluster = lab.cluster().await?;
    let ledger = cluster.write_continuously().await?;
    for step in steps {
        let (victim, successor) = rig(lab, &cluster, step).await?;
        let (target, term) = (cluster.replicas().await?.remove(0), cluster.term().await?);

        let operation = cluster.start_switchover(json!({"to": target.name})).await?;
        victim.wait_until_frozen().await?;
        if kill {
            victim.kill();
        }
        successor.start()?;
        assert_eq!(lab.api.outcome(&operation).await?.state, OperationState::Succeeded, "{step}");
        assert_eq!(ledger.wait_for_writes().await?, target.name, "{step}");

        if !kill {
            thaw_and_see_it_lose(victim).await?;
        }
        cluster.wait_until_healthy().await?;
        assert_eq!((cluster.primary().await?, cluster.term().await?), (target, term + 1), "{step}");
        assert_eq!(lab.api.outcome(&operation).await?.state, OperationState::Succeeded, "{step}");
    }
    ledger.assert_nothing_lost().await.map(drop)
}

#[test]
fn scenario_10_the_worker_is_killed_at_each_step_of_a_failover() {
    in_lab(async |lab| interrupt_failovers(lab, &FAILOVER, true).await);
}

#[test]
fn scenario_10_the_worker_is_killed_at_each_step_of_a_switchover() {
    in_lab(async |lab| interrupt_switchovers(lab, &SWITCHOVER, true).await);
}

#[test]
fn scenario_10_a_worker_frozen_in_a_failover_thaws_after_another_has_finished() {
    in_lab(async |lab| interrupt_failovers(lab, &["before failover", "after failover", "before elect"], false).await);
}

#[test]
fn scenario_10_a_worker_frozen_in_a_switchover_thaws_after_another_has_finished() {
    in_lab(async |lab| {
        interrupt_switchovers(lab, &["before switchover", "after switchover-close", "before elect"], false).await
    });
}
