//! A node's container, which is made anew whenever its shape changes.

use std::collections::{HashMap, HashSet};

use bollard::models::{
    ContainerCreateBody, DeviceMapping, EndpointIpamConfig, EndpointSettings, HostConfig, NetworkingConfig,
    PortBinding, RestartPolicy, RestartPolicyNameEnum,
};

use super::Stage;
use crate::effects::engine::Files;
use crate::effects::labels::{self, Labels, Purpose};
use crate::effects::progress::Event;
use crate::effects::{Error, Result, cache, node, ports};
use crate::model::addressing::Addresses;
use crate::model::api::{IpFamily, Mount, Propagation, Proxy, Role};
use crate::model::host::Flavor;
use crate::model::images::NodeImage;
use crate::model::setup::{DATA_PATH, Endpoint, IDENTITY_PATH, NodeSetup, Shape};
use crate::model::{names, proxy};

const API_PORT: &str = "6443/tcp";
const SEED: &str = "/kind/seed.sh";
const SNAPSHOTTER: &str = "KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER";

pub(super) type Ports = HashMap<String, Option<Vec<PortBinding>>>;

pub(super) fn publish(ports: &mut Ports, inner: &str, address: &str, port: Option<u16>) {
    let binding = PortBinding {
        host_ip: Some(address.to_owned()),
        host_port: Some(port.map(|port| port.to_string()).unwrap_or_default()),
    };
    ports.entry(inner.to_owned()).or_default().get_or_insert_default().push(binding);
}

/// What all of a cluster's containers have in common.
pub(super) struct Placement<'a> {
    pub name: &'a str,
    /// Without fixed addresses it is no node to kind.
    pub addresses: Option<Addresses>,
    pub labels: Labels,
    pub endpoint: Option<&'a Endpoint>,
    pub ports: Ports,
}

