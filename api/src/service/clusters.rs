//! Clusters and their members.

use davit_model::{
    ClusterFacts, ClusterId, Label, MAX_MEMBERS, MemberId, OperationId, Policy, Resources,
    api::{
        self, Cluster, ClusterStatus, Condition, CreateCluster, FailoverReadiness, Health, MemberState, Operation,
        Page, Role, UpdateCluster,
    },
};
use davit_planner::{placement, requests};
use davit_store::{
    Job,
    clusters::{self, Spec, Stored},
    hosts, operations,
};

use super::{ClusterPath, Conditions, Paging, Service, require_project, within};
use crate::problem::{Error, Result};

/// The longest label that goes before a cluster's domain is that of `_postgresql._tcp.m65535.`.
const LONGEST_DOMAIN: usize = 253 - 24;

fn revised(policy: Policy, change: &UpdateCluster) -> Result<Policy> {
    let failure_timeout = change.failure_timeout.unwrap_or(policy.failure_timeout);
    within("failure_timeout", f64::from(failure_timeout), 1.0, 600.0)?;
    Ok(Policy {
        durability: change.durability.unwrap_or(policy.durability),
        failure_timeout,
        failover_delay: change.failover_delay.unwrap_or(policy.failover_delay),
        cooldown: change.cooldown.unwrap_or(policy.cooldown),
    })
}

fn check(spec: &Spec) -> Result<()> {
    if spec.size == 1 && spec.policy.durability == davit_model::Durability::Strict {
        return Err(Error::invalid("durability", "strict needs a replica; with one member no write could finish"));
    }
    Ok(())
}

/// What shows until the worker first reports.
fn planned(domain: &str, hosts: &[&api::Host]) -> Condition {
    let members = hosts.iter().zip((1..).map(MemberId)).filter_map(|(host, name)| {
        Some(api::Member {
            name,
            host: host.name.clone(),
            zone: host.zone.clone(),
            address: host.address?,
            dns_name: format!("{name}.{domain}"),
            role: if name == MemberId(1) { Role::Primary } else { Role::Replica },
            state: MemberState::Copying,
            voter: false,
        })
    });
    let reason = "it is being created".to_owned();
    Condition {
        health: Health::Unavailable,
        problems: vec![reason.clone()],
        failover: FailoverReadiness { possible: false, reason: Some(reason) },
        term: 1,
        members: members.collect(),
    }
}

fn require_running(stored: &Stored) -> Result<()> {
    if stored.cluster.status == ClusterStatus::Creating {
        return Err(Error::conflict(format!("{} is being created; wait for that", stored.cluster.name)));
    }
    Ok(())
}

fn member(cluster: &Cluster, name: MemberId) -> Result<&api::Member> {
    let found = cluster.condition.members.iter().find(|member| member.name == name);
    found.ok_or_else(|| Error::not_found(format!("{} has no member {name}", cluster.name)).at("member"))
}

impl Service {
    /// The spec that a request asks for, with no port yet.
    fn spec(&self, project: &Label, request: &CreateCluster) -> Result<Spec> {
        let versions = request.engine.versions();
        let version = request.version.as_deref().map_or(versions[0], str::trim);
        if !versions.contains(&version) {
            return Err(Error::invalid(
                "version",
                format!("{version:?} is not offered; use one of: {}", versions.join(", ")),
            ));
        }
        let domain = format!("{}.{project}.{}", request.name, self.config.domain);
        if domain.len() > LONGEST_DOMAIN {
            return Err(Error::invalid("name", "makes DNS names that are too long; shorten it"));
        }
        let resources = Resources {
            memory_mb: within("memory_mb", request.memory_mb.unwrap_or(512), 512, 16 << 20)? as u32,
            disk_gb: within("disk_gb", request.disk_gb.unwrap_or(10), 1, 1 << 20)? as u32,
        };
        let &CreateCluster { durability, failure_timeout, failover_delay, cooldown, engine, .. } = request;
        let spec = Spec {
            facts: ClusterFacts {
                id: ClusterId::random(),
                domain,
                engine,
                version: version.to_owned(),
                port: 0,
                resources,
            },
            size: within("size", request.size.unwrap_or(3), 1, MAX_MEMBERS.into())? as u8,
            pool: request.pool.clone().unwrap_or_default(),
            policy: revised(
                Policy::default(),
                &UpdateCluster { durability, failure_timeout, failover_delay, cooldown },
            )?,
        };
        check(&spec).map(|()| spec)
    }

