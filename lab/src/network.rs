//! A private network: one namespace a machine, joined by a router that can be told to drop packets.
//!
//! The namespaces have no names and no link to the outside, and vanish with the last process in them.

use std::{
    fs::File,
    io::Write,
    net::{IpAddr, Ipv4Addr},
    os::fd::{AsFd, AsRawFd},
    process::{Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU8, Ordering},
    },
};

use anyhow::{Context, ensure};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use crate::harness::{Skipped, locked};

struct Namespace(File);

/// Runs `work` on a thread of its own, since a thread cannot get back into a namespace that it has left.
fn apart<T: Send>(work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Namespace {
    fn new() -> anyhow::Result<Self> {
        apart(|| {
            // SAFETY: only `UnshareFlags::FILES` can invalidate descriptors.
            #[allow(unsafe_code)]
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
            Ok(Self(File::open("/proc/thread-self/ns/net")?))
        })
    }

    fn enter(&self) -> anyhow::Result<()> {
        Ok(rustix::thread::move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    fn inside<T: Send>(&self, work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
        apart(|| self.enter().and_then(|()| work()))
    }

    /// Runs commands of `ip`, one a line.
    fn ip(&self, commands: &str) -> anyhow::Result<()> {
        self.inside(|| {
            let mut ip = Command::new("ip")
                .args(["-batch", "-"])
                .stdin(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .context("cannot run ip")?;
            ip.stdin.take().context("ip has no input")?.write_all(format!("{commands}\n").as_bytes())?;
            let output = ip.wait_with_output()?;
            ensure!(output.status.success(), "ip failed: {}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        })
    }
}

pub struct Network {
    /// Without one, every machine is a loopback address and nothing can be cut. The error says why.
    router: Result<Namespace, String>,
    loopback: [u8; 2],
    nodes: AtomicU8,
    cuts: Mutex<Vec<String>>,
}

/// One machine's place on the network.
pub struct Node {
    network: Arc<Network>,
    namespace: Option<Namespace>,
    pub address: IpAddr,
}

impl Network {
    pub fn new() -> Arc<Self> {
        let router = Namespace::new().and_then(|router| {
            router.ip("link set lo up")?;
            router.inside(|| Ok(std::fs::write("/proc/sys/net/ipv4/ip_forward", "1")?))?;
            Ok(router)
        });
        let router = router
            .map_err(|cause| format!("cutting the network needs root, network namespaces and iproute2 ({cause:#})"));
        Arc::new(Self {
            router,
            loopback: [rand::random_range(1..16), rand::random()],
            nodes: AtomicU8::new(1),
            cuts: Mutex::default(),
        })
    }

    pub fn add(self: &Arc<Self>) -> anyhow::Result<Node> {
        let number = self.nodes.fetch_add(1, Ordering::Relaxed);
        let Ok(router) = &self.router else {
            return Ok(Node {
                network: self.clone(),
                namespace: None,
                address: [127, self.loopback[0], self.loopback[1], number].into(),
            });
        };
        let (namespace, gateway, address) =
            (Namespace::new()?, Ipv4Addr::new(10, 77, number, 1), Ipv4Addr::new(10, 77, number, 2));
        let peer = format!("/proc/{}/fd/{}", std::process::id(), namespace.0.as_raw_fd());
        router.ip(&format!(
            "link add to{number} type veth peer name eth0 netns {peer}\naddress add {gateway}/24 dev to{number}\nlink set to{number} up"
        ))?;
        namespace.ip(&format!(
            "link set lo up\naddress add {address}/24 dev eth0\nlink set eth0 up\nroute add default via {gateway}"
        ))?;
        Ok(Node { network: self.clone(), namespace: Some(namespace), address: address.into() })
    }

    fn drop_packets(&self, selectors: [String; 2]) -> anyhow::Result<()> {
        let router = self.router.as_ref().map_err(|cause| Skipped(cause.clone()))?;
        let mut cuts = locked(&self.cuts);
        for selector in selectors {
            if !cuts.contains(&selector) {
                router.ip(&format!("rule add {selector} blackhole"))?;
                cuts.push(selector);
            }
        }
        Ok(())
    }

    pub fn heal(&self) -> anyhow::Result<()> {
        let cuts: Vec<String> =
            locked(&self.cuts).drain(..).map(|selector| format!("rule delete {selector} blackhole")).collect();
        self.router.iter().try_for_each(|router| router.ip(&cuts.join("\n")))
    }
}

impl Node {
    /// Moves this thread, and those that it starts, onto the machine.
    pub(crate) fn enter(&self) -> anyhow::Result<()> {
        self.namespace.iter().try_for_each(Namespace::enter)
    }

    pub(crate) fn inside<T: Send>(&self, work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
        apart(|| self.enter().and_then(|()| work()))
    }

    /// Silently drops every packet to and from the machine.
    pub fn cut_off(&self) -> anyhow::Result<()> {
        self.network.drop_packets([format!("from {}", self.address), format!("to {}", self.address)])
    }

    pub fn cut_from(&self, other: &Self) -> anyhow::Result<()> {
        let (a, b) = (self.address, other.address);
        self.network.drop_packets([format!("from {a} to {b}"), format!("from {b} to {a}")])
    }
}