impl Stage<'_> {
    /// With `hold_kubelet`, the kubelet waits for the configuration that goes with the new shape.
    pub(super) async fn create(&self, name: &str, setup: &NodeSetup, hold_kubelet: bool) -> Result<()> {
        let (birth, shape, host) = (self.birth(name), &setup.container, &self.engine.host);
        let NodeImage { reference, version, .. } = setup.image.as_ref().unwrap_or(&birth.image);
        let gone =
            || Error::failed(format!("the engine no longer has `{reference}`, the image of `{name}`"), "pull it");
        let config = self.engine.image(&shape.image).await?.ok_or_else(gone)?.config.unwrap_or_default();
        self.ensure_cache(name).await?;
        self.engine.remove_container(name).await?;
        let seed = ["sh", SEED, cache::MOUNT].map(String::from).into_iter().filter(|_| birth.cache.is_some());
        let fuse = DeviceMapping {
            path_on_host: Some("/dev/fuse".into()),
            path_in_container: Some("/dev/fuse".into()),
            cgroup_permissions: Some("rwm".into()),
        };
        let host_config = HostConfig {
            devices: host.rootless.then(|| vec![fuse]),
            cpu_period: shape.cpu_millis.map(|_| 100_000),
            cpu_quota: shape.cpu_millis.map(|millis| millis.cast_signed() * 100),
            memory: shape.memory_bytes.map(u64::cast_signed),
            ..self.engine.privileged_host_config(self.binds(name, shape))
        };
        // People and tools read the name, which serves unless its tag has moved.
        let has_name = self.engine.image(reference).await?.is_some_and(|image| image.id.as_ref() == Some(&shape.image));
        let body = ContainerCreateBody {
            image: Some(if has_name { reference } else { &shape.image }.clone()),
            entrypoint: Some(seed.chain(config.entrypoint.into_iter().chain(config.cmd).flatten()).collect()),
            cmd: Some(Vec::new()),
            env: Some(self.environment(name, shape)),
            tty: Some(true),
            ..Default::default()
        };
        let labels = Purpose::Node.labels(&[
            (labels::KIND_ROLE, &shape.role.to_string()),
            (labels::SHAPE, &shape.digest()),
            (labels::VERSION, &version.to_string()),
        ]);
        let placement = Placement {
            name,
            addresses: Some(birth.addresses),
            labels,
            endpoint: shape.endpoint.as_ref(),
            ports: self.ports(name, shape)?,
        };
        self.place(placement, body, host_config, &boot_files(shape, hold_kubelet)).await
    }

    async fn ensure_cache(&self, name: &str) -> Result<()> {
        let Some(image) = &self.birth(name).cache else { return Ok(()) };
        let _turn = self.cache_turn.lock().await;
        cache::ensure(
            self.engine,
            self.cluster(),
            image,
            self.images.values().find(|facts| facts.id == *image),
            self.progress,
        )
        .await
    }

    /// A container gets its name only once it has its files, so none is ever started without them.
    pub(super) async fn place(
        &self,
        placement: Placement<'_>,
        body: ContainerCreateBody,
        host_config: HostConfig,
        files: &Files,
    ) -> Result<()> {
        let Placement { name, addresses, mut labels, endpoint, mut ports } = placement;
        let identity = self.identity();
        labels.insert(labels::CLUSTER.into(), self.cluster().into());
        labels.insert(labels::GENERATION.into(), self.inventory.generation.to_string());
        labels.extend(addresses.map(|_| (labels::KIND_CLUSTER.into(), self.cluster().into())));
        if let Some(endpoint) = endpoint {
            let port = endpoint.port.unwrap_or(identity.api_port);
            labels.insert(labels::HOLDS_ENDPOINT.into(), port.to_string());
            publish(&mut ports, API_PORT, &endpoint.address, Some(port));
            // kind takes the first binding for the API's.
            ports.get_mut(API_PORT).into_iter().flatten().for_each(|bindings| bindings.rotate_right(1));
        }
        let fixed = addresses.map(|addresses| EndpointIpamConfig {
            ipv4_address: Some(addresses.v4.to_string()),
            ipv6_address: addresses.v6.map(|v6| v6.to_string()),
            ..Default::default()
        });
        let settings = EndpointSettings {
            ipam_config: fixed,
            aliases: endpoint.map(|_| vec![names::api_alias(self.cluster())]),
            ..Default::default()
        };
        let sysctls = [("net.ipv6.conf.all.disable_ipv6", "0"), ("net.ipv6.conf.all.forwarding", "1")]
            .map(|(key, value)| (key.into(), value.into()));
        let body = ContainerCreateBody {
            hostname: Some(name.to_owned()),
            labels: Some(labels),
            exposed_ports: Some(ports.keys().cloned().collect()),
            networking_config: Some(NetworkingConfig {
                endpoints_config: Some([(identity.network.name.clone(), settings)].into()),
            }),
            host_config: Some(HostConfig {
                network_mode: Some(identity.network.name.clone()),
                port_bindings: Some(ports),
                restart_policy: Some(RestartPolicy {
                    name: Some(RestartPolicyNameEnum::UNLESS_STOPPED),
                    maximum_retry_count: None,
                }),
                sysctls: (identity.foundation.ip_family != IpFamily::Ipv4).then(|| sysctls.into()),
                ..host_config
            }),
            ..body
        };
        let draft = labels::draft_name(name);
        self.engine.remove_container(&draft).await?;
        self.engine.create_container(&draft, body).await?;
        self.engine.write_files(&draft, files).await?;
        self.engine.rename_container(&draft, name).await
    }

    fn binds(&self, name: &str, shape: &Shape) -> Vec<String> {
        let (engine, shared) = (self.engine, self.birth(name).cache.as_deref());
        let record = crate::effects::volumes::name(Purpose::Record, self.cluster(), None, self.inventory.generation);
        let mut binds = vec![
            engine.volume_bind(
                &self.volume(Purpose::Data, name),
                DATA_PATH,
                if shared.is_some() { &["nocopy"] } else { &[] },
            ),
            engine.volume_bind(&self.volume(Purpose::Identity, name), IDENTITY_PATH, &[]),
            engine.volume_bind(&record, node::RECORD_MOUNT, &[]),
        ];
        binds.extend(shared.map(|image| engine.volume_bind(&cache::volume(image), cache::MOUNT, &["ro"])));
        binds.extend(
            (engine.host.needs_device_mapper && !engine.host.rootless).then(|| "/dev/mapper:/dev/mapper".to_owned()),
        );
        binds.extend(shape.mounts.iter().map(bind));
        binds
    }

    fn ports(&self, name: &str, shape: &Shape) -> Result<Ports> {
        let (family, mut ports, mut picked) = (self.identity().foundation.ip_family, Ports::new(), HashSet::new());
        if shape.role == Role::ControlPlane && shape.endpoint.is_none() {
            publish(&mut ports, API_PORT, family.loopback(), None);
        }
        for mapping in &shape.ports {
            let address = mapping.listen_address.as_deref().unwrap_or(family.wildcard());
            let port = match u16::try_from(mapping.host_port).ok() {
                // The same node picks the same port when its container is made again.
                Some(0) => {
                    let seed = u16::from_str_radix(&names::digest(&(name, mapping))[..4], 16).unwrap_or_default();
                    Some(ports::free(self.engine, address, mapping.protocol, ports::FOR_MAPPINGS, seed, &picked)?)
                }
                fixed_or_engines => fixed_or_engines,
            };
            picked.extend(port);
            publish(
                &mut ports,
                &format!("{}/{}", mapping.container_port, mapping.protocol).to_lowercase(),
                address,
                port,
            );
        }
        Ok(ports)
    }

    /// An operator's environment is not for those who write its resources to read.
    fn variable(&self, key: &str) -> Option<String> {
        std::env::var(key).ok().filter(|value| !value.is_empty() && self.identity().owner.is_none())
    }

    pub(super) fn proxy_environment(&self, stated: Option<&Proxy>) -> (Vec<String>, Option<String>) {
        proxy::environment(stated, |key| self.variable(key), self.desired, &self.identity().network)
    }

    fn environment(&self, name: &str, shape: &Shape) -> Vec<String> {
        let (mut environment, warning) = self.proxy_environment(shape.proxy.as_ref());
        if let Some(warning) = warning.filter(|_| name == self.desired.first().name) {
            self.progress.report(Event::Warning(warning));
        }
        environment.extend(self.variable(SNAPSHOTTER).map(|value| format!("{SNAPSHOTTER}={value}")));
        environment.extend(shape.dns_search.as_ref().map(|domains| format!("KIND_DNS_SEARCH={}", domains.join(" "))));
        environment
            .extend((shape.role == Role::ControlPlane).then(|| "KUBECONFIG=/etc/kubernetes/admin.conf".to_owned()));
        environment.extend((self.engine.host.flavor == Flavor::Podman).then(|| "container=podman".to_owned()));
        environment
    }
}

