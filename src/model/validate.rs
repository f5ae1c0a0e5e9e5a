//! The checks of a spec that need neither an engine nor an image.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;

use super::api::{IpFamily, NodeEntry, Protocol, Role};
use super::kubeadm::patch;
use super::manifest::Request;
use super::problem::{Field, Problem};
use super::setup::{DATA_PATH, IDENTITY_PATH};
use super::{addressing, containerd, images, names, quantity};

pub const MAX_NODES: usize = 250;
const MAX_HOSTNAME: usize = 63;
const MIN_MEMORY: u64 = 256 << 20;

pub fn check(request: &Request) -> Vec<Problem> {
    let spec = &request.spec;
    let mut problems = containerd::check(spec);
    problems.extend(
        containerd::find_redacted(spec)
            .map(|field| field.error("a secret in this was redacted by `rkind get`", "write the real value")),
    );
    patch::parse(&Field::default(), &spec.kubeadm_config_patches, &spec.kubeadm_json_patches, &mut problems);
    problems.extend(super::registries::check(spec));
    for (index, image) in spec.images.iter().enumerate() {
        check_image(Some(image), &Field::at("images").index(index), &mut problems);
    }
    problems.extend(super::placement::check(spec));
    check_version(request, &mut problems);
    check_flags(request, &mut problems);
    check_networking(request, &mut problems);
    for (index, entry) in spec.entries().iter().enumerate() {
        check_entry(entry, &Field::node(index), &mut problems);
    }
    let total = spec.count(Role::ControlPlane) + spec.count(Role::Worker);
    if spec.count(Role::ControlPlane) == 0 {
        problems.push(Field::at("nodes").error("there is no control plane", "add `- role: control-plane`"));
    }
    if total > MAX_NODES {
        problems.push(
            Field::at("nodes")
                .error(format!("{total} nodes are more than the limit of {MAX_NODES}"), "lower `replicas`"),
        );
    } else {
        check_names(request, &mut problems);
        check_host_ports(request, &mut problems);
    }
    problems
}

fn check_version(request: &Request, problems: &mut Vec<Problem>) {
    let spec = &request.spec;
    if let Some(version) = &spec.version {
        if spec.image.is_some() {
            problems.push(
                Field::at("version").error("`version` and `image` both choose the node image", "keep one of them"),
            );
        } else if let Err(fix) = images::stock(version) {
            problems.push(Field::at("version").error(format!("rkind knows no image for Kubernetes `{version}`"), fix));
        }
    }
    check_image(spec.image.as_deref(), &Field::at("image"), problems);
}

fn check_image(image: Option<&str>, field: &Field, problems: &mut Vec<Problem>) {
    if let Some(image) = image.filter(|image| !images::is_reference(image)) {
        problems.push(field.error(
            format!("`{image}` is not an image reference"),
            "write it like `kindest/node:v1.34.3`, with the name in lower case",
        ));
    }
}

/// These become comma-joined flags, where a comma or an equals sign would change the meaning.
fn check_flags(request: &Request, problems: &mut Vec<Problem>) {
    for gate in request
        .spec
        .feature_gates
        .keys()
        .filter(|gate| gate.is_empty() || !gate.chars().all(|c| c.is_ascii_alphanumeric()))
    {
        problems.push(
            Field::at("featureGates")
                .key(gate)
                .error("this is not the name of a gate", "write one name a line, as `Name: true`"),
        );
    }
    for (api, value) in &request.spec.runtime_config {
        if api.is_empty()
            || api.contains([',', '=', ' ', '\n'])
            || !["true", "false", ""].contains(&value.to_lowercase().as_str())
        {
            problems.push(
                Field::at("runtimeConfig")
                    .key(api)
                    .error("the API server would refuse this", "write one API a line, as `group/version: true`"),
            );
        }
    }
}

