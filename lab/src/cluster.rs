//! A cluster under test, with a database, a user and a table for the ledger.

use std::{
    net::SocketAddr,
    os::fd::AsRawFd,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, ensure};
use davit_model::{
    MemberId,
    api::{self, Health, Operation, OperationKind, Page, Role},
};
use mysql_async::{Conn, OptsBuilder, SslOpts, prelude::Queryable};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{Api, Host, Lab, Ledger, Process, dns, eventually};

/// What a tenant needs in order to connect, verifying the server's certificate for its `rw` name.
#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
    pub database: Option<String>,
    pub server_name: String,
    pub ca_file: PathBuf,
}

impl Login {
    pub async fn connect(&self, server: SocketAddr) -> anyhow::Result<Conn> {
        let tls = SslOpts::default()
            .with_root_certs(vec![self.ca_file.clone().into()])
            .with_disable_built_in_roots(true)
            .with_danger_tls_hostname_override(Some(self.server_name.clone()));
        let options =
            OptsBuilder::default().ip_or_hostname(server.ip().to_string()).tcp_port(server.port()).ssl_opts(tls);
        let options = options.user(Some(&self.user)).pass(Some(&self.password)).db_name(self.database.as_ref());
        Ok(Conn::new(options.prefer_socket(false).tcp_keepalive(Some(Duration::from_secs(2)))).await?)
    }
}

#[derive(Clone)]
pub struct Cluster {
    pub lab: Lab,
    pub name: String,
    pub path: String,
    pub login: Login,
}

#[derive(Clone)]
pub struct Member {
    pub name: MemberId,
    pub host: Arc<Host>,
    pub address: SocketAddr,
    /// Its folder on the host.
    pub dir: PathBuf,
}

impl std::fmt::Debug for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on {}", self.name, self.host.name)
    }
}

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        self.dir == other.dir
    }
}

impl Member {
    pub fn engine(&self) -> anyhow::Result<Process> {
        Process::naming(&format!("--datadir={}/data-", self.dir.display()))
            .pop()
            .with_context(|| format!("{self:?} is not running"))
    }

    /// A session as the engine's root, as somebody on the host would open it.
    pub async fn as_root(&self) -> anyhow::Result<Conn> {
        let folder = std::fs::File::open(&self.dir)?;
        let socket = format!("/proc/self/fd/{}/mysql.sock", folder.as_raw_fd());
        Ok(Conn::new(OptsBuilder::default().socket(Some(socket)).user(Some("root"))).await?)
    }

    /// Whether it runs on the data that it was founded with.
    pub fn was_never_recloned(&self) -> bool {
        self.dir.join("data-0").exists() && !self.dir.join("data-1").exists()
    }

    pub async fn run_as_root(&self, statements: &str) -> anyhow::Result<()> {
        Ok(self.as_root().await?.query_drop(statements).await?)
    }
}

impl Lab {
    /// Three members, and no cooldown.
    pub async fn cluster(&self) -> anyhow::Result<Cluster> {
        self.cluster_with(json!({})).await
    }

    /// `fields` are added to the request that creates it.
    pub async fn cluster_with(&self, fields: Value) -> anyhow::Result<Cluster> {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        let name = format!("c{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let mut request = json!({"name": name, "engine": "mysql", "cooldown": 0});
        for (field, value) in fields.as_object().into_iter().flatten() {
            request[field] = value.clone();
        }
        let (api, path) = (&self.api, format!("{}/{name}", Api::CLUSTERS));
        api.change(Method::POST, Api::CLUSTERS, request).await?;
        api.change(Method::POST, &format!("{path}/databases"), json!({"name": "lab"})).await?;
        let user = json!({"name": "app", "password": "laboratory", "grants": [{"database": "lab", "role": "owner"}]});
        api.change(Method::POST, &format!("{path}/users"), user).await?;

        let login = Login {
            user: "app".into(),
            password: "laboratory".into(),
            database: Some("lab".into()),
            server_name: api.get::<api::Cluster>(&path).await?.endpoints.rw,
            ca_file: self.access.ca_file.clone(),
        };
        let cluster = Cluster { lab: self.clone(), name, path, login };
        cluster.connect().await?.query_drop("CREATE TABLE ledger (id bigint PRIMARY KEY)").await?;
        Ok(cluster)
    }
}

impl Cluster {
    pub async fn read(&self) -> anyhow::Result<api::Cluster> {
        self.lab.api.get(&self.path).await
    }

