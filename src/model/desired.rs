//! What a request comes to, node by node, on a given host with given images.

use std::collections::BTreeMap;

use super::api::{CgroupDriver, Derived, KubeProxyMode, Role};
use super::host::Host;
use super::images::{self, ImageFacts, NodeImage};
use super::inventory::{Container, Inventory};
use super::kubeadm::patch::{self, Patch};
use super::kubeadm::{CLUSTER, Documents, INIT, JOIN, KUBE_PROXY, KUBELET, argument, phases, render, retired};
use super::manifest::{Dialect, Request};
use super::names::{self, NodeName};
use super::problem::{Field, Problem, Severity, one_of};
use super::registration::Registration;
use super::registries::{self, Sidecar};
use super::setup::{Endpoint, Foundation, NodeSetup, Shape};
use super::version::Version;
use super::{containerd, derive, objects, quantity};

/// The node images that the engine has, by reference.
pub type Images = BTreeMap<String, ImageFacts>;

#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    pub request: Request,
    /// The first control plane comes first.
    pub nodes: Vec<DesiredNode>,
    pub foundation: Foundation,
    pub endpoint: Endpoint,
    pub derived: Derived,
    pub sidecars: Vec<Sidecar>,
    /// To keep applied. Absent for a recorded request, which leaves them as they are.
    pub objects: Option<Vec<serde_json::Value>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DesiredNode {
    pub name: String,
    pub entry: usize,
    pub role: Role,
    pub image: NodeImage,
    /// Without the API endpoint, which the planner places.
    pub setup: NodeSetup,
    pub registration: Registration,
}

impl DesiredNode {
    /// A recorded spec lacks its secrets, so what a node was made with stands in for them.
    fn keep_secrets(&mut self, inventory: &Inventory) {
        if let Some(own) = inventory.nodes.get(&self.name).and_then(|node| node.applied()) {
            self.setup.kubeadm = own.setup.kubeadm.clone();
        }
        let mut alike = inventory.nodes.values().filter(|node| node.birth.image.id == self.image.id);
        if let Some(applied) = alike.find_map(|node| node.applied()) {
            self.setup.container.containerd = applied.setup.container.containerd.clone();
            self.setup.container.proxy = applied.setup.container.proxy.clone();
        }
    }
}

fn nodes_in_order(request: &Request) -> Vec<NodeName> {
    let mut nodes = names::nodes(&request.name, &request.spec);
    nodes.sort_by_key(|node| node.role);
    nodes
}

/// The image of each node, in the order of [`Desired::nodes`].
pub fn image_references(request: &Request, inventory: &Inventory) -> Vec<String> {
    let of_cluster = inventory.control_planes().next().map(|(_, node)| &node.birth.image);
    let settled = inventory.record.as_ref().and_then(|record| record.image.as_ref()).or(of_cluster);
    let reference = |node: &NodeName| {
        let current = inventory.nodes.get(&node.name).map(|node| &node.birth.image).or(of_cluster);
        images::reference(
            &request.spec,
            &request.spec.entries()[node.entry],
            current,
            settled.map(|image| &image.version),
        )
    };
    nodes_in_order(request).iter().map(reference).collect()
}

