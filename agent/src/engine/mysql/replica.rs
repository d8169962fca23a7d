//! The statements of a replica.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use davit_model::{Position, Topology};
use davit_planner::member::Link;

use super::{Mysql, accounts::Account, admin_address, connection::batch, probe, sql::literal};
use crate::{engine::Refused, instance::files};

const UPSTREAM_WAIT: Duration = Duration::from_secs(1);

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

pub async fn upstream_position(mysql: &Mysql, topology: &Topology, link: Link) -> Result<Position> {
    let upstream = admin_address(topology, link.upstream)?;
    let ask =
        async { batch(&mut mysql.connect(upstream, Account::for_link(mysql.me, link)).await?, probe::LOG_END).await };
    match tokio::time::timeout(UPSTREAM_WAIT, ask).await.context("no answer")? {
        Ok(sets) => Ok(Position::Gtids(probe::log_end(&sets)?.1)),
        Err(mysql_async::Error::Server(refusal)) => Err(Refused(refusal.message).into()),
        Err(error) => Err(error.into()),
    }
}

pub async fn follow(mysql: &Mysql, topology: &Topology, link: Link) -> Result<()> {
    let upstream = admin_address(topology, link.upstream)?;
    let account = Account::for_link(mysql.me, link);
    let patience = topology.policy.failure_timeout.0 + topology.policy.failover_delay.0;
    let ca = mysql.dir.join(files::CA);

    // With both threads stopped, a change of source discards the relay logs. So the applier runs first, and only a
    // member that has no channel, and thus no relay log, sets the one option that needs it stopped.
    let has_channel = mysql.query("SHOW REPLICA STATUS").await?.iter().any(|rows| !rows.is_empty());
    let (first, once) =
        if has_channel { ("START REPLICA SQL_THREAD;", "") } else { ("", ", SOURCE_AUTO_POSITION = 1") };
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
