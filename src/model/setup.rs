//! What a node is set up with. A node keeps a copy, to be compared with and to roll back to.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::api::{IpFamily, KubeProxyMode, Mount, PortMapping, Role};
use super::kubeadm::{Documents, phases};
use super::{containerd, names};

/// The folders of a node that are volumes, and outlive its container.
pub const DATA_PATH: &str = "/var";
pub const IDENTITY_PATH: &str = "/etc/kubernetes";
const TMPFS_PATHS: [&str; 4] = ["/tmp", "/run", "/var/run", "/dev/shm"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSetup {
    pub container: Shape,
    /// With placeholders.
    pub kubeadm: Documents,
    /// It is the first control plane, which InitConfiguration describes.
    pub first: bool,
    pub image: Option<super::images::NodeImage>,
}

/// All that can change only with a new container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shape {
    pub role: Role,
    /// The image's ID.
    pub image: String,
    pub proxy: Option<super::api::Proxy>,
    pub ports: Vec<PortMapping>,
    pub mounts: Vec<Mount>,
    pub cpu_millis: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub dns_search: Option<Vec<String>>,
    pub containerd: containerd::Config,
    /// Set on a sole control plane, which has no load balancer in front of it.
    pub endpoint: Option<Endpoint>,
}

/// Where the API is published.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: String,
    /// Without it, the port that was chosen when the cluster was made.
    pub port: Option<u16>,
}

impl Shape {
    pub fn digest(&self) -> String {
        names::digest(self)
    }

    pub fn is_on_host(&self, path: &str) -> bool {
        self.mounts.iter().any(|mount| Path::new(path).starts_with(&mount.container_path))
    }

    /// Whether what lies at `path` outlives the container.
    pub fn keeps(&self, path: &str) -> bool {
        self.is_on_host(path) || is_under(path, &[DATA_PATH, IDENTITY_PATH]) && !is_under(path, &TMPFS_PATHS)
    }

    /// The engine makes mount points before the cache could fill `/var`, so such a node gets a copy.
    pub fn can_use_cache(&self) -> bool {
        self.containerd.default_root && !self.mounts.iter().any(|mount| is_under(&mount.container_path, &[DATA_PATH]))
    }
}

fn is_under(path: &str, folders: &[&str]) -> bool {
    folders.iter().any(|folder| Path::new(path).starts_with(folder))
}

impl NodeSetup {
    /// etcd's folder, if a new container would lose it.
    pub fn etcd_outside_volumes(&self) -> Option<&str> {
        let folder = phases::etcd_directory(&self.kubeadm);
        (self.container.role == Role::ControlPlane && !self.container.keeps(folder)).then_some(folder)
    }

    /// etcd's folder, if even stopping the container loses it.
    pub fn volatile_etcd(&self) -> Option<&str> {
        self.etcd_outside_volumes().filter(|folder| is_under(folder, &TMPFS_PATHS))
    }

    /// Names what differs, as a plan shows it.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let (new_shape, old_shape) = (&self.container, &old.container);
        if let Some(image) = self.image.as_ref().filter(|_| new_shape.image != old_shape.image) {
            return vec![format!("upgrade to {}", image.version)];
        }
        let differences = [
            ("the proxy", new_shape.proxy != old_shape.proxy),
            ("port mappings", new_shape.ports != old_shape.ports),
            ("mounts", new_shape.mounts != old_shape.mounts),
            (
                "resources",
                (new_shape.cpu_millis, new_shape.memory_bytes) != (old_shape.cpu_millis, old_shape.memory_bytes),
            ),
            ("DNS search domains", new_shape.dns_search != old_shape.dns_search),
            ("containerd's configuration", new_shape.containerd != old_shape.containerd),
            ("the API endpoint", new_shape.endpoint != old_shape.endpoint),
        ];
        let mut changes: Vec<String> =
            differences.iter().filter(|(_, differs)| *differs).map(|(what, _)| (*what).to_owned()).collect();
        let (new_documents, old_documents) = (self.effective(), old.effective());
        let differing = new_documents.0.iter().zip(&old_documents.0).filter(|(new, old)| new != old);
        let kinds = differing.filter_map(|(new, _)| new["kind"].as_str());
        changes.extend(kinds.map(|kind| {
            if kind == super::kubeadm::INIT && !self.first { super::kubeadm::JOIN } else { kind }.to_owned()
        }));
        changes
    }

    /// The documents that have an effect on this node itself.
    fn effective(&self) -> Documents {
        let mut documents = phases::configuration(&self.kubeadm, self.first, false, None);
        if self.container.role == Role::Worker {
            documents.0.remove(0);
        }
        documents
    }
}

/// What cannot change without a rebuild.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Foundation {
    pub ip_family: IpFamily,
    pub pod_subnet: String,
    pub service_subnet: String,
    pub node_subnet: Option<String>,
    pub dns_domain: String,
    pub default_cni: bool,
    pub kube_proxy_mode: KubeProxyMode,
    /// Empty with an external etcd.
    pub etcd_directory: String,
}

/// A field that cannot change in place.
#[derive(Clone, Debug, PartialEq)]
pub struct Immutable {
    pub field: String,
    pub from: String,
    pub to: String,
    pub because: &'static str,
}

impl Foundation {
    fn fields(&self) -> [(&'static str, String, &'static str); 8] {
        [
            (
                "networking.ipFamily",
                self.ip_family.to_string(),
                "every pod, Service and certificate has an address of the family",
            ),
            ("networking.podSubnet", self.pod_subnet.clone(), "a node keeps its share of the range for life"),
            ("networking.serviceSubnet", self.service_subnet.clone(), "Services keep their addresses for life"),
            (
                "networking.nodeSubnet",
                self.node_subnet.clone().unwrap_or("unset".into()),
                "etcd and the certificates name the nodes' addresses",
            ),
            ("kubeadm's networking.dnsDomain", self.dns_domain.clone(), "tokens and certificates name the domain"),
            (
                "networking.disableDefaultCNI",
                (!self.default_cni).to_string(),
                "running pods are wired by the CNI that started them",
            ),
            (
                "networking.kubeProxyMode",
                self.kube_proxy_mode.to_string(),
                "the old mode's rules would stay in force on every node",
            ),
            ("kubeadm's etcd.local.dataDir", self.etcd_directory.clone(), "etcd would start empty there"),
        ]
    }

    pub fn changes_from(&self, old: &Self) -> Vec<Immutable> {
        let differing = self.fields().into_iter().zip(old.fields()).filter(|(new, old)| new.1 != old.1);
        differing
            .map(|((field, to, because), (_, from, _))| Immutable { field: field.to_owned(), from, to, because })
            .collect()
    }

    pub fn has_kube_proxy(&self) -> bool {
        self.kube_proxy_mode != KubeProxyMode::None
    }

    /// The address of the Service `kubernetes`.
    pub fn api_service_address(&self) -> Option<std::net::IpAddr> {
        let range = *super::addressing::ranges(&self.service_subnet).first()?;
        range.hosts().find(|address| *address != range.network())
    }

    /// Whether nodes advertise their IPv6 address.
    pub fn leads_with_ipv6(&self) -> bool {
        super::addressing::leads_with_ipv6(&self.service_subnet)
    }
}