impl Desired {
    /// `request` must have passed validation. An image that the engine lacks is taken at its tag's
    /// word, or else as `assumed`, which serves for a preview.
    pub fn new(
        request: &Request,
        host: &Host,
        images: &Images,
        inventory: &Inventory,
        assumed: Option<&Version>,
    ) -> (Self, Vec<Problem>) {
        let mut builder = Builder::new(request, host);
        let mut nodes: Vec<DesiredNode> = Vec::new();
        let mut derived = Derived::default();
        for (name, reference) in nodes_in_order(request).iter().zip(image_references(request, inventory)) {
            let facts = images.get(&reference);
            let version =
                facts.map(|facts| &facts.version).or(assumed).cloned().or_else(|| images::version_in_tag(&reference));
            let id = facts.map(|facts| facts.id.clone()).unwrap_or_default();
            let image = NodeImage { id, version: version.unwrap_or_else(images::default_version), reference };
            let (node, settings) = builder.node(name, image, facts, nodes.is_empty());
            match nodes.first() {
                None => derived = settings.status(&node.image.version),
                Some(first) => {
                    // On the way through several minors, a node that stays behind must suit the last of them too.
                    let is_pinned = |entry: usize| request.spec.entries()[entry].image.is_some();
                    let last =
                        request.spec.version.as_ref().and_then(|version| version.parse::<Version>().ok()).filter(
                            |last| {
                                is_pinned(node.entry)
                                    && !is_pinned(first.entry)
                                    && last.minor() > first.image.version.minor()
                            },
                        );
                    builder.check_skew(name, &node.image.version, last.as_ref().unwrap_or(&first.image.version));
                }
            }
            nodes.push(node);
        }
        let mut problems = builder.finish();
        if request.lacks_secrets() {
            problems.retain(|problem| !problem.field.to_string().starts_with("containerd"));
            nodes.iter_mut().for_each(|node| node.keep_secrets(inventory));
        }
        let networking = &request.spec.networking;
        let documents = &nodes[0].setup.kubeadm;
        let patched = |pointer, default: &str| documents.text(CLUSTER, pointer).unwrap_or(default).to_owned();
        let foundation = Foundation {
            ip_family: networking.ip_family,
            pod_subnet: patched("/networking/podSubnet", networking.pods()),
            service_subnet: patched("/networking/serviceSubnet", networking.services()),
            node_subnet: networking.node_subnet.clone(),
            dns_domain: patched("/networking/dnsDomain", "cluster.local"),
            default_cni: !networking.disable_default_cni,
            kube_proxy_mode: if phases::skips(documents, "addon/kube-proxy") {
                KubeProxyMode::None
            } else {
                networking.kube_proxy_mode
            },
            etcd_directory: if phases::has_external_etcd(documents) {
                String::new()
            } else {
                phases::etcd_directory(documents).to_owned()
            },
        };
        let port = u16::try_from(networking.api_server_port).ok().filter(|port| *port > 0);
        let endpoint = Endpoint { address: networking.api_address().to_owned(), port };
        let objects = request
            .supplies
            .as_ref()
            .map(|supplies| supplies.objects.iter().cloned().chain(registries::announcement(request)).collect());
        (
            Self {
                request: request.clone(),
                nodes,
                foundation,
                endpoint,
                derived,
                sidecars: registries::sidecars(request),
                objects,
            },
            problems,
        )
    }

    pub fn name(&self) -> &str {
        &self.request.name
    }

    pub fn node(&self, name: &str) -> Option<&DesiredNode> {
        self.nodes.iter().find(|node| node.name == name)
    }

