//! What an operator does by hand: pausing, changing the primary, and giving up data.

use davit_lab::{Member, wait_for};
use davit_model::api::{Health, OperationState};
use mysql_async::prelude::Queryable;
use reqwest::Method;
use serde_json::json;

use crate::in_lab;

async fn is_writable(member: &Member) -> anyhow::Result<bool> {
    Ok(member.as_root().await?.query_first("SELECT @@read_only").await? == Some(0))
}

#[test]
fn a_paused_cluster_is_left_alone_and_a_primary_changed_by_hand_is_adopted_once_that_is_safe() {
    in_lab(async |lab| {
        let cluster = lab.cluster().await?;
        let ledger = cluster.write_continuously().await?;
        let (old, replicas) = (cluster.primary().await?, cluster.replicas().await?);
        cluster.change(Method::PATCH, "", json!({"pause": "full"})).await?;

        // The ledger's user must not write to two members at once, or the test itself would split the data.
        old.run_as_root("SET GLOBAL super_read_only = ON").await?;
        let end: String = old.as_root().await?.query_first("SELECT @@gtid_executed").await?.unwrap();
        replicas[0]
            .run_as_root(&format!("DO WAIT_FOR_EXECUTED_GTID_SET('{end}'); STOP REPLICA; SET GLOBAL read_only = OFF"))
            .await?;
        replicas[1].run_as_root("SET GLOBAL offline_mode = ON, GLOBAL read_only = OFF").await?;
        assert_eq!(ledger.wait_for_writes().await?, replicas[0].name);

        let refused =
            lab.api.outcome(&lab.api.start(Method::PATCH, &cluster.path, json!({"pause": "none"})).await?).await?;
        assert!(
            refused.state == OperationState::Failed
                && refused.error.as_ref().unwrap().contains("these all take writes"),
            "{refused:?}"
        );
        assert!(is_writable(&replicas[1]).await?);

        replicas[1].run_as_root("SET GLOBAL super_read_only = ON").await?;
        assert_eq!(cluster.wait_for_new_primary(&old).await?, replicas[0]);
        ledger.assert_nothing_lost().await?;
        assert!(old.was_never_recloned());
        Ok(())
    });
}

#[test]
fn with_failover_paused_a_silent_primary_is_waited_for() {
    in_lab(async |lab| {
        let cluster = lab.cluster().await?;
        let ledger = cluster.write_continuously().await?;
        let (primary, term) = (cluster.primary().await?, cluster.term().await?);
        cluster.change(Method::PATCH, "", json!({"pause": "failover"})).await?;

        primary.host.kill()?;
        cluster.wait_for_problem("failover is paused").await?;
        tokio::time::sleep(std::time::Duration::from_secs(4)).await;
        assert_eq!(cluster.term().await?, term);
        cluster.change(Method::PATCH, "", json!({"pause": "none"})).await?;
        cluster.wait_for_new_primary(&primary).await?;
        ledger.assert_nothing_lost().await.map(drop)
    });
}

#[test]
fn accepting_the_loss_of_data_opens_the_cluster_and_keeps_what_was_left_behind() {
    in_lab(async |lab| {
        let cluster = lab.cluster_with(json!({"size": 2})).await?;
        let (primary, replica) = (cluster.primary().await?, cluster.replicas().await?.remove(0));
        let force = json!({"accept_data_loss": true, "reason": "the disk is gone"});
        assert_eq!(lab.api.send(Method::POST, &format!("{}/failover", cluster.path), force.clone()).await?.status, 409);

        cluster.assert_members_agree().await?;
        replica.host.kill()?;
        cluster.connect().await?.query_drop("INSERT INTO ledger VALUES (0)").await?;
        primary.host.kill()?;
        replica.host.start_agent()?;
        cluster
            .wait_until("the replica alone to run", |it| {
                it.health == Health::Unavailable && it.problems.iter().any(|it| it.contains("cannot connect"))
            })
            .await?;

        cluster.change(Method::POST, "/failover", force).await?;
        assert_eq!(cluster.primary().await?, replica);
        assert!(
            cluster
                .history()
                .await?
                .iter()
                .any(|entry| entry.rule == "accept-data-loss" && entry.reason.contains("the disk is gone"))
        );
        cluster.write_continuously().await?.assert_nothing_lost().await?;
        let kept = |entry: std::io::Result<std::fs::DirEntry>| {
            entry.is_ok_and(|it| {
                it.file_name().to_string_lossy().starts_with("kept-") && it.path().join("lab/ledger.ibd").exists()
            })
        };
        assert!(std::fs::read_dir(&primary.dir)?.any(kept));
        Ok(())
    });
}

