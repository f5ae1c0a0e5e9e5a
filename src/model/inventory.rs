//! What exists of a cluster, as one observation saw it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};

use super::addressing::{Addresses, Network};
use super::api::Role;
use super::images::NodeImage;
use super::kubeadm::phases::EtcdPeers;
use super::manifest::Request;
use super::plan::Blocked;
use super::setup::{Foundation, NodeSetup};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// Containers have the cluster's name, and kind made them.
    pub foreign: bool,
    /// Set while the cluster holds nothing of value: until its first start is done, and while it is
    /// being deleted. It names the run that is making it.
    pub scratch: Option<String>,
    pub identity: Option<Identity>,
    /// Which set of volumes counts. Each restore of a snapshot makes the next.
    pub generation: u32,
    /// A restore that was cut short left objects of another generation.
    pub has_leftovers: bool,
    /// A run holds a lock for it, or was killed while it did.
    pub is_locked: bool,
    pub has_record_volume: bool,
    pub record: Option<Record>,
    pub nodes: BTreeMap<String, Node>,
    pub balancer: Option<Balancer>,
    pub sidecars: BTreeMap<String, Container>,
    /// The nodes that lack one of the spec's `images`.
    pub lacking_images: std::collections::BTreeSet<String>,
    /// Absent while the API does not answer.
    pub workload: Option<Workload>,
    /// Observed only where the number of control planes is, or is to be, above one.
    pub etcd: Option<Vec<Member>>,
}

/// Fixed when the cluster is made. Every volume of the cluster has a copy in a label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub foundation: Foundation,
    pub network: Network,
    pub balancer: Addresses,
    pub api_port: u16,
    /// The resource that it was made for, as `namespace/name`. Without one it is the CLI's.
    pub owner: Option<String>,
    /// The run that made it.
    pub founded_by: String,
    /// The set that it was made in, which counts until it has a record.
    pub set: Option<String>,
}

/// What was last applied to the cluster as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Without secrets.
    pub request: Request,
    /// A digest of the configuration that kubeadm keeps in the cluster.
    pub kubeadm: String,
    /// A digest of kube-proxy's.
    pub kube_proxy: String,
    /// The image whose add-ons the cluster has.
    pub image: Option<NodeImage>,
}

/// Fixed when a node is made, and held in a label of its volumes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Birth {
    pub name: String,
    pub role: Role,
    pub addresses: Addresses,
    /// An observation puts the image that the node was last given here.
    pub image: NodeImage,
    /// The ID of the image whose shared cache its `/var` links to.
    pub cache: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub birth: Birth,
    pub has_data: bool,
    pub has_identity: bool,
    pub container: Option<Container>,
    /// Read through the container, so unknown without one.
    pub marks: Option<Marks>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub id: String,
    pub state: State,
    /// The digest of what it was made from.
    pub shape: String,
    pub holds_endpoint: bool,
    /// In seconds since the epoch, by the engine's clock.
    pub started: i64,
    /// Where port 6443 is published.
    pub api: Option<SocketAddr>,
}

super::api::display_as_written!(State);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It has never run.
    #[default]
    Created,
    Running,
    Paused,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// Absent until the node has been part of the cluster.
    pub applied: Option<Applied>,
    /// A change began and did not end.
    pub pending: bool,
    pub certificates_expiring: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub setup: NodeSetup,
    pub etcd: Option<EtcdPeers>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Balancer {
    pub container: Container,
    pub config: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub nodes: BTreeMap<String, core::Node>,
    pub volumes: Vec<BoundVolume>,
    /// The default service account exists, without which a pod is refused.
    pub accepts_pods: bool,
    /// Absent when the cluster is meant to have no DNS.
    pub dns_address: Option<IpAddr>,
    pub dns_answers: bool,
    pub deployed: super::objects::Deployed,
}

/// A bound persistent volume that is a folder on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct BoundVolume {
    pub claim: String,
    /// Without one, it may be on any node.
    pub node: Option<String>,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub id: String,
    pub name: String,
    pub address: IpAddr,
    pub learner: bool,
    pub healthy: bool,
}