fn bind(mount: &Mount) -> String {
    let options = [
        if mount.read_only { "ro" } else { "rw" },
        if mount.selinux_relabel { "Z" } else { "" },
        match mount.propagation {
            Propagation::None => "",
            Propagation::HostToContainer => "rslave",
            Propagation::Bidirectional => "rshared",
        },
    ];
    let options: Vec<&str> = options.into_iter().filter(|option| !option.is_empty()).collect();
    format!("{}:{}:{}", mount.host_path, mount.container_path, options.join(","))
}

/// What lies outside the volumes, and has to be in place before the first boot.
fn boot_files(shape: &Shape, hold_kubelet: bool) -> Files {
    let mut files = Files::from([
        (SEED.into(), include_str!("../scripts/seed.sh").into()),
        ("/kind/booted.sh".into(), include_str!("../scripts/booted.sh").into()),
        ("/kind/pin-cgroups.sh".into(), include_str!("../scripts/pin-cgroups.sh").into()),
        ("/kind/runc.sh".into(), include_str!("../scripts/runc.sh").into()),
        ("/etc/containerd/config.toml".into(), shape.containerd.text.clone()),
        (
            "/etc/systemd/system/containerd.service.d/50-rkind.conf".into(),
            include_str!("../scripts/containerd.conf").into(),
        ),
        ("/etc/systemd/system/kubelet.service.d/50-rkind.conf".into(), include_str!("../scripts/kubelet.conf").into()),
        ("/etc/systemd/system/rkind-patience.service".into(), include_str!("../scripts/patience.service").into()),
        ("/etc/systemd/system/rkind-standby.service".into(), include_str!("../scripts/standby.service").into()),
    ]);
    // These see to a machine's disks, consoles and firmware. An empty file of the same name turns one off.
    let generators = ["getty", "gpt-auto", "hibernate-resume", "ssh", "system-update", "sysv", "tpm2"]
        .map(|name| format!("/etc/systemd/system-generators/systemd-{name}-generator"));
    let units = ["modprobe@efi_pstore", "systemd-remount-fs", "systemd-journal-catalog-update"]
        .map(|name| format!("/etc/systemd/system/{name}.service"));
    files.extend(generators.into_iter().chain(units).map(|path| (path, String::new())));
    files.extend(shape.containerd.files.clone());
    files.extend(hold_kubelet.then(|| (node::HOLD_KUBELET.to_owned(), String::new())));
    files
}
