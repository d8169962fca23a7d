//! The statements of a replica.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use davit_model::{Position, Topology};
use davit_planner::member::Link;
use mysql_async::Row;

use super::{Mysql, accounts::Account, admin_address, connection::batch, probe, sql::literal};
use crate::{engine::Refused, instance::files};

const PRIMARY_WAIT: Duration = Duration::from_secs(1);

/// Relay logs are not synced as they are written: that would cut throughput several times.
pub async fn sync(data: &Path) -> Result<()> {
    let data = data.to_owned();
    let sync = move || {
        for entry in std::fs::read_dir(&data)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(b"relay.") {
                // One that has just been purged was applied, and so is in the binlog.
                davit_keys::sync_path(&entry.path())
                    .or_else(|error| if entry.path().exists() { Err(error) } else { Ok(()) })?;
            }
        }
        davit_keys::sync_path(&data)
    };
    Ok(tokio::task::spawn_blocking(sync).await??)
}

/// An applier that holds half a transaction would wait a minute for the rest, which never comes. Killed, it rolls the
/// half back at once; but it also logs an alarming error, so one that is plainly idle is spared.
pub async fn stop_applier(mysql: &Mysql) -> Result<()> {
    let busy = "SELECT processlist_id AS id FROM performance_schema.replication_applier_status_by_coordinator
                JOIN performance_schema.threads USING (thread_id)
                WHERE processing_transaction <> '' OR processlist_state NOT LIKE 'Replica has read all relay log%'";
    for row in mysql.query(busy).await?.iter().flatten() {
        mysql.run(&format!("KILL {}", probe::column::<u64>(row, "id")?)).await?;
    }
    mysql.run("STOP REPLICA").await
}

/// Fails with [`Refused`] if the primary is alive and does not let `account` in.
pub async fn ask_primary(
    mysql: &Mysql,
    topology: &Topology,
    account: Account,
    question: &str,
) -> Result<Vec<Vec<Row>>> {
    let primary = admin_address(topology, topology.primary.context("there is no primary")?)?;
    let ask = async {
        let mut conn = mysql.connect(primary, account).await?;
        batch(&mut conn, question).await
    };
    match tokio::time::timeout(PRIMARY_WAIT, ask).await.context("no answer")? {
        Err(mysql_async::Error::Server(refusal)) => Err(Refused(refusal.message).into()),
        answer => Ok(answer?),
    }
}

pub async fn primary_position(mysql: &Mysql, topology: &Topology, link: Link) -> Result<Position> {
    let sets = ask_primary(mysql, topology, Account::for_link(mysql.me, link), probe::LOG_END).await?;
    Ok(Position::Gtids(probe::log_end(&sets)?.1))
}

pub async fn follow(mysql: &Mysql, topology: &Topology, link: Link) -> Result<()> {
    let upstream = admin_address(topology, link.upstream)?;
    let account = Account::for_link(mysql.me, link);
    let patience = topology.policy.failure_timeout.0 + topology.policy.failover_delay.0;
    let ca = mysql.dir.join(files::CA);

    // With both threads stopped, a change of source discards the relay logs, and two options need them stopped. They
    // change only for a member that has no channel yet, or one that is not a voter and so is relied on for nothing.
    let delay: Option<u32> =
        mysql.query("SHOW REPLICA STATUS").await?.iter().flatten().find_map(|row| probe::column(row, "SQL_Delay").ok());
    let (first, once) = if delay == Some(link.delay) {
        ("START REPLICA SQL_THREAD;", String::new())
    } else {
        stop_applier(mysql).await?;
        ("", format!(", SOURCE_AUTO_POSITION = 1, SOURCE_DELAY = {}", link.delay))
    };
    let statements = format!(
        "{first}
         SET GLOBAL rpl_semi_sync_replica_enabled = {acknowledging}, GLOBAL replica_net_timeout = {give_up};
         CHANGE REPLICATION SOURCE TO SOURCE_HOST = {host}, SOURCE_PORT = {port}, SOURCE_USER = {user},
             SOURCE_PASSWORD = {password}, SOURCE_SSL = 1, SOURCE_SSL_CA = {ca}, SOURCE_SSL_VERIFY_SERVER_CERT = 1,
             SOURCE_HEARTBEAT_PERIOD = {keep_alive:.3}, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 0{once};
         START REPLICA",
        acknowledging = u8::from(link.acknowledging),
        // Later than a failover would come: a receiver is slower to stop while it reconnects than while it reads.
        give_up = (patience.as_secs() + 3).min(3600),
        host = literal(&upstream.ip().to_string()),
        port = upstream.port(),
        user = literal(&account.name()),
        password = literal(account.password(&mysql.secret).expose()),
        ca = literal(&ca.to_string_lossy()),
        // Short enough for the shortest `failure_timeout`, which may be set while this stream runs.
        keep_alive = 0.2,
    );
    mysql.run(&statements).await
}
