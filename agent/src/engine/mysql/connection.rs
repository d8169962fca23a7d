//! The agent's connections to its engine and to other members'.

use std::{
    net::SocketAddr,
    sync::{Mutex, PoisonError},
};

use anyhow::{Result, ensure};
use mysql_async::{Conn, OptsBuilder, Row, SslOpts, prelude::Queryable};

use super::{Mysql, accounts::Account, launch, sql::literal};
use crate::instance::files;

/// A connection that is kept between uses. One that fails or is cancelled is never put back.
#[derive(Default)]
pub struct Kept(Mutex<Option<Conn>>);

impl Kept {
    pub fn take(&self) -> Option<Conn> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn put(&self, conn: Conn) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(conn);
    }
}

/// Runs statements in one round trip, and returns each one's rows.
pub async fn batch(conn: &mut Conn, statements: &str) -> mysql_async::Result<Vec<Vec<Row>>> {
    let mut result = conn.query_iter(statements).await?;
    let mut sets = Vec::new();
    while !result.is_empty() || sets.is_empty() {
        sets.push(result.collect().await?);
    }
    Ok(sets)
}

impl Mysql {
    pub(super) async fn connect(&self, to: SocketAddr, account: Account) -> mysql_async::Result<Conn> {
        let tls =
            SslOpts::default().with_root_certs(vec![self.dir.join(files::CA).into()]).with_disable_built_in_roots(true);
        let options = OptsBuilder::default()
            .ip_or_hostname(to.ip().to_string())
            .tcp_port(to.port())
            .user(Some(account.name()))
            .pass(Some(account.password(&self.secret).expose()))
            .ssl_opts(tls)
            .prefer_socket(false)
            // Given here, these two save a query on each connect.
            .max_allowed_packet(Some(64 << 20))
            .wait_timeout(Some(31_536_000));
        Conn::new(options).await
    }

    /// A session for local administration: what it does stays out of the binlog, and it waits for no lock for long.
    pub(super) async fn administer(&self) -> Result<Conn> {
        let mut conn = self.connect(self.admin, Account::Agent).await?;
        conn.query_drop("SET sql_log_bin = 0, sql_mode = '', lock_wait_timeout = 1, wait_timeout = 31536000").await?;
        Ok(conn)
    }

    async fn take_control(&self) -> Result<Conn> {
        if let Some(conn) = self.control.take() {
            return Ok(conn);
        }
        let mut conn = self.administer().await?;
        // An agent that died may have left a statement running. Its session holds this lock until that is over.
        let lock = literal(davit_keys::derive(&self.secret, "control").expose());
        let held: Option<Option<u8>> = conn.query_first(format!("SELECT GET_LOCK({lock}, 1)")).await?;
        ensure!(held == Some(Some(1)), "an earlier session of the agent is still running");
        launch::forget_first_start(&self.dir)?;
        Ok(conn)
    }

    /// [`batch`], on the one session that changes the engine's role.
    pub(super) async fn query(&self, statements: &str) -> Result<Vec<Vec<Row>>> {
        let mut conn = self.take_control().await?;
        let sets = batch(&mut conn, statements).await?;
        self.control.put(conn);
        Ok(sets)
    }

    pub(super) async fn run(&self, statements: &str) -> Result<()> {
        self.query(statements).await.map(drop)
    }
}