fn check_names(request: &Request, problems: &mut Vec<Problem>) {
    let (cluster, field) = (&request.name, Field::at(names::NAME_FIELD));
    let nodes = names::nodes(cluster, &request.spec);
    if !names::is_dns_subdomain(&format!("{cluster}-a")) {
        problems.push(field.error(
            format!("`{cluster}` cannot be a cluster's name"),
            "use lower-case letters, digits, `-` and `.`, starting with a letter or digit",
        ));
    }
    let balancer = (request.spec.count(Role::ControlPlane) > 1).then(|| names::balancer(cluster));
    let longest = nodes
        .iter()
        .map(|node| node.name.clone())
        .chain(balancer)
        .chain([names::api_alias(cluster)])
        .max_by_key(String::len);
    if let Some(longest) = longest.filter(|name| name.len() > MAX_HOSTNAME) {
        let room = (MAX_HOSTNAME + cluster.len()).saturating_sub(longest.len());
        let message =
            format!("the host name `{longest}` has {} characters, and the limit is {MAX_HOSTNAME}", longest.len());
        problems.push(field.error(message, format!("shorten the cluster's name to at most {room} characters")));
    }
    let mut owners = HashMap::from([
        (names::balancer(cluster), None),
        (names::api_alias(cluster), None),
        (names::registry(cluster), None),
    ]);
    for node in nodes {
        let holder = match owners.insert(node.name.clone(), Some(node.entry)) {
            None => continue,
            Some(None) => "one of the cluster's other containers".to_owned(),
            Some(Some(entry)) => Field::node(entry).to_string(),
        };
        problems.push(
            Field::node(node.entry)
                .key("name")
                .error(format!("`{}` is also the name of {holder}", node.name), "choose another name"),
        );
    }
}

fn check_entry(entry: &NodeEntry, field: &Field, problems: &mut Vec<Problem>) {
    const LABEL_RULE: &str =
        "use up to 63 letters, digits, `-`, `_` and `.`, starting and ending with a letter or digit";
    patch::parse(field, &entry.kubeadm_config_patches, &entry.kubeadm_json_patches, problems);
    check_image(entry.image.as_deref(), &field.key("image"), problems);
    if let Some(name) = entry.name.as_ref().filter(|name| !names::is_dns_label(name)) {
        problems.push(
            field
                .key("name")
                .error(format!("`{name}` cannot be part of a host name"), "use lower-case letters, digits and `-`"),
        );
    }
    let labels = entry.labels.iter().map(|(key, value)| (field.key("labels").key(key), key, value));
    let taints = entry
        .taints
        .iter()
        .enumerate()
        .map(|(index, taint)| (field.key("taints").index(index).key("key"), &taint.key, &taint.value));
    for (place, key, value) in labels.chain(taints) {
        if !names::is_label_key(key) {
            problems.push(
                place
                    .error(format!("`{key}` is not a valid key"), format!("{LABEL_RULE}, after an optional `domain/`")),
            );
        } else if !names::is_label_value(value) {
            problems.push(place.error(format!("`{value}` is not a valid value"), LABEL_RULE));
        }
    }
    let mut taints = HashSet::new();
    for (index, taint) in
        entry.taints.iter().enumerate().filter(|(_, taint)| !taints.insert((&taint.key, taint.effect)))
    {
        problems.push(
            field
                .key("taints")
                .index(index)
                .error(format!("`{}:{}` appears twice", taint.key, taint.effect), "remove one"),
        );
    }
    if entry.resources.cpu.as_ref().is_some_and(|cpu| quantity::millis(cpu) < Some(100)) {
        problems.push(
            field
                .key("resources")
                .key("cpu")
                .error("a node cannot run on this", "write at least `100m`, as in `500m` or `2`"),
        );
    }
    if entry.resources.memory.as_ref().is_some_and(|memory| quantity::bytes(memory) < Some(MIN_MEMORY)) {
        problems.push(
            field
                .key("resources")
                .key("memory")
                .error("a node cannot run in this", "write at least `256Mi`, as in `512Mi` or `4Gi`"),
        );
    }
    check_mounts(entry, field, problems);
}