#[test]
fn scenario_22_and_23_drift_made_by_hand_is_mended() {
    in_lab(async |lab| {
        let cluster = lab.cluster().await?;
        let replicas = cluster.replicas().await?;
        for replica in &replicas {
            replica.run_as_root("SET GLOBAL read_only = OFF").await?;
        }
        wait_for("them to be read-only again", async || {
            Ok(!is_writable(&replicas[0]).await? && !is_writable(&replicas[1]).await?)
        })
        .await?;

        let ledger = cluster.write_continuously().await?;
        let elsewhere = format!(
            "STOP REPLICA IO_THREAD; CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{}'; START REPLICA",
            replicas[1].address.ip()
        );
        for drift in ["STOP REPLICA", "STOP REPLICA SQL_THREAD", &elsewhere] {
            // The agent may undo the first statement before the second runs.
            davit_lab::eventually("the drift to be made", async || replicas[0].run_as_root(drift).await).await?;
            let marker = rand::random_range(i64::MIN..0);
            cluster.connect().await?.query_drop(format!("INSERT INTO ledger VALUES ({marker})")).await?;
            wait_for("it to follow again", async || {
                Ok(replicas[0]
                    .as_root()
                    .await?
                    .query_first(format!("SELECT id FROM lab.ledger WHERE id = {marker}"))
                    .await?
                    == Some(marker))
            })
            .await?;
        }
        assert!(replicas[0].was_never_recloned());

        let stray = "SET GLOBAL super_read_only = OFF; INSERT INTO lab.ledger VALUES (0)";
        davit_lab::eventually("the stray write", async || replicas[1].run_as_root(stray).await).await?;
        wait_for("its reclone", async || Ok(!replicas[1].was_never_recloned())).await?;
        ledger.assert_nothing_lost().await.map(drop)
    });
}

#[test]
fn scheduled_events_follow_the_primary_and_keep_their_definer() {
    in_lab(async |lab| {
        let cluster = lab.cluster().await?;
        let mut session = cluster.connect().await?;
        session.query_drop("CREATE TABLE ticks (id serial PRIMARY KEY, event text, server bigint, who text)").await?;
        for (name, state) in [("wanted", "ENABLE"), ("unwanted", "DISABLE")] {
            let tick = format!("INSERT INTO ticks VALUES (NULL, '{name}', @@server_id, CURRENT_USER())");
            session.query_drop(format!("CREATE EVENT {name} ON SCHEDULE EVERY 1 SECOND {state} DO {tick}")).await?;
        }
        for servers in 1..=3 {
            wait_for("the event to run on this primary", async || {
                let mut root = cluster.primary().await?.as_root().await?;
                let listed: Option<u32> = root.query_first("SELECT COUNT(*) FROM _davit.events").await?;
                Ok(listed == Some(1)
                    && root.query_first("SELECT COUNT(DISTINCT server) FROM lab.ticks").await? == Some(servers))
            })
            .await?;
            cluster.change(Method::POST, "/switchover", json!({"to": format!("m{}", servers % 3 + 1)})).await?;
        }
        let ticks: Vec<(String, String)> =
            cluster.connect().await?.query("SELECT DISTINCT event, who FROM ticks").await?;
        assert_eq!(ticks, [("wanted".to_owned(), "app@%".to_owned())]);
        Ok(())
    });
}
