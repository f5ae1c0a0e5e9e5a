//! The objects that give a resource an engine in a pod of its own.

mod ranges;
mod waiting;

use kube::ResourceExt;
use serde_json::{Value, json};

pub use self::ranges::Ranges;
pub use self::waiting::{Waiting, obstacle};
use super::api::{Cluster, ClusterSpec, EnginePod, NodeEntry, Role, TargetedJsonPatch};
use super::kubeadm::CLUSTER;
use super::quantity;

pub const DEFAULT_IMAGE: &str = "docker.io/library/docker:28-dind";
pub const SELECTOR: &str = "app.kubernetes.io/name=rkind-engine";
/// On each object: the name of the resource that it is for.
pub const RESOURCE: &str = "rkind.dev/resource";
/// On the claim, since the ranges must last as long as the data.
pub const RANGES: &str = "rkind.dev/ranges";
/// On the pod: digests of the CA that it trusts, and of all that it was made from.
pub const KEYS: &str = "rkind.dev/keys";
pub const TEMPLATE: &str = "rkind.dev/template";
pub const ENGINE_PORT: u16 = 2376;
pub const API_PORT: u16 = 6443;
const START: &str = include_str!("start.sh");

/// What the operator's configuration says of every engine pod.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub image: String,
    /// More flags for `dockerd`.
    pub arguments: Vec<String>,
}

pub struct Layout<'a> {
    /// Of the StatefulSet, the Service, the claim and the Secret alike.
    pub name: String,
    resource: &'a Cluster,
    pod: &'a EnginePod,
}

impl<'a> Layout<'a> {
    /// `cluster` is what the resource's cluster is called on its engine.
    pub fn of(resource: &'a Cluster, cluster: &str) -> Option<Self> {
        Some(Self { name: format!("rkind-{cluster}"), resource, pod: resource.spec.engine.pod.as_ref()? })
    }

    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.resource.namespace().unwrap_or_default())
    }

    pub fn endpoint(&self) -> String {
        format!("tcp://{}:{ENGINE_PORT}", self.host())
    }

    pub fn pod_name(&self) -> String {
        format!("{}-0", self.name)
    }

    /// Publishes the API where the Service looks for it, under the Service's name.
    pub fn adapt(&self, spec: &mut ClusterSpec, ranges: &Ranges) {
        ranges.fill(&mut spec.networking);
        spec.networking.api_server_address = Some("0.0.0.0".into());
        spec.networking.api_server_port = API_PORT.into();
        let patch = json!([{"op": "add", "path": "/apiServer/certSANs/-", "value": self.host()}]).to_string();
        spec.kubeadm_json_patches.push(TargetedJsonPatch { kind: CLUSTER.into(), patch, ..Default::default() });
    }

    fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": "rkind-engine", "app.kubernetes.io/instance": self.name})
    }

    pub fn claim(&self, ranges: &Ranges) -> Value {
        let storage = self.pod.storage.as_ref().map_or("20Gi", |size| &size.0);
        json!({
            "metadata": {"name": self.name, "annotations": {RANGES: json!(ranges).to_string()}},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self.pod.storage_class_name,
                "resources": {"requests": {"storage": storage}},
            },
        })
    }

    /// The API, the engine, and each fixed host port of a node.
    pub fn service(&self) -> Value {
        let mappings = self.resource.spec.entries().iter().flat_map(|entry| &entry.extra_port_mappings);
        let mapped: std::collections::BTreeSet<_> = mappings
            .filter(|mapping| mapping.host_port > 0)
            .map(|mapping| (mapping.protocol.to_string(), mapping.host_port))
            .collect();
        let mut ports = vec![json!({"name": "api", "port": API_PORT}), json!({"name": "engine", "port": ENGINE_PORT})];
        ports.extend(mapped.iter().map(|(protocol, port)| {
            json!({"name": format!("{protocol}-{port}").to_lowercase(), "protocol": protocol, "port": port})
        }));
        json!({"metadata": {"name": self.name}, "spec": {"selector": self.labels(), "ports": ports}})
    }

    /// `keys` is a digest of the Secret's CA.
    pub fn stateful_set(&self, settings: &Settings, ranges: &Ranges, keys: &str) -> Value {
        let mut arguments = vec![
            "--host=unix:///var/run/docker.sock".to_owned(),
            format!("--host=tcp://0.0.0.0:{ENGINE_PORT}"),
            "--tlsverify".to_owned(),
            "--tlscacert=/keys/ca.crt".to_owned(),
            "--tlscert=/keys/server.crt".to_owned(),
            "--tlskey=/keys/server.key".to_owned(),
            format!("--default-address-pool=base={},size=20", ranges.engine),
            // The pod's own domains would shadow the names inside the cluster.
            "--dns-search=.".to_owned(),
        ];
        arguments.extend(settings.arguments.iter().cloned());
        let container = json!({
            "name": "engine",
            "image": settings.image,
            "command": ["sh", "-c", START.replace('$', "$$"), "engine"],
            "args": arguments,
            "securityContext": {"privileged": true},
            "resources": {"requests": requests(&self.resource.spec)},
            "startupProbe": {"exec": {"command": ["docker", "-H", "unix:///var/run/docker.sock", "version"]}, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 300},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                {"name": "data", "mountPath": "/var/lib/docker"},
                {"name": "keys", "mountPath": "/keys", "readOnly": true},
                {"name": "modules", "mountPath": "/lib/modules", "readOnly": true},
            ],
        });
        let served = ["ca.crt", "server.crt", "server.key"].map(|key| json!({"key": key, "path": key}));
        let pod = json!({
            "containers": [container],
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "volumes": [
                {"name": "data", "persistentVolumeClaim": {"claimName": self.name}},
                {"name": "keys", "secret": {"secretName": self.name, "items": served, "defaultMode": 0o400}},
                {"name": "modules", "hostPath": {"path": "/lib/modules"}},
            ],
            "nodeSelector": self.pod.node_selector,
            "tolerations": self.pod.tolerations,
            "affinity": self.pod.affinity,
            "topologySpreadConstraints": self.pod.topology_spread_constraints,
            "priorityClassName": self.pod.priority_class_name,
        });
        let annotations = json!({RESOURCE: self.resource.name_any(), KEYS: keys, TEMPLATE: super::names::digest(&pod)});
        json!({
            "metadata": {"name": self.name},
            "spec": {
                "replicas": 1,
                "serviceName": self.name,
                // A new pod restarts the cluster, so the operator chooses the moment.
                "updateStrategy": {"type": "OnDelete"},
                "selector": {"matchLabels": self.labels()},
                "template": {"metadata": {"labels": self.labels(), "annotations": annotations}, "spec": pod},
            },
        })
    }
}

/// The nodes' limits and the engine's own share. A node without limits counts as an idle one of its role.
fn requests(spec: &ClusterSpec) -> Value {
    let (mut millis, mut mebibytes) = (50, 128);
    for entry @ NodeEntry { role, resources, .. } in spec.entries() {
        let (cpu, memory) = if *role == Role::ControlPlane { (250, 768) } else { (100, 256) };
        let count = entry.count() as u64;
        millis += count * resources.cpu.as_ref().and_then(quantity::millis).unwrap_or(cpu);
        mebibytes +=
            count * resources.memory.as_ref().and_then(quantity::bytes).map_or(memory, |bytes| bytes.div_ceil(1 << 20));
    }
    json!({"cpu": format!("{millis}m"), "memory": format!("{mebibytes}Mi")})
}
