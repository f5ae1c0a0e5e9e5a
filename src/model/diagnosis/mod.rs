//! What is wrong with a host, as a function of facts collected from it.

mod delegation;
mod facts;

use ipnet::IpNet;
use serde::Serialize;

pub use self::facts::{Hierarchy, Level, Probe};
use super::addressing::{overlap, ranges};
use super::api::{IpFamily, KubeProxyMode, Protocol};
use super::desired::Desired;
use super::host::{Flavor, Host};
use super::kubeadm::KUBE_PROXY;
use super::manifest::Request;
use super::quantity::show_bytes;
use super::validate::host_ports;
use super::{api::Role, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Skipped,
    Warning,
    /// A cluster cannot run.
    Error,
}

super::api::display_as_written!(Verdict);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub seen: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub needed: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

impl Finding {
    fn ok(check: &'static str, seen: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Ok, seen: seen.into(), needed: String::new(), fix: String::new() }
    }

    fn warning(self, needed: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Warning, needed: needed.into(), fix: fix.into(), ..self }
    }

    fn error(self, needed: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Error, ..self.warning(needed, fix) }
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.check, self.seen)?;
        for (name, text) in
            [("needed", &self.needed), ("fix", &self.fix)].into_iter().filter(|(_, text)| !text.is_empty())
        {
            write!(f, "\n  {name}: {}", text.replace('\n', "\n    "))?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub host: Host,
    /// Seen from a container like a node; or why none ran.
    pub probe: Option<Result<Probe, String>>,
    /// Known only for a rootless engine on this machine.
    pub hierarchy: Option<Hierarchy>,
    /// The lowest port that a rootless engine on this machine may publish.
    pub lowest_port: Option<u16>,
    /// The engine's networks, and their ranges.
    pub networks: Vec<(String, IpNet)>,
    /// Nodes that run already, of any cluster.
    pub running_nodes: usize,
    /// Nodes that are about to be added to those.
    pub new_nodes: usize,
}

pub fn diagnose(facts: &Facts, request: &Request) -> Vec<Finding> {
    let mut findings = vec![
        engine(&facts.host),
        reachability(&facts.host, request),
        cgroup_version(&facts.host),
        ports(facts, request),
    ];
    match &facts.probe {
        Some(Ok(probe)) => findings.extend([
            delegation::controllers(facts, probe),
            inotify(facts, probe),
            pids(probe),
            modules(facts, probe, request),
            subordinate_ids(&facts.host, probe),
            memory(facts, probe, request),
            disk(probe),
            ipv6(probe, request),
            subnets(facts, probe, request),
        ]),
        Some(Err(why)) => findings.push(
            Finding::ok("privileged containers", why)
                .error("nodes are privileged containers", "remove the cause that the engine names"),
        ),
        None => findings.push(Finding {
            verdict: Verdict::Skipped,
            fix: "pull a node image, or name one with `--image`".into(),
            ..Finding::ok("kernel", "there is no node image on the engine to look from")
        }),
    }
    findings
}

fn engine(host: &Host) -> Finding {
    let (major, minor) = host.api_version;
    let finding = Finding::ok(
        "engine",
        format!(
            "{} {} {}, API {major}.{minor}, kernel {}",
            if host.rootless { "rootless" } else { "rootful" },
            host.flavor,
            host.version,
            host.kernel
        ),
    );
    if host.api_version < (1, 41) {
        finding.error("API 1.41, for private cgroup namespaces", "upgrade to Docker 20.10 or Podman 4.3, or later")
    } else {
        finding
    }
}

fn reachability(host: &Host, request: &Request) -> Finding {
    let address = request.spec.networking.api_address();
    // The operator may share the nodes' network, and knows if it does.
    match host.remote.as_ref().filter(|_| request.owner.is_none()) {
        Some(machine) if address.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback()) => {
            Finding::ok("API address", format!("the engine is on `{machine}`, and the API would listen on that machine's {address}")).error(
                "an address that this machine can reach",
                format!("set `networking.apiServerAddress` to an address of `{machine}`, or to `0.0.0.0`; its network can then reach the API"),
            )
        }
        _ => Finding::ok("API address", address),
    }
}

fn cgroup_version(host: &Host) -> Finding {
    let finding =
        Finding::ok("cgroup version", if host.cgroup_v1 { "v1, whose support Kubernetes is ending" } else { "v2" });
    if host.cgroup_v1 && host.rootless {
        let fix = "boot with `systemd.unified_cgroup_hierarchy=1`; on WSL, set `kernelCommandLine = cgroup_no_v1=all` in `.wslconfig`";
        return finding.error("v2, since v1 delegates nothing to a rootless engine", fix);
    }
    finding
}

