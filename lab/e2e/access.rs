//! Databases, users and grants, as tenants meet them in SQL.

use davit_lab::{Cluster, Login};
use mysql_async::{Conn, prelude::Queryable};
use reqwest::Method;
use serde_json::{Value, json};

use crate::in_lab;

pub async fn log_in(cluster: &Cluster, user: &str, password: &str) -> anyhow::Result<Conn> {
    let login = Login { user: user.into(), password: password.into(), database: None, ..cluster.login.clone() };
    login.connect(cluster.primary().await?.address).await
}

#[test]
fn names_and_passwords_work_exactly_as_typed() {
    in_lab(async |lab| {
        let cluster = lab.cluster_with(json!({"size": 2})).await?;
        let long = ("ü".repeat(31), "U".repeat(32), "€".repeat(42));
        let cases = [
            ("select", "Mixed.Case-1", r#"it's "quoted" \ and\n not\0 escaped\"#),
            ("Größe", "select", "  spaces around  "),
            ("größe", "mixed.case-1", "pässwörd 🔑 ; DROP -- %_`"),
            ("2024-q1", "1", "12345678"),
            (long.0.as_str(), long.1.as_str(), long.2.as_str()),
        ];
        for (database, user, password) in cases {
            cluster.change(Method::POST, "/databases", json!({"name": database})).await?;
            let grants = json!([{"database": database, "role": "owner"}]);
            cluster
                .change(Method::POST, "/users", json!({"name": user, "password": password, "grants": grants}))
                .await?;
            let read: Value = lab.api.get(&format!("{}/users/{user}", cluster.path)).await?;
            assert_eq!((&read["grants"], &read["status"], &read["password"]), (&grants, &json!("ready"), &Value::Null));
        }
        for _ in 0..2 {
            for (database, user, password) in cases {
                let mut conn = log_in(&cluster, user, password).await?;
                let visible: Vec<String> = conn.query("SHOW DATABASES WHERE `Database` NOT LIKE '%_schema'").await?;
                assert_eq!(visible, [database]);
                conn.query_drop(format!("CREATE TABLE IF NOT EXISTS `{database}`.t (id int PRIMARY KEY)")).await?;
                assert!(log_in(&cluster, user, &format!("{password} ")).await.is_err());
            }
            cluster.change(Method::POST, "/switchover", json!({})).await?;
        }
        cluster.assert_members_agree().await
    });
}

#[test]
fn a_role_allows_what_it_says_and_no_more() {
    in_lab(async |lab| {
        let cluster = lab.cluster_with(json!({"size": 1})).await?;
        for database in ["a_b", "axb"] {
            cluster.change(Method::POST, "/databases", json!({"name": database})).await?;
            cluster.primary().await?.run_as_root(&format!("CREATE TABLE {database}.t (id int PRIMARY KEY)")).await?;
        }
        cluster.change(Method::POST, "/users", json!({"name": "u", "password": "first one"})).await?;
        let statements = ["SELECT * FROM a_b.t", "REPLACE INTO a_b.t VALUES (1)", "TRUNCATE a_b.t"];
        let never = [
            "SELECT * FROM axb.t",
            "SELECT * FROM mysql.user",
            "SELECT * FROM _davit.heartbeat",
            "SET GLOBAL read_only = 1",
            "SET sql_log_bin = 0",
        ];
        let allowed = async || {
            let mut conn = log_in(&cluster, "u", "first one").await?;
            let mut count = 0;
            for statement in statements.iter().chain(&never) {
                count += usize::from(conn.query_drop(*statement).await.is_ok());
            }
            anyhow::Ok(count)
        };
        assert_eq!(allowed().await?, 0);
        for (role, expected) in [("owner", 3), ("write", 2), ("READ", 1), ("owner", 3)] {
            cluster.change(Method::PATCH, "/users/u", json!({"grants": [{"database": "a_b", "role": role}]})).await?;
            assert_eq!(allowed().await?, expected, "{role}");
        }

        // A later database of the same name is not the one that was granted.
        cluster.change(Method::DELETE, "/databases/a_b", json!({})).await?;
        cluster.change(Method::POST, "/databases", json!({"name": "a_b"})).await?;
        cluster.primary().await?.run_as_root("CREATE TABLE a_b.t (id int PRIMARY KEY)").await?;
        assert_eq!(allowed().await?, 0);

        cluster.change(Method::PATCH, "/users/u", json!({"password": "second one"})).await?;
        assert!(log_in(&cluster, "u", "first one").await.is_err());
        let mut session = log_in(&cluster, "u", "second one").await?;
        cluster.change(Method::DELETE, "/users/u", json!({})).await?;
        assert!(session.ping().await.is_err() && log_in(&cluster, "u", "second one").await.is_err());
        Ok(())
    });
}

#[test]
fn nobody_gets_in_without_tls_or_as_root_over_the_network() {
    in_lab(async |lab| {
        let cluster = lab.cluster_with(json!({"size": 1})).await?;
        let address = cluster.primary().await?.address;
        let plain =
            mysql_async::OptsBuilder::default().ip_or_hostname(address.ip().to_string()).tcp_port(address.port());
        cluster.connect().await?;
        let refusal = Conn::new(plain.user(Some("app")).pass(Some("laboratory")).prefer_socket(false))
            .await
            .map(drop)
            .unwrap_err();
        assert!(refusal.to_string().contains("insecure transport"), "{refusal}");
        assert!(log_in(&cluster, "root", "").await.is_err());
        Ok(())
    });
}
