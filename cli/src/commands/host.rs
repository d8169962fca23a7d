//! Hosts.

use davit_model::{
    HostName, Label,
    api::{CreateHost, Host, HostInvitation},
};
use reqwest::Method;

use super::Session;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// The hosts, with what they offer and what is in use
    List,
    /// Add a host, and print how its agent enrols
    Add {
        name: HostName,
        #[arg(long)]
        zone: Label,
        #[arg(long)]
        pool: Option<Label>,
    },
    /// Make a new enrolment token, as for a host that was reinstalled
    Invite { name: HostName },
    /// Remove a host that has no members
    Remove { name: HostName },
}

impl Command {
    pub async fn run(&self, Session { client, format, .. }: &Session) -> anyhow::Result<()> {
        let instructions = |invitation: &HostInvitation| {
            format!(
                "On {}, before {}, run:\n\n  DAVIT_ENROLMENT_TOKEN={} davit agent --url {} --dir /var/lib/davit --listen ITS-IP:7401",
                invitation.name,
                output::time(invitation.expires_at),
                invitation.enrolment_token.expose(),
                client.url(),
            )
        };
        match self {
            Self::List => format.show(&client.list("/v1/hosts", usize::MAX).await?, |hosts: &Vec<Host>| {
                output::table(
                    ["NAME", "ZONE", "POOL", "ADDRESS", "ONLINE", "MEMBERS", "MEMORY MB", "DISK GB"],
                    hosts.iter().map(row),
                )
            }),
            Self::Add { name, zone, pool } => {
                let host = CreateHost { name: name.clone(), zone: zone.clone(), pool: pool.clone() };
                format.show(&client.send(Method::POST, "/v1/hosts", &host).await?, instructions)
            }
            Self::Invite { name } => format.show(
                &client.call(Method::POST, &format!("/v1/hosts/{name}/invitations")).await?.json().await?,
                instructions,
            ),
            Self::Remove { name } => {
                client.call(Method::DELETE, &format!("/v1/hosts/{name}")).await?;
                format.show(&serde_json::json!({ "name": name }), |_| format!("Removed {name}"))
            }
        }
    }
}

fn row(host: &Host) -> [String; 8] {
    [
        host.name.to_string(),
        host.zone.to_string(),
        host.pool.to_string(),
        host.address.map_or("not enrolled".into(), |address| address.to_string()),
        output::yes_no(host.online),
        host.members.to_string(),
        format!("{} of {}", host.used.memory_mb, host.capacity.memory_mb),
        format!("{} of {}", host.used.disk_gb, host.capacity.disk_gb),
    ]
}