fn check_mounts(entry: &NodeEntry, parent: &Field, problems: &mut Vec<Problem>) {
    let mut targets = HashSet::new();
    for (index, mount) in entry.extra_mounts.iter().enumerate() {
        let field = parent.key("extraMounts").index(index);
        let (target, place) = (Path::new(&mount.container_path), field.key("containerPath"));
        if !mount.container_path.starts_with('/') {
            problems.push(place.error("this path is not absolute", "start it with `/`"));
        } else if ["/", DATA_PATH, IDENTITY_PATH].iter().any(|own| target == Path::new(own)) {
            problems.push(
                place.error(
                    format!("this would hide the node's own `{}`", mount.container_path),
                    "mount a path below it",
                ),
            );
        } else if !targets.insert(target) {
            problems.push(place.error("another mount has the same path", "remove one"));
        }
        for (key, path) in [("hostPath", &mount.host_path), ("containerPath", &mount.container_path)] {
            if path.contains([':', '\0']) {
                problems.push(
                    field
                        .key(key)
                        .error("the engine cannot mount a path with a colon", "rename it, or mount a link to it"),
                );
            }
        }
    }
}

fn check_networking(request: &Request, problems: &mut Vec<Problem>) {
    let (networking, field) = (&request.spec.networking, Field::at("networking"));
    check_address(networking.api_server_address.as_deref(), &field.key("apiServerAddress"), problems);
    for (index, domain) in networking.dns_search.iter().flatten().enumerate() {
        if !names::is_dns_subdomain(&domain.trim_end_matches('.').to_lowercase().replace('_', "-")) {
            problems.push(
                field
                    .key("dnsSearch")
                    .index(index)
                    .error(format!("`{domain}` is not a domain"), "write one domain an item"),
            );
        }
    }
    let subnets = [
        ("podSubnet", Some(networking.pods())),
        ("serviceSubnet", Some(networking.services())),
        ("nodeSubnet", networking.node_subnet.as_deref()),
    ];
    let mut earlier: Vec<(&str, IpNet)> = Vec::new();
    for (key, list) in subnets.into_iter().filter_map(|(key, list)| Some((key, list?))) {
        let (place, ranges) = (field.key(key), addressing::ranges(list));
        let v6 = ranges.iter().filter(|range| range.addr().is_ipv6()).count();
        let (fits, wanted) = match (key, networking.ip_family, ranges.len() - v6, v6) {
            ("nodeSubnet", _, v4, v6) => (v4 == 1 && v6 <= 1, "one IPv4 range, and at most one IPv6 range"),
            (_, IpFamily::Ipv4, v4, v6) => (v4 == 1 && v6 == 0, "one IPv4 range, or change `ipFamily`"),
            (_, IpFamily::Ipv6, v4, v6) => (v4 == 0 && v6 == 1, "one IPv6 range, or change `ipFamily`"),
            (_, IpFamily::Dual, v4, v6) => (v4 <= 1 && v6 <= 1, "at most one range of each family"),
        };
        if ranges.len() != list.split(',').count() {
            problems.push(place.error(
                format!("`{list}` is not a list of ranges"),
                "write it like `10.10.0.0/16`, or two joined by a comma with no space",
            ));
        } else if !fits {
            problems.push(place.error(
                format!("`{list}` does not suit the family `{}`", networking.ip_family),
                format!("give {wanted}"),
            ));
        }
        for range in ranges {
            problems.extend(
                size_problem(key, range, request)
                    .map(|fix| place.error(format!("`{range}` has an unusable size"), fix)),
            );
            if let Some((other, theirs)) =
                earlier.iter().find(|(other, theirs)| *other != key && addressing::overlap(theirs, &range))
            {
                problems.push(
                    place
                        .error(format!("`{range}` overlaps `{theirs}`, the `{other}`"), "choose ranges that are apart"),
                );
            }
            earlier.push((key, range));
        }
    }
}

