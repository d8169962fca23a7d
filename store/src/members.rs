//! The members that each cluster is meant to have, and those that are on their way out.

use std::collections::BTreeMap;

use davit_model::{ClusterId, HostName, Member, MemberId, MemberSettings, OperationId};
use sqlx::types::Json;

use crate::{Conn, Result, clusters::Spec, parse};

pub async fn list(conn: &mut Conn, cluster: ClusterId) -> Result<BTreeMap<MemberId, Member>> {
    let rows = sqlx::query!(
        r#"SELECT m.number, m.host, m.leaving, m.settings AS "settings: Json<MemberSettings>", h.zone, h.agent AS "agent!"
           FROM members m JOIN hosts h ON h.name = m.host WHERE m.cluster = $1"#,
        cluster.0,
    );
    let members = rows.fetch_all(conn).await?.into_iter().map(|row| {
        let member = Member::new(parse(&row.host)?, parse(&row.zone)?, parse(&row.agent)?);
        Ok((MemberId(row.number as u16), Member { settings: row.settings.0, leaving: row.leaving, ..member }))
    });
    members.collect()
}

/// Takes the spec's next member number; the caller stores the spec.
pub async fn add(
    conn: &mut Conn,
    spec: &mut Spec,
    host: &HostName,
    settings: MemberSettings,
    replacement: Option<OperationId>,
) -> Result<MemberId> {
    spec.members_made += 1;
    sqlx::query!(
        "INSERT INTO members (cluster, number, host, memory_mb, disk_gb, settings, replacement) VALUES ($1, $2, $3, $4, $5, $6, $7)",
        spec.facts.id.0,
        i32::from(spec.members_made),
        host.as_str(),
        i64::from(spec.facts.resources.memory_mb),
        i64::from(spec.facts.resources.disk_gb),
        Json(settings) as _,
        replacement.map(|id| id.0),
    )
    .execute(conn)
    .await?;
    Ok(MemberId(spec.members_made))
}

/// Stores its settings and whether it is leaving.
pub async fn update(conn: &mut Conn, cluster: ClusterId, name: MemberId, member: &Member) -> Result<()> {
    sqlx::query!(
        "UPDATE members SET settings = $3, leaving = $4 WHERE cluster = $1 AND number = $2",
        cluster.0,
        i32::from(name.0),
        Json(member.settings) as _,
        member.leaving,
    )
    .execute(conn)
    .await?;
    Ok(())
}

/// Frees the room that an instance took and, with a deleted cluster's last, its port.
pub async fn remove(conn: &mut Conn, cluster: ClusterId, names: &[MemberId]) -> Result<()> {
    let numbers: Vec<i32> = names.iter().map(|name| name.0.into()).collect();
    sqlx::query!("DELETE FROM members WHERE cluster = $1 AND number = ANY($2)", cluster.0, &numbers)
        .execute(&mut *conn)
        .await?;
    sqlx::query!(
        "UPDATE clusters SET port = NULL WHERE id = $1 AND NOT EXISTS (SELECT FROM members WHERE cluster = $1)",
        cluster.0
    )
    .execute(conn)
    .await?;
    Ok(())
}

/// How many members are being made in place of dead ones, in the whole fleet. One whose own host has died does not count.
pub async fn replacements_under_way(conn: &mut Conn) -> Result<i64> {
    let count = sqlx::query_scalar!(
        r#"SELECT count(*) AS "count!" FROM members m JOIN tasks t ON t.id = m.replacement JOIN hosts h ON h.name = m.host
           WHERE t.state = 'running' AND h.seen_at IS NOT NULL"#
    );
    Ok(count.fetch_one(conn).await?)
}
