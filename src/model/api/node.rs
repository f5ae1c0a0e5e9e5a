use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{TargetedJsonPatch, is_default};

/// One node, or several alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeEntry {
    /// What the node runs. The default is `control-plane`.
    #[serde(default)]
    pub role: Role,
    /// Names the nodes `<cluster>-<name>`, `<cluster>-<name>2` and so on. The default is the role.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// How many such nodes there are. The default is 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 250))]
    pub replicas: Option<i32>,
    /// The node image, in place of the cluster's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// Labels for the Node object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// Taints for the Node object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    /// Limits on the container, which are also the node's allocatable resources.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// Paths of the engine's host to mount in the node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_mounts: Vec<Mount>,
    /// Ports of the node to publish on the engine's host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_port_mappings: Vec<PortMapping>,
    /// Merge patches for this node's kubeadm documents, applied after the cluster's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubeadm_config_patches: Vec<String>,
    /// JSON patches for this node's kubeadm documents, applied last.
    #[serde(default, skip_serializing_if = "is_default", rename = "kubeadmConfigPatchesJSON6902")]
    pub kubeadm_json_patches: Vec<TargetedJsonPatch>,
}

impl NodeEntry {
    pub fn count(&self) -> usize {
        self.replicas.map_or(1, |replicas| usize::try_from(replicas).unwrap_or(0))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    #[default]
    ControlPlane,
    Worker,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    /// The taint's key.
    pub key: String,
    /// The taint's value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    /// What happens to pods that do not tolerate the taint.
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// CPUs, such as `2` or `500m`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu: Option<Quantity>,
    /// Memory, such as `4Gi`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    /// The path on the engine's host. A relative one starts at the manifest's folder.
    pub host_path: String,
    /// The absolute path in the node.
    pub container_path: String,
    /// Mount it read-only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// Relabel the path for SELinux.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selinux_relabel: bool,
    /// Which side sees mounts that the other makes below the path. The default is `None`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub propagation: Propagation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Propagation {
    #[default]
    None,
    HostToContainer,
    Bidirectional,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortMapping {
    /// The port in the node.
    #[schemars(range(min = 1, max = 65535))]
    pub container_port: i32,
    /// The port on the host. With 0, the default, rkind picks one; with -1 the engine does.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = -1, max = 65535))]
    pub host_port: i32,
    /// The host address to listen on. The default is `0.0.0.0`, or `::` for `ipv6`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub listen_address: Option<String>,
    /// The default is `TCP`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}
