use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterStatus, EngineSpec, LocalRegistry, Networking, NodeEntry, Proxy, Registry, Role, is_default};

/// A Kubernetes cluster whose nodes are containers.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "rkind.dev",
    version = "v1alpha1",
    kind = "Cluster",
    namespaced,
    status = "ClusterStatus",
    derive = "PartialEq",
    shortname = "rkc",
    doc = "A Kubernetes cluster whose nodes are containers.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.derived.kubernetesVersion"}"#,
    printcolumn = r#"{"name":"Endpoint","type":"string","jsonPath":".status.endpoint"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// The Kubernetes version, such as `1.34` or `1.34.3`. It picks a stock node image.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// The node image, in place of `version`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// The cgroup driver of the kubelet and containerd. The default is `systemd`, or `cgroupfs`
    /// below Kubernetes 1.24.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cgroup_driver: Option<CgroupDriver>,
    /// The nodes. The default is one control plane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes: Vec<NodeEntry>,
    /// Addresses, and the components that route them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub networking: Networking,
    /// Feature gates for every Kubernetes component.
    #[serde(default, skip_serializing_if = "is_default")]
    pub feature_gates: BTreeMap<String, bool>,
    /// The API server's `--runtime-config`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runtime_config: BTreeMap<String, String>,
    /// Merge patches (RFC 7386), in YAML, for the kubeadm documents of every node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubeadm_config_patches: Vec<String>,
    /// JSON patches (RFC 6902) for the kubeadm documents of every node.
    #[serde(default, skip_serializing_if = "is_default", rename = "kubeadmConfigPatchesJSON6902")]
    pub kubeadm_json_patches: Vec<TargetedJsonPatch>,
    /// Merge patches, in TOML, for containerd's configuration.
    #[serde(default, skip_serializing_if = "is_default")]
    pub containerd_config_patches: Vec<String>,
    /// JSON patches (RFC 6902), in JSON, for containerd's configuration.
    #[serde(default, skip_serializing_if = "is_default", rename = "containerdConfigPatchesJSON6902")]
    pub containerd_json_patches: Vec<String>,
    /// Run a registry that the host pushes to and pods pull from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registry: Option<LocalRegistry>,
    /// Mirrors, caches and logins of other registries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registries: Vec<Registry>,
    /// CAs to trust for pulls: PEM files; for the operator, `configmap/NAME` or `secret/NAME`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub certificate_authorities: Vec<String>,
    /// The nodes' proxy. The default is that of rkind's environment when a container is made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proxy: Option<Proxy>,
    /// Images of the engine to keep loaded on every node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<String>,
    /// Objects to keep applied: files and folders; for the operator, `configmap/NAME` or `secret/NAME`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manifests: Vec<String>,
    /// Stop the nodes, which frees their CPU and memory and keeps their data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopped: bool,
    /// Leave the cluster as it is: neither the operator nor `apply` changes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// For the operator: where the nodes run. The default is the operator's own engine. It cannot change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub engine: EngineSpec,
    /// For the operator: how long after its creation the resource is deleted, with its cluster, such as `8h` or `3d`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CgroupDriver {
    #[default]
    Systemd,
    Cgroupfs,
}

/// A JSON patch and the kubeadm document that it is for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetedJsonPatch {
    /// The document's API group, such as `kubeadm.k8s.io`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: String,
    /// The document's API version. Without `group` and `version`, any version matches.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: String,
    /// The document's kind, such as `ClusterConfiguration`.
    #[serde(default)]
    pub kind: String,
    /// The operations, in YAML or JSON.
    pub patch: String,
}

static SOLE_CONTROL_PLANE: std::sync::LazyLock<[NodeEntry; 1]> = std::sync::LazyLock::new(|| [NodeEntry::default()]);

impl ClusterSpec {
    /// The node entries, with the default filled in.
    pub fn entries(&self) -> &[NodeEntry] {
        if self.nodes.is_empty() { &*SOLE_CONTROL_PLANE } else { &self.nodes }
    }

    pub fn count(&self, role: Role) -> usize {
        let of_role = self.entries().iter().filter(|entry| entry.role == role);
        of_role.map(NodeEntry::count).sum()
    }

    pub fn host_ports_mut(&mut self) -> impl Iterator<Item = &mut i32> {
        let mappings = self.nodes.iter_mut().flat_map(|entry| &mut entry.extra_port_mappings);
        let registry = self.registry.iter_mut().map(|local| &mut local.port);
        mappings.map(|mapping| &mut mapping.host_port).chain(registry).chain([&mut self.networking.api_server_port])
    }

    /// Runs every node on `image`, as kind's `--image` does.
    pub fn override_image(&mut self, image: &str) {
        self.version = None;
        self.image = Some(image.to_owned());
        for entry in &mut self.nodes {
            entry.image = None;
        }
    }
}
