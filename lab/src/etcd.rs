//! An etcd of three members, one a zone.

use std::{net::SocketAddr, path::Path, process::Command, sync::Arc};

use crate::{Node, Process, network::Network};

pub struct Etcd {
    /// In the order of the zones.
    pub members: Vec<(Node, Process)>,
    /// Their client URLs, joined by commas.
    pub urls: String,
}

impl Etcd {
    pub(crate) fn start(network: &Arc<Network>, dir: &Path, home: &Path, options: &[&str]) -> anyhow::Result<Self> {
        let nodes = [network.add()?, network.add()?, network.add()?];
        let url = |node: &Node, port| format!("http://{}", SocketAddr::new(node.address, port));
        let peers: Vec<String> =
            nodes.iter().enumerate().map(|(number, node)| format!("e{number}={}", url(node, 2380))).collect();
        let urls = nodes.iter().map(|node| url(node, 2379)).collect::<Vec<_>>().join(",");
        let mut members = Vec::new();
        for (number, node) in nodes.into_iter().enumerate() {
            let (data, clients, own) = (dir.join(format!("etcd-{number}")), url(&node, 2379), url(&node, 2380));
            let mut etcd = Command::new(home.join("bin/etcd"));
            etcd.arg("--data-dir").arg(&data).args([
                "--logger=zap",
                "--name",
                &format!("e{number}"),
                "--initial-cluster",
                &peers.join(","),
            ]);
            etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]).args(options);
            etcd.args(["--listen-peer-urls", &own, "--initial-advertise-peer-urls", &own]);
            let process = Process::start(&node, &mut etcd, &data.with_extension("log"))?;
            members.push((node, process));
        }
        Ok(Self { members, urls })
    }
}