    pub fn first(&self) -> &DesiredNode {
        &self.nodes[0]
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &DesiredNode> {
        self.nodes.iter().filter(|node| node.role == Role::ControlPlane)
    }

    /// Whether the container is as the sidecar should be, as far as the request can tell.
    pub fn accepts(&self, sidecar: &Sidecar, container: &Container) -> bool {
        self.request.lacks_secrets() || container.shape == names::digest(sidecar)
    }

    pub fn allocates_pod_ranges(&self) -> bool {
        argument(&self.first().setup.kubeadm.of(CLUSTER)["controllerManager"]["extraArgs"], "allocate-node-cidrs")
            != Some("false")
    }

    /// The part that the user must supply before nodes can be Ready or DNS can answer.
    pub fn awaited_from_user(&self) -> Option<UserPart> {
        let has_cloud_provider = |node: &DesiredNode| {
            let own = phases::own_document(&node.setup.kubeadm, node.setup.first);
            argument(&own["nodeRegistration"]["kubeletExtraArgs"], "cloud-provider") == Some("external")
        };
        if !self.foundation.default_cni && !self.objects.as_deref().is_some_and(objects::include_a_cni) {
            Some(UserPart::Cni)
        } else if self.nodes.iter().any(has_cloud_provider) {
            Some(UserPart::CloudProvider)
        } else {
            (!self.foundation.has_kube_proxy()).then_some(UserPart::ServiceProxy)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserPart {
    Cni,
    ServiceProxy,
    CloudProvider,
}

struct Builder<'a> {
    request: &'a Request,
    host: &'a Host,
    problems: Vec<Problem>,
    /// The cluster's patches, then each entry's.
    patches: Vec<Vec<Usage>>,
    first_entry: usize,
    offered: Vec<String>,
}

struct Usage {
    patch: Patch,
    reached_a_node: bool,
    matched: bool,
}

impl<'a> Builder<'a> {
    fn new(request: &'a Request, host: &'a Host) -> Self {
        let (spec, mut problems) = (&request.spec, Vec::new());
        let of_entries = spec
            .entries()
            .iter()
            .enumerate()
            .map(|(index, entry)| (Field::node(index), &entry.kubeadm_config_patches, &entry.kubeadm_json_patches));
        let patches = [(Field::default(), &spec.kubeadm_config_patches, &spec.kubeadm_json_patches)]
            .into_iter()
            .chain(of_entries);
        let unused = |patch| Usage { patch, reached_a_node: false, matched: false };
        let patches = patches
            .map(|(parent, merges, json)| {
                patch::parse(&parent, merges, json, &mut problems).into_iter().map(unused).collect()
            })
            .collect();
        Self { request, host, problems, patches, first_entry: 0, offered: Vec::new() }
    }

    fn node(
        &mut self,
        name: &NodeName,
        image: NodeImage,
        facts: Option<&ImageFacts>,
        first: bool,
    ) -> (DesiredNode, derive::Settings) {
        let spec = &self.request.spec;
        let entry = &spec.entries()[name.entry];
        if first {
            self.first_entry = name.entry;
        }
        let settings = derive::settings(spec, name, &image.version, self.host, &mut self.problems);
        let mut kubeadm = render::documents(self.request, name, &image.version, &settings, self.host);
        self.patch(&mut kubeadm, name, first);
        for (flag, minor) in retired::remove(&mut kubeadm, &image.version) {
            let message =
                format!("the flag `{flag}` had no effect, and is gone from Kubernetes 1.{minor}; rkind leaves it out");
            let problem = self.patch_with(&[flag]).error(message, "remove it");
            self.problems.push(problem.with_severity(Severity::Warning));
        }
        let driver = self.cgroup_driver(&kubeadm, &settings);
        let containerd = facts
            .map(|facts| containerd::configure(&facts.containerd_config, self.request, driver, &mut self.problems));

        let container = Shape {
            role: name.role,
            image: image.id.clone(),
            proxy: spec.proxy.clone(),
            ports: entry.extra_port_mappings.clone(),
            mounts: entry.extra_mounts.clone(),
            cpu_millis: entry.resources.cpu.as_ref().and_then(quantity::millis),
            memory_bytes: entry.resources.memory.as_ref().and_then(quantity::bytes),
            dns_search: spec.networking.dns_search.clone(),
            containerd: containerd.unwrap_or_default(),
            endpoint: None,
        };
        self.check_limits(&container, name.entry);
        let registration = Registration::new(
            entry,
            phases::own_document(&kubeadm, first),
            &image.version,
            spec.count(Role::Worker) > 0,
        );
        let setup = NodeSetup { container, kubeadm, first, image: Some(image.clone()) };
        let node =
            DesiredNode { name: name.name.clone(), entry: name.entry, role: name.role, image, setup, registration };
        (node, derive::Settings { cgroup_driver: driver, ..settings })
    }

    /// As in kubeadm, the first control plane's patches of cluster-wide documents reach every node.
    fn patch(&mut self, documents: &mut Documents, node: &NodeName, first: bool) {
        let shared_with_first = node.entry == self.first_entry;
        let mut rounds: Vec<(usize, &[&str])> = vec![(0, &[CLUSTER, INIT, JOIN, KUBELET, KUBE_PROXY])];
        rounds.push(match (first, shared_with_first) {
            (true, _) => (self.first_entry + 1, &[CLUSTER, INIT, KUBELET, KUBE_PROXY]),
            (false, true) => (self.first_entry + 1, &[CLUSTER, JOIN, KUBELET, KUBE_PROXY]),
            (false, false) => (self.first_entry + 1, &[CLUSTER, KUBELET, KUBE_PROXY]),
        });
        if !shared_with_first {
            rounds.push((node.entry + 1, &[JOIN, KUBELET]));
        }
        for (scope, kinds) in rounds {
            for usage in &mut self.patches[scope] {
                usage.matched |= documents.0.iter().any(|document| usage.patch.matches(document));
                if kinds.contains(&usage.patch.kind.as_str()) {
                    usage.reached_a_node = true;
                    self.problems.extend(usage.patch.apply(documents).err());
                }
            }
        }
        for document in &documents.0 {
            let header = format!(
                "{} {}",
                document["apiVersion"].as_str().unwrap_or_default(),
                document["kind"].as_str().unwrap_or_default()
            );
            if !self.offered.contains(&header) {
                self.offered.push(header);
            }
        }
    }

    /// A kind config has no `cgroupDriver`, so there the kubelet's patch decides and containerd follows.
    fn cgroup_driver(&mut self, documents: &Documents, settings: &derive::Settings) -> CgroupDriver {
        let flags = [INIT, JOIN]
            .map(|kind| argument(&documents.of(kind)["nodeRegistration"]["kubeletExtraArgs"], "cgroup-driver"));
        let patched = match flags.into_iter().flatten().next().or(documents.text(KUBELET, "/cgroupDriver")) {
            Some("systemd") => CgroupDriver::Systemd,
            _ => CgroupDriver::Cgroupfs,
        };
        let patches_containerd =
            self.request.spec.containerd_config_patches.iter().any(|patch| patch.contains("SystemdCgroup"));
        if patched == settings.cgroup_driver || self.request.dialect == Dialect::KindConfig && patches_containerd {
            return patched;
        }
        let field = self.patch_with(&["cgroupDriver", "cgroup-driver"]);
        let message = format!(
            "the patch would part the kubelet from containerd, whose cgroup driver is `{}`",
            settings.cgroup_driver
        );
        self.problems
            .push(field.error(message, format!("remove it and set `cgroupDriver: {patched}`, which changes both")));
        settings.cgroup_driver
    }

    /// The last patch that has one of the words.
    fn patch_with(&self, words: &[&str]) -> Field {
        let culprit = self.patches.iter().flatten().rfind(|usage| words.iter().any(|word| usage.patch.mentions(word)));
        culprit.map_or(Field::at("kubeadmConfigPatches"), |usage| usage.patch.field.clone())
    }

    fn check_limits(&mut self, shape: &Shape, entry: usize) {
        let field = Field::node(entry).key("resources");
        if self.host.cpus > 0 && shape.cpu_millis > Some(self.host.cpus * 1000) {
            self.problems.push(
                field.key("cpu").error(format!("the engine has only {} CPUs", self.host.cpus), "lower the limit"),
            );
        }
        if self.host.memory > 0 && shape.memory_bytes > Some(self.host.memory) {
            self.problems.push(
                field.key("memory").error(
                    format!("the engine has only {}", quantity::show_bytes(self.host.memory)),
                    "lower the limit",
                ),
            );
        }
    }

    fn check_skew(&mut self, node: &NodeName, version: &Version, first: &Version) {
        let lag = match node.role {
            Role::ControlPlane => 1,
            Role::Worker if first.minor() < 28 => 2,
            Role::Worker => 3,
        };
        let oldest = first.minor().saturating_sub(lag);
        if !(oldest..=first.minor()).contains(&version.minor()) {
            let message = format!("a {} of {version} cannot run with a first control plane of {first}", node.role);
            let fix = format!("use an image from 1.{oldest} to 1.{}", first.minor());
            self.problems.push(derive::version_field(&self.request.spec, node).error(message, fix));
        }
    }

    fn finish(mut self) -> Vec<Problem> {
        let severity = self.request.dialect.for_no_effect();
        let entries = self.request.spec.entries();
        for (scope, usages) in
            self.patches.iter().enumerate().filter(|(scope, _)| *scope == 0 || entries[scope - 1].count() > 0)
        {
            for Usage { patch, reached_a_node, matched } in usages {
                // A kind config often has one patch per API version, on purpose.
                let sibling_matched =
                    || self.patches.iter().flatten().any(|other| other.matched && other.patch.kind == patch.kind);
                let is_excused = severity == Severity::Warning && !patch.api_version.is_empty() && sibling_matched();
                let problem = if !matched && !is_excused {
                    let target = format!("{} {}", patch.api_version, patch.kind);
                    let message = if patch.kind.is_empty() {
                        "the patch has no `kind`".into()
                    } else {
                        format!("the patch for `{}` matches no document", target.trim())
                    };
                    patch.field.error(
                        message,
                        format!("aim it at {}; without `apiVersion` it fits every version", one_of(&self.offered)),
                    )
                } else if *matched && !reached_a_node {
                    let fix = match patch.kind.as_str() {
                        INIT => "only the first control plane reads it; patch `JoinConfiguration` here",
                        JOIN => "the first control plane does not join; patch `InitConfiguration` here",
                        _ => "move it to the cluster's `kubeadmConfigPatches`",
                    };
                    patch.field.error(
                        format!("`{}` has no effect on {}", patch.kind, Field::node(scope.saturating_sub(1))),
                        fix,
                    )
                } else {
                    continue;
                };
                self.problems.push(problem.with_severity(severity));
            }
        }
        let mut seen = std::collections::HashSet::new();
        self.problems.retain(|problem| seen.insert(problem.to_string()));
        self.problems
    }
}