fn ports(facts: &Facts, request: &Request) -> Finding {
    let ports = host_ports(request);
    let mappings = || request.spec.entries().iter().flat_map(|entry| &entry.extra_port_mappings);
    if facts.host.rootless
        && facts.host.flavor == Flavor::Podman
        && mappings().any(|mapping| mapping.protocol == Protocol::Sctp)
    {
        return Finding::ok("host ports", "the spec publishes an SCTP port")
            .error("an engine that can, which rootless Podman cannot", "remove the mapping, or use a rootful engine");
    }
    let Some(lowest) = facts.lowest_port else { return Finding::ok("host ports", "no limit is known") };
    let finding = Finding::ok("host ports", format!("the engine may publish ports from {lowest}"));
    match ports.iter().min_by_key(|(_, port)| port.port).filter(|(_, port)| port.port < lowest) {
        Some((field, port)) => finding.error(
            format!("port {}, for `{field}`", port.port),
            format!("use a higher port, or run `sudo sysctl net.ipv4.ip_unprivileged_port_start={}`", port.port),
        ),
        None => finding,
    }
}

fn inotify(facts: &Facts, probe: &Probe) -> Finding {
    // An idle node holds about 20 instances; each pod adds one or two.
    const IDLE: u64 = 16;
    const WORKING: u64 = 32;
    let nodes = (facts.running_nodes + facts.new_nodes) as u64;
    let finding = Finding::ok(
        "inotify",
        format!("{} instances and {} watches, for {nodes} nodes", probe.inotify_instances, probe.inotify_watches),
    );
    let (instances, watches) = ((nodes * WORKING).next_power_of_two().max(512), 524_288);
    let mut settings = Vec::new();
    if probe.inotify_instances < nodes * WORKING {
        settings.push(format!("fs.inotify.max_user_instances={instances}"));
    }
    if probe.inotify_watches < nodes * 2048 {
        settings.push(format!("fs.inotify.max_user_watches={watches}"));
    }
    let needed = format!(
        "about {WORKING} instances and 2048 watches a node; with too few, pods fail with `too many open files`"
    );
    let fix = format!(
        "on the engine's machine, run `sudo sysctl {}`, and put the same in `/etc/sysctl.d/`",
        settings.join(" ")
    );
    match settings.is_empty() {
        true => finding,
        false if probe.inotify_instances < nodes * IDLE / 2 => finding.error(needed, fix),
        false => finding.warning(needed, fix),
    }
}

fn pids(probe: &Probe) -> Finding {
    match probe.pids_limit {
        Some(limit) if limit < 4096 => {
            Finding::ok("pids", format!("a node may have {limit} threads, though rkind asks for no limit")).warning(
                "about 20 threads a pod",
                "raise `TasksMax` of the engine's service or of the user's slice, or `pids_limit` in `containers.conf`",
            )
        }
        Some(limit) => Finding::ok("pids", format!("{limit} threads a node")),
        None => Finding::ok("pids", "no limit"),
    }
}

fn load(modules: &str) -> String {
    format!("on the engine's machine, run `sudo modprobe -a {modules}`, and list them in `/etc/modules-load.d/`")
}

fn without_ipvs(asked_by: &str) -> Finding {
    Finding::ok("kernel modules", "the kernel has no IPVS")
        .error(format!("`ip_vs`, for {asked_by}"), format!("use another mode; or, {}", load("ip_vs ip_vs_rr")))
}

/// What the host lacks for settings that only a patch makes. It warns, since such a cluster may bring its own proxy.
pub fn diagnose_patches(facts: &Facts, desired: &Desired) -> Option<Finding> {
    let probe = facts.probe.as_ref()?.as_ref().ok()?;
    let is_patched = desired.request.spec.networking.kube_proxy_mode != KubeProxyMode::Ipvs
        && desired.first().setup.kubeadm.text(KUBE_PROXY, "/mode") == Some("ipvs");
    (is_patched && !probe.has_ipvs)
        .then(|| Finding { verdict: Verdict::Warning, ..without_ipvs("kube-proxy's patched `mode: ipvs`") })
}

fn modules(facts: &Facts, probe: &Probe, request: &Request) -> Finding {
    if facts.host.rootless && !probe.has_nat {
        let finding =
            Finding::ok("kernel modules", "iptables has no `nat` table, and a rootless node cannot load modules");
        return finding.error(
            "NAT, for Services",
            load("ip_tables iptable_nat ip6_tables ip6table_nat nf_tables nft_compat nft_chain_nat"),
        );
    }
    if request.spec.networking.kube_proxy_mode == KubeProxyMode::Ipvs && !probe.has_ipvs {
        return without_ipvs("`kubeProxyMode: ipvs`");
    }
    Finding::ok("kernel modules", "none is missing")
}

