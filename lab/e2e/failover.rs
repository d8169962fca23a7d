//! Faults that must end in a failover.

use davit_lab::{Lab, Member};
use davit_model::api::{OperationKind, OperationState};
use serde_json::json;

use crate::in_lab;

async fn fails_over(lab: &Lab, fault: impl FnOnce(&Member) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let cluster = lab.cluster().await?;
    let ledger = cluster.write_continuously().await?;
    let old = cluster.primary().await?;

    fault(&old)?;
    let new = cluster.wait_for_new_primary(&old).await?;
    assert_eq!(ledger.wait_for_writes().await?, new.name);

    ledger.assert_nothing_lost().await?;
    assert!(cluster.replicas().await?.contains(&old));
    let failovers = cluster.operations(OperationKind::Failover).await?;
    assert_eq!(
        failovers.iter().map(|it| (it.state, it.target.clone())).collect::<Vec<_>>(),
        [(OperationState::Succeeded, Some(old.name.to_string()))]
    );
    Ok(())
}

#[test]
fn scenario_1_the_primarys_process_is_killed() {
    in_lab(async |lab| fails_over(lab, |primary| primary.engine().map(|engine| engine.kill())).await);
}

#[test]
fn scenario_1_the_primarys_host_is_killed() {
    in_lab(async |lab| fails_over(lab, |primary| primary.host.kill()).await);
}

#[test]
fn scenario_1_the_primarys_host_is_cut() {
    in_lab(async |lab| fails_over(lab, |primary| primary.host.cut_off()).await);
}

#[test]
fn scenario_1_the_primarys_engine_is_frozen() {
    in_lab(async |lab| fails_over(lab, |primary| primary.engine().map(|engine| engine.freeze())).await);
}

/// With its agent gone nobody kills it, so it wakes believing that it is the primary, with clients connected.
#[test]
fn scenario_1_a_frozen_primary_thaws_after_its_failover_and_acknowledges_nothing() {
    in_lab(async |lab| {
        let cluster = lab.cluster().await?;
        let ledger = cluster.write_continuously().await?;
        let old = cluster.primary().await?;

        old.host.kill_agent();
        old.engine()?.freeze();
        let new = cluster.wait_for_new_primary(&old).await?;
        let deposed = tokio::time::Instant::now();
        old.engine()?.thaw();
        let mut late = cluster.login.connect(old.address).await?;
        let late = tokio::spawn(async move {
            mysql_async::prelude::Queryable::query_drop(&mut late, "INSERT INTO ledger VALUES (0)").await
        });
        ledger.wait_for_writes().await?;

        old.host.start_agent()?;
        assert!(late.await?.is_err());
        assert!(ledger.acknowledgers(deposed).iter().all(|&member| member == new.name));
        ledger.assert_nothing_lost().await.map(drop)
    });
}

#[test]
fn within_the_cooldown_a_primary_that_exits_is_restarted_in_place() {
    in_lab(async |lab| {
        let cluster = lab.cluster_with(json!({"cooldown": 600})).await?;
        let ledger = cluster.write_continuously().await?;
        let first = cluster.primary().await?;
        first.engine()?.kill();
        let second = cluster.wait_for_new_primary(&first).await?;
        cluster.wait_until_healthy().await?;
        let term = cluster.term().await?;

        second.engine()?.kill();
        assert_eq!(ledger.wait_for_writes().await?, second.name);
        ledger.assert_nothing_lost().await?;
        assert_eq!(cluster.term().await?, term);
        Ok(())
    });
}