    pub async fn term(&self) -> anyhow::Result<u64> {
        Ok(self.read().await?.condition.term)
    }

    pub async fn members_where(&self, test: impl Fn(&api::Member) -> bool) -> anyhow::Result<Vec<Member>> {
        let cluster = self.read().await?;
        let members = cluster.condition.members.iter().filter(|member| test(member)).map(|member| {
            let host = self.lab.host(member.host.as_str())?.clone();
            let dir = host.dir.join("instances").join(cluster.id.to_string());
            Ok(Member {
                name: member.name,
                address: SocketAddr::new(member.address, cluster.endpoints.port),
                host,
                dir,
            })
        });
        members.collect()
    }

    pub async fn members(&self) -> anyhow::Result<Vec<Member>> {
        self.members_where(|_| true).await
    }

    pub async fn primary(&self) -> anyhow::Result<Member> {
        self.members_where(|member| member.role == Role::Primary).await?.pop().context("it has no primary")
    }

    pub async fn replicas(&self) -> anyhow::Result<Vec<Member>> {
        self.members_where(|member| member.role == Role::Replica).await
    }

    /// A tenant's session on whatever `rw` names.
    pub async fn connect(&self) -> anyhow::Result<Conn> {
        let address =
            dns::addresses(self.lab.access.dns, &self.login.server_name).await?.pop().context("rw has no address")?;
        self.login.connect(SocketAddr::new(address, self.read().await?.endpoints.port)).await
    }

    pub async fn change(&self, method: Method, subpath: &str, body: Value) -> anyhow::Result<Operation> {
        self.lab.api.change(method, &format!("{}{subpath}", self.path), body).await
    }

    pub async fn start_switchover(&self, wish: Value) -> anyhow::Result<Operation> {
        self.lab.api.start(Method::POST, &format!("{}/switchover", self.path), wish).await
    }

    pub async fn operations(&self, kind: OperationKind) -> anyhow::Result<Vec<Operation>> {
        let page: Page<Operation> = self.lab.api.get(&format!("{}/operations?limit=500", self.path)).await?;
        Ok(page.items.into_iter().filter(|operation| operation.kind == kind).collect())
    }

    pub async fn wait_until(&self, what: &str, test: impl Fn(&api::Condition) -> bool) -> anyhow::Result<()> {
        eventually(what, async || {
            let condition = self.read().await?.condition;
            ensure!(test(&condition), "{}, term {}: {:?}", condition.health, condition.term, condition.problems);
            Ok(())
        })
        .await
    }

    pub async fn wait_until_healthy(&self) -> anyhow::Result<()> {
        self.wait_until("the cluster to be healthy", |condition| condition.health == Health::Healthy).await
    }

    /// What the API shows may be from before a fault. An update ends only once a worker has written what is so now.
    pub async fn wait_until_recovered(&self) -> anyhow::Result<()> {
        eventually("the control plane", async || self.change(Method::PATCH, "", json!({})).await).await?;
        self.wait_until_healthy().await
    }

    pub async fn history(&self) -> anyhow::Result<Vec<api::HistoryEntry>> {
        Ok(self.lab.api.get::<Page<api::HistoryEntry>>(&format!("{}/history?limit=500", self.path)).await?.items)
    }

    /// How often the rule has fired.
    pub async fn decisions(&self, rule: &str) -> anyhow::Result<usize> {
        Ok(self.history().await?.iter().filter(|entry| entry.rule == rule).count())
    }

    pub async fn wait_for_problem(&self, words: &str) -> anyhow::Result<()> {
        self.wait_until(words, |condition| condition.problems.iter().any(|problem| problem.contains(words))).await
    }

    pub async fn wait_for_voters(&self, count: usize) -> anyhow::Result<()> {
        self.wait_until("the voters to change", |it| it.members.iter().filter(|member| member.voter).count() == count)
            .await
    }

    /// Until the API and DNS both name a primary other than `old`.
    pub async fn wait_for_new_primary(&self, old: &Member) -> anyhow::Result<Member> {
        eventually("a new primary", async || {
            let primary = self.primary().await?;
            ensure!(primary != *old, "{:#?}", self.read().await?.condition);
            ensure!(
                dns::addresses(self.lab.access.dns, &self.login.server_name).await? == [primary.address.ip()],
                "DNS lags"
            );
            Ok(primary)
        })
        .await
    }

    /// Returns once writes are being acknowledged.
    pub async fn write_continuously(&self) -> anyhow::Result<Ledger> {
        Ledger::start(self, Some(Duration::from_millis(20))).await
    }
}