    pub async fn create_cluster(
        &self,
        project: &Label,
        request: &CreateCluster,
        conditions: &Conditions,
    ) -> Result<Operation> {
        let mut spec = self.spec(project, request)?;
        let mut transaction = self.store.begin().await?;
        require_project(&mut transaction, project).await?;
        if let Some(operation) = conditions.replay(&mut transaction, project).await? {
            return Ok(operation);
        }
        conditions.check(None)?;
        hosts::lock_placement(&mut transaction).await?;
        if clusters::get(&mut transaction, project, &request.name).await?.is_some() {
            return Err(Error::conflict(format!("project {project} already has a cluster {}", request.name)).at("name"));
        }
        let hosts = hosts::list(&mut transaction, "", i64::MAX).await?;
        let chosen = placement::place(&hosts, &spec.pool, spec.size.into(), spec.facts.resources)
            .map_err(|no_room| Error::conflict(no_room.reason).at(no_room.field))?;
        let port = clusters::free_port(&mut transaction, &self.config.ports).await?;
        spec.facts.port =
            port.ok_or_else(|| Error::conflict("no port is free; an operator can widen the API's --ports"))?;

        let operation = OperationId::random();
        let (sealed_secret, condition) =
            (&self.keys.master.seal(&davit_keys::random_secret())?, &planned(&spec.facts.domain, &chosen));
        let new = clusters::New { project, name: &request.name, spec: &spec, sealed_secret, condition, operation };
        clusters::insert(&mut transaction, new).await?;
        conditions.submit(transaction, operation, spec.facts.id, Job::Create).await
    }

    pub async fn clusters(&self, project: &Label, paging: &Paging) -> Result<Page<Cluster>> {
        let ((from, limit), mut conn) = (paging.window()?, self.store.connect().await?);
        require_project(&mut conn, project).await?;
        let stored = clusters::list(&mut conn, project, from, limit).await?;
        paging.page(stored.into_iter().map(|it| it.cluster).collect(), |cluster| cluster.name.to_string())
    }

    pub async fn cluster(&self, at: &ClusterPath) -> Result<Stored> {
        at.find(&mut *self.store.connect().await?).await
    }

    pub async fn member(&self, at: &ClusterPath, name: MemberId) -> Result<api::Member> {
        member(&self.cluster(at).await?.cluster, name).cloned()
    }

    pub async fn update_cluster(
        &self,
        at: &ClusterPath,
        request: &UpdateCluster,
        conditions: &Conditions,
    ) -> Result<Operation> {
        self.change(at, conditions, async |_, stored, _| {
            stored.spec.policy = revised(stored.spec.policy, request)?;
            check(&stored.spec).map(|()| Job::Update)
        })
        .await
    }

    pub async fn delete_cluster(&self, at: &ClusterPath, conditions: &Conditions) -> Result<Operation> {
        self.change(at, conditions, async |conn, stored, id| {
            if stored.cluster.status != ClusterStatus::Deleting {
                operations::cancel(conn, stored.cluster.id, None).await?;
            }
            clusters::begin_deleting(conn, stored.cluster.id, id).await?;
            Ok(Job::Delete)
        })
        .await
    }

    pub async fn switchover(
        &self,
        at: &ClusterPath,
        wish: &api::Switchover,
        conditions: &Conditions,
    ) -> Result<Operation> {
        self.change(at, conditions, async |_, stored, _| {
            require_running(stored)?;
            check_switchover(&stored.cluster, wish).map(|()| Job::Switchover(wish.clone()))
        })
        .await
    }

    pub async fn reclone(&self, at: &ClusterPath, name: MemberId, conditions: &Conditions) -> Result<Operation> {
        self.change(at, conditions, async |_, stored, _| {
            require_running(stored)?;
            if member(&stored.cluster, name)?.role == Role::Primary {
                return Err(
                    Error::conflict(format!("{name} is the primary; switch over before recloning it")).at("member")
                );
            }
            Ok(Job::Reclone(name))
        })
        .await
    }
}

fn check_switchover(cluster: &Cluster, wish: &api::Switchover) -> Result<()> {
    let members = &cluster.condition.members;
    let (field, place) = match (&wish.to, &wish.from) {
        (Some(_), Some(_)) => return Err(Error::invalid("from", "give either `to` or `from`, not both")),
        (None, None) if members.len() == 1 => {
            return Err(Error::conflict(format!("{} has no replica to switch to", cluster.name)));
        }
        (None, None) => return Ok(()),
        (Some(place), None) => ("to", place),
        (None, Some(place)) => ("from", place),
    };
    // The same word may name a member, a host and a zone. That is fine only while all mean the same members.
    let named = |reading: usize| {
        members.iter().filter(move |it| requests::readings(place, it.name, &it.host, &it.zone)[reading])
    };
    let mut meanings: Vec<Vec<MemberId>> = (0..3).map(|reading| named(reading).map(|it| it.name).collect()).collect();
    meanings.retain(|meaning| !meaning.is_empty());
    meanings.dedup();
    match meanings.as_slice() {
        [] => {
            let choices: Vec<String> =
                members.iter().map(|it| format!("{} (host {}, zone {})", it.name, it.host, it.zone)).collect();
            Err(Error::invalid(
                field,
                format!("{place} is no member, host or zone of {}: {}", cluster.name, choices.join(", ")),
            ))
        }
        [all] if field == "from" && all.len() == members.len() => {
            Err(Error::invalid(field, format!("every member is in {place}")))
        }
        [_] => Ok(()),
        _ => Err(Error::invalid(
            field,
            format!("{place} names more than one of a member, a host and a zone; use another name"),
        )),
    }
}
