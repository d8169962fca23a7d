//! Makes scheduled events follow the primary.
//!
//! An event arrives on a replica as disabled there, whether the tenant enabled it or not. So the primary keeps a
//! replicated list of the enabled ones, each with the time of its last change, and a new primary enables those.

use anyhow::Result;
use mysql_async::{Conn, prelude::Queryable};

use super::sql::{identifier, literal};

type Event = (String, String, i64);

pub async fn keep(conn: &mut Conn) -> Result<()> {
    let events =
        "SELECT event_schema, event_name, UNIX_TIMESTAMP(last_altered), status, definer FROM information_schema.events";
    let events: Vec<(String, String, i64, String, String)> = conn.query(events).await?;
    let mut listed: Vec<Event> = conn.query("SELECT db, name, altered FROM _davit.events").await?;

    let mut enabled: Vec<Event> = Vec::new();
    for (database, name, altered, status, definer) in events {
        let event = (database, name, altered);
        if status == "REPLICA_SIDE_DISABLED" && listed.contains(&event) {
            // Left to itself, ALTER EVENT would make the agent the definer, and give the tenant's code its rights.
            let (user, host) = definer.rsplit_once('@').unwrap_or((&definer, "%"));
            let (user, host, database, name) =
                (literal(user), literal(host), identifier(&event.0), identifier(&event.1));
            conn.query_drop(format!("SET lock_wait_timeout = 1, sql_log_bin = 0, timestamp = {altered}")).await?;
            conn.query_drop(format!("ALTER DEFINER = {user}@{host} EVENT {database}.{name} ENABLE")).await?;
            conn.query_drop("SET sql_log_bin = 1, timestamp = DEFAULT").await?;
        } else if status != "ENABLED" {
            continue;
        }
        enabled.push(event);
    }

    enabled.sort();
    listed.sort();
    if enabled != listed {
        conn.query_drop("BEGIN; DELETE FROM _davit.events").await?;
        conn.exec_batch("INSERT INTO _davit.events VALUES (?, ?, ?)", enabled).await?;
        conn.query_drop("COMMIT").await?;
    }
    Ok(())
}
