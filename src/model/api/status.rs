use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CgroupDriver, Role, is_default};

/// What was last observed. It is never read as input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// What the cluster is called on its engine, where that differs from the resource's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_name: Option<String>,
    /// The engine that the operator has reached for this resource.
    #[serde(default, skip_serializing_if = "is_default")]
    pub engine: Option<String>,
    /// The URL of the cluster's API.
    #[serde(default, skip_serializing_if = "is_default")]
    pub endpoint: Option<String>,
    /// Settings that follow from the spec, the node image and the host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub derived: Option<Derived>,
    /// The nodes that exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes: Vec<NodeStatus>,
    /// `Ready`, and while it is false, `Reconciling` or `Stalled`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Derived {
    /// The version in the first control plane's image.
    pub kubernetes_version: String,
    /// The `apiVersion` that kubeadm patches must name, if they name one.
    pub kubeadm_api_version: String,
    /// The driver of both the kubelet and containerd.
    pub cgroup_driver: CgroupDriver,
    /// Whether the engine runs without root.
    pub rootless: bool,
    /// The spec's feature gates, and those that the host requires.
    #[serde(default, skip_serializing_if = "is_default")]
    pub feature_gates: BTreeMap<String, bool>,
    /// Every derived value, with its reason.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reasons: Vec<Reason>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reason {
    /// What was set.
    pub setting: String,
    /// What it was set to.
    pub value: String,
    /// Why.
    pub because: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    /// The name of the container and of the Node object.
    pub name: String,
    /// What the node runs.
    pub role: Role,
    /// Whether the kubelet has reported Ready since the container last started.
    pub ready: bool,
    /// The container's state: `running`, `paused`, `stopped`, `created` or `missing`.
    pub state: String,
    /// The node's Kubernetes version.
    pub version: String,
    /// The node's fixed address.
    pub address: String,
}