impl Node {
    pub fn applied(&self) -> Option<&Applied> {
        self.marks.as_ref()?.applied.as_ref()
    }

    /// With its marks out of reach, a node with both volumes is taken to have been part of the cluster.
    pub fn is_provisioned(&self) -> bool {
        self.has_data && self.marks.as_ref().map_or(self.has_identity, |marks| marks.applied.is_some())
    }

    pub fn is(&self, state: State) -> bool {
        self.container.as_ref().is_some_and(|container| container.state == state)
    }
}

impl Inventory {
    pub fn is_empty(&self) -> bool {
        self.identity.is_none() && self.scratch.is_none() && !self.foreign && self.balancer.is_none()
    }

    /// Why the cluster is not `owner`'s to change.
    pub fn refusal_of(&self, cluster: &str, owner: Option<&str>) -> Option<Blocked> {
        if self.foreign {
            return Some(Blocked::Foreign(cluster.to_owned()));
        }
        let actual = &self.identity.as_ref()?.owner;
        (actual.as_deref() != owner).then(|| Blocked::Owned { cluster: cluster.to_owned(), owner: actual.clone() })
    }

    /// A patch can put etcd's data in memory.
    pub fn lost_by_stopping(&self) -> Option<Blocked> {
        let mut up = self.control_planes().filter(|(_, node)| node.is(State::Running) || node.is(State::Paused));
        up.find_map(|(name, node)| {
            let path = node.applied()?.setup.volatile_etcd()?.to_owned();
            Some(Blocked::OutsideVolumes { action: "stopping", node: name.clone(), what: "etcd's data".into(), path })
        })
    }

    /// The node runs and has a Node object.
    pub fn is_up(&self, name: &str) -> bool {
        let has_object = self.workload.as_ref().is_some_and(|workload| workload.nodes.contains_key(name));
        has_object && self.nodes.get(name).is_some_and(|node| node.is(State::Running) && node.is_provisioned())
    }

    /// The Ready condition of a running node, if it dates from this boot.
    pub fn ready_condition(&self, name: &str) -> Option<&core::NodeCondition> {
        let container =
            self.nodes.get(name)?.container.as_ref().filter(|container| container.state == State::Running)?;
        ready_condition(self.workload.as_ref()?.nodes.get(name)?, container.started)
    }

    /// Its kubelet is in touch with the API.
    pub fn reports(&self, name: &str) -> bool {
        self.ready_condition(name).is_some_and(|ready| ready.status != "Unknown")
    }

    pub fn is_ready(&self, name: &str) -> bool {
        self.ready_condition(name).is_some_and(|ready| ready.status == "True")
    }

    /// The control planes that have their data.
    pub fn control_planes(&self) -> impl Iterator<Item = (&String, &Node)> {
        self.nodes.iter().filter(|(_, node)| node.birth.role == Role::ControlPlane && node.has_data)
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.nodes
            .values()
            .filter_map(|node| node.container.as_ref())
            .chain(self.balancer.iter().map(|balancer| &balancer.container))
    }

    /// The container that publishes the API, and its fixed addresses.
    pub fn endpoint_holder(&self) -> Option<(&Container, Addresses)> {
        let of_node = self.nodes.values().find_map(|node| {
            Some((node.container.as_ref().filter(|container| container.holds_endpoint)?, node.birth.addresses))
        });
        of_node.or_else(|| Some((&self.balancer.as_ref()?.container, self.identity.as_ref()?.balancer)))
    }

    /// The control plane that a member of etcd runs on.
    pub fn node_of(&self, member: &Member) -> Option<&String> {
        self.control_planes().find(|(_, node)| node.birth.addresses.contains(member.address)).map(|(name, _)| name)
    }
}

/// The Ready condition, unless it dates from before the container's start at `started`.
pub fn ready_condition(node: &core::Node, started: i64) -> Option<&core::NodeCondition> {
    let ready = node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")?;
    (ready.last_heartbeat_time.as_ref()?.0.as_second() >= started).then_some(ready)
}