fn size_problem(key: &str, range: IpNet, request: &Request) -> Option<String> {
    let nodes = request.spec.count(Role::ControlPlane) + request.spec.count(Role::Worker);
    let bits_for = |count: usize| count.next_power_of_two().ilog2() as u8;
    // The controller manager gives each node a /24 or a /64, unless a patch says otherwise.
    let patches = request
        .spec
        .entries()
        .iter()
        .flat_map(|entry| &entry.kubeadm_config_patches)
        .chain(&request.spec.kubeadm_config_patches);
    let resized =
        patches.into_iter().any(|patch| patch.contains("node-cidr-mask-size") || patch.contains("allocate-node-cidrs"));
    let (shortest, longest) = match (key, range) {
        ("podSubnet", _) if resized => return None,
        ("podSubnet", IpNet::V4(_)) => (8, 24u8.saturating_sub(bits_for(nodes))),
        ("podSubnet", IpNet::V6(_)) => (48, 64u8.saturating_sub(bits_for(nodes))),
        ("serviceSubnet", _) => (if range.addr().is_ipv4() { 12 } else { 108 }, range.max_prefix_len() - 4),
        (_, IpNet::V4(_)) => (8, 31u8.saturating_sub(bits_for(nodes + 3))),
        (_, IpNet::V6(_)) => (32, 104),
    };
    (!(shortest..=longest).contains(&range.prefix_len()))
        .then(|| format!("use a prefix from /{shortest} to /{longest}"))
}

fn check_address(address: Option<&str>, field: &Field, problems: &mut Vec<Problem>) {
    if let Some(address) = address.filter(|address| address.parse::<IpAddr>().is_err()) {
        problems.push(
            field.error(format!("`{address}` is not an IP address"), "write one of the host's, such as `127.0.0.1`"),
        );
    }
}

/// A fixed host port that a request publishes.
#[derive(Clone, Debug, PartialEq)]
pub struct HostPort {
    pub address: IpAddr,
    pub port: u16,
    pub protocol: Protocol,
    pub holder: String,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        let (a, b) = (self.address, other.address);
        (self.port, self.protocol) == (other.port, other.protocol)
            && a.is_ipv4() == b.is_ipv4()
            && (a == b || a.is_unspecified() || b.is_unspecified())
    }
}

pub fn host_ports(request: &Request) -> Vec<(Field, HostPort)> {
    let networking = &request.spec.networking;
    let claim = |field: Field, address: &str, port: i32, protocol, holder: String| {
        let port = u16::try_from(port).ok().filter(|port| *port > 0)?;
        Some((field, HostPort { address: address.parse().ok()?, port, protocol, holder }))
    };
    let mut ports = Vec::from_iter(claim(
        Field::at("networking.apiServerPort"),
        networking.api_address(),
        networking.api_server_port,
        Protocol::Tcp,
        "the API".into(),
    ));
    let registry = request.spec.registry.iter();
    ports.extend(registry.filter_map(|local| {
        claim(Field::at("registry.port"), "127.0.0.1", local.port, Protocol::Tcp, "the registry".into())
    }));
    for node in names::nodes(&request.name, &request.spec) {
        for (index, mapping) in request.spec.entries()[node.entry].extra_port_mappings.iter().enumerate() {
            let field = Field::node(node.entry).key("extraPortMappings").index(index).key("hostPort");
            let address = mapping.listen_address.as_deref().unwrap_or(networking.ip_family.wildcard());
            ports.extend(claim(field, address, mapping.host_port, mapping.protocol, format!("`{}`", node.name)));
        }
    }
    ports
}

fn check_host_ports(request: &Request, problems: &mut Vec<Problem>) {
    for (index, entry) in request.spec.entries().iter().enumerate() {
        for (position, mapping) in entry.extra_port_mappings.iter().enumerate() {
            let field = Field::node(index).key("extraPortMappings").index(position).key("listenAddress");
            check_address(mapping.listen_address.as_deref(), &field, problems);
        }
    }
    let mut claimed: HashMap<u16, Vec<HostPort>> = HashMap::new();
    let mut reported = HashSet::new();
    for (field, port) in host_ports(request) {
        let others = claimed.entry(port.port).or_default();
        match others.iter().find(|other| other.clashes_with(&port)) {
            Some(other) if reported.insert(field.to_string()) => {
                let message = format!(
                    "{} and {} both claim host port {}/{}",
                    other.holder, port.holder, port.port, port.protocol
                );
                problems.push(field.error(
                    message,
                    "give each its own port or `listenAddress`, or leave `hostPort` out to have one picked",
                ));
            }
            Some(_) => {}
            None => others.push(port),
        }
    }
}