fn subordinate_ids(host: &Host, probe: &Probe) -> Finding {
    if !host.rootless {
        return Finding::ok("subordinate IDs", "not needed");
    }
    let finding = Finding::ok("subordinate IDs", format!("{} user IDs are mapped", probe.mapped_users));
    let restart =
        if host.flavor == Flavor::Podman { "podman system migrate" } else { "systemctl --user restart docker" };
    let fix = format!("give your user a free range of 65536 in `/etc/subuid` and `/etc/subgid`, then run `{restart}`");
    if probe.mapped_users < 65_536 {
        finding.error("65536, since CoreDNS and others run as user 65532 or above", fix)
    } else {
        finding
    }
}

fn memory(facts: &Facts, probe: &Probe, request: &Request) -> Finding {
    let control_planes = names::nodes(&request.name, &request.spec)
        .iter()
        .filter(|node| node.role == Role::ControlPlane)
        .count()
        .min(facts.new_nodes);
    let needed = ((control_planes * 450 + facts.new_nodes * 150) as u64) << 20;
    let finding = Finding::ok("memory", format!("{} available", show_bytes(probe.memory_available)));
    let (text, fix) = (
        format!("about {} for the new nodes", show_bytes(needed)),
        "stop other clusters, ask for fewer nodes, or give the engine's VM more",
    );
    match probe.memory_available < needed {
        true if facts.host.memory > 0 && facts.host.memory < needed => finding.error(text, fix),
        true => finding.warning(text, fix),
        false => finding,
    }
}

fn disk(probe: &Probe) -> Finding {
    let finding = Finding::ok("disk", format!("{} free for the engine", show_bytes(probe.disk_available)));
    let (needed, fix) =
        ("about 1.5 GiB for an image's cache and etcd", "free some space; `rkind cache prune` removes unused caches");
    match probe.disk_available >> 20 {
        ..200 => finding.error(needed, fix),
        200..1536 => finding.warning(needed, fix),
        _ => finding,
    }
}

fn ipv6(probe: &Probe, request: &Request) -> Finding {
    let (family, finding) = (
        request.spec.networking.ip_family,
        Finding::ok("IPv6", if probe.has_ipv6 { "available" } else { "the kernel has it off" }),
    );
    if probe.has_ipv6 || family == IpFamily::Ipv4 {
        return finding;
    }
    finding.error(format!("IPv6, for `ipFamily: {family}`"), "boot without `ipv6.disable=1`, or use `ipFamily: ipv4`")
}

fn subnets(facts: &Facts, probe: &Probe, request: &Request) -> Finding {
    let (networking, own_network) = (&request.spec.networking, names::own_network(&request.name));
    let is_engines = |route: &IpNet| facts.networks.iter().any(|(_, range)| range == route);
    let routes = || {
        probe
            .routes
            .iter()
            .filter(|(_, route)| !is_engines(route))
            .map(|(device, route)| (format!("the host's route on `{device}`"), *route))
    };
    let networks = || {
        facts
            .networks
            .iter()
            .filter(|(name, _)| *name != own_network)
            .map(|(name, range)| (format!("the engine's network `{name}`"), *range))
    };
    let clash = |list: &str, others: Vec<(String, IpNet)>| {
        let mut pairs =
            ranges(list).into_iter().flat_map(|ours| others.iter().map(move |(name, theirs)| (ours, name, theirs)));
        pairs
            .find(|(ours, _, theirs)| overlap(ours, theirs))
            .map(|(ours, name, theirs)| format!("`{ours}` overlaps `{theirs}`, {name}"))
    };
    if let Some(seen) =
        clash(networking.node_subnet.as_deref().unwrap_or_default(), networks().chain(routes()).collect())
    {
        return Finding::ok("subnets", seen)
            .error("a range that nothing else uses", "choose another `networking.nodeSubnet`");
    }
    let shared =
        facts.networks.iter().filter(|(name, _)| name == names::SHARED_NETWORK && networking.node_subnet.is_none());
    for (_, range) in shared {
        if let Some(seen) = clash(&range.to_string(), routes().collect()) {
            let finding = Finding::ok("subnets", format!("the nodes' range {seen}"));
            return finding.warning(
                "a range that hides nothing from the host",
                "set `networking.nodeSubnet`, and remove the network `kind`",
            );
        }
    }
    Finding::ok("subnets", "no overlap")
}
