//! The API of a cluster that rkind runs.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, Service, ServiceAccount};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use super::error::Doing;
use super::pki::{self, Authority};
use super::{Error, Result};
use crate::model::host::Host;
use crate::model::inventory::{BoundVolume, Inventory, State, Workload};

/// A name in every API server's certificate, whatever address it is reached by.
const SERVER_NAME: &str = "kubernetes";

/// Where the API is, as seen from here.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub url: String,
    /// Set where the certificate does not name the URL's host.
    pub tls_name: Option<&'static str>,
    /// Set where the published port is out of reach, and the URL names this address of the container instead.
    detour: Option<SocketAddr>,
}

impl Server {
    pub fn at(url: String) -> Self {
        Self { url, tls_name: None, detour: None }
    }

    pub fn at_fixed_address(inventory: &Inventory) -> Option<Self> {
        let address = SocketAddr::new(inventory.endpoint_holder()?.1.v4.into(), 6443);
        Some(Self { url: format!("https://{address}"), tls_name: Some(SERVER_NAME), detour: Some(address) })
    }

    /// Nothing while the container that publishes the API is down.
    pub async fn locate(host: &Host, inventory: &Inventory) -> Option<Self> {
        let (container, _) = inventory.endpoint_holder().filter(|(container, _)| container.state == State::Running)?;
        let mut published = container.api?;
        if published.ip().is_unspecified() {
            if let Some(machine) = &host.remote {
                let machine = if machine.contains(':') { format!("[{machine}]") } else { machine.clone() };
                let url = format!("https://{machine}:{}", published.port());
                return Some(Self { tls_name: Some(SERVER_NAME), ..Self::at(url) });
            }
            published.set_ip(if published.is_ipv6() {
                std::net::Ipv6Addr::LOCALHOST.into()
            } else {
                std::net::Ipv4Addr::LOCALHOST.into()
            });
        }
        // From a container beside the engine, the host's loopback is out of reach and the node may not be.
        if is_in_container() && published.ip().is_loopback() && tokio::net::TcpStream::connect(published).await.is_err()
        {
            return Self::at_fixed_address(inventory);
        }
        Some(Self::at(format!("https://{published}")))
    }

    /// A container that is within reach accepts a connection or refuses it. From another network there is silence.
    pub async fn check_route(&self) -> Result<()> {
        let Some(address) = self.detour else { return Ok(()) };
        let began = tokio::time::Instant::now();
        // A control plane holds back its refusals for the first seconds, and a new container may have no address yet.
        while began.elapsed() < Duration::from_secs(30) {
            match tokio::time::timeout(Duration::from_millis(250), tokio::net::TcpStream::connect(address)).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(error)) if error.kind() == std::io::ErrorKind::ConnectionRefused => return Ok(()),
                _ => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        Err(Error::failed(
            format!("rkind runs in a container that reaches neither the engine's loopback nor the API at {address}"),
            "connect this container to the cluster's network, as with `docker network connect kind`, and apply again",
        ))
    }
}

fn is_in_container() -> bool {
    ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| std::path::Path::new(mark).exists())
        || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

#[derive(Clone)]
pub struct Kube {
    pub client: Client,
}

impl Kube {
    /// Signs itself a certificate, which works even when `admin.conf` has expired.
    pub fn connect(server: &Server, authority: &Authority) -> Result<Self> {
        let unusable = |why: String| Error::failed(format!("cannot set up a client for `{}`: {why}", server.url), "");
        let identity = authority.client("rkind", "system:masters", time::Duration::days(1))?;
        let mut config =
            kube::Config::new(server.url.parse().map_err(|error: http::uri::InvalidUri| unusable(error.to_string()))?);
        let roots = x509_parser::pem::Pem::iter_from_buffer(authority.certificate().as_bytes());
        config.root_cert = Some(roots.flatten().map(|block| block.contents).collect());
        config.auth_info.client_certificate_data = Some(pki::base64(&identity.certificate));
        config.auth_info.client_key_data = Some(pki::base64(&identity.key).into());
        config.tls_server_name = Some(SERVER_NAME.into());
        config.connect_timeout = Some(Duration::from_secs(10));
        config.read_timeout = Some(Duration::from_secs(30));
        config.default_retry = false;
        Ok(Self { client: Client::try_from(config).map_err(|error| unusable(error.to_string()))? })
    }

    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    pub fn system<K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), "kube-system")
    }

    pub async fn check_ready(&self) -> Result<()> {
        let request = http::Request::get("/readyz").body(Vec::new()).expect("the path is valid");
        let why = match self.client.request_text(request).await {
            Ok(_) => return Ok(()),
            Err(kube::Error::Api(status)) if status.message.contains("[-]etcd ") => "cannot use etcd".to_owned(),
            Err(kube::Error::Api(status)) if status.message.contains("[-]") => "is starting".to_owned(),
            Err(error) => match Err::<(), _>(error).doing("be reached").unwrap_err().to_string() {
                // The engine accepts the connection on behalf of a server that is not there.
                cause if cause.contains("eof") || cause.contains("reset") => "does not answer".to_owned(),
                cause => cause,
            },
        };
        Err(Error::NotYet(format!("the API {why}")))
    }

    /// Creates an object of a built-in kind, and returns it unless it existed.
    pub async fn create(&self, object: Value) -> Result<Option<Value>> {
        let object: DynamicObject =
            serde_json::from_value(object).map_err(kube::Error::SerdeError).doing("read a manifest of the image")?;
        let kind = object.types.as_ref().and_then(|types| GroupVersionKind::try_from(types).ok());
        let resource =
            ApiResource::from_gvk(&kind.ok_or_else(|| Error::failed("a manifest of the image has no `kind`", ""))?);
        let api: Api<DynamicObject> = match object
            .namespace()
            .filter(|_| !resource.kind.starts_with("Cluster") && resource.kind != "StorageClass")
        {
            Some(namespace) => Api::namespaced_with(self.client.clone(), &namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        match api.create(&PostParams::default(), &object).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            other => other.map(|created| Some(serde_json::json!(created))).doing(format_args!(
                "create the {} `{}`",
                resource.kind,
                object.name_any()
            )),
        }
    }

    /// Everything but whether DNS answers, which only a node can tell.
    pub async fn observe(&self) -> Result<Workload> {
        let (volumes, accounts) = (
            Api::<PersistentVolume>::all(self.client.clone()),
            Api::<ServiceAccount>::namespaced(self.client.clone(), "default"),
        );
        let (nodes, services, deployments, all) =
            (self.nodes(), self.system::<Service>(), self.system::<Deployment>(), ListParams::default());
        let observed = tokio::try_join!(
            nodes.list(&all),
            volumes.list(&all),
            accounts.get_opt("default"),
            services.get_opt("kube-dns"),
            deployments.get_opt("coredns")
        );
        let deployed = self.deployed().await?;
        let (nodes, volumes, account, service, coredns) = observed.doing("read the cluster's objects")?;
        let wants_dns = coredns.and_then(|deployment| deployment.spec?.replicas) > Some(0);
        Ok(Workload {
            nodes: nodes.into_iter().map(|node| (node.name_any(), node)).collect(),
            volumes: volumes.into_iter().filter_map(bound_volume).collect(),
            accepts_pods: account.is_some(),
            dns_address: service
                .filter(|_| wants_dns)
                .and_then(|service| service.spec?.cluster_ip?.parse::<IpAddr>().ok()),
            dns_answers: false,
            deployed,
        })
    }
}

fn bound_volume(volume: PersistentVolume) -> Option<BoundVolume> {
    let spec = volume.spec.filter(|_| volume.status.and_then(|status| status.phase).as_deref() == Some("Bound"))?;
    let claim = spec
        .claim_ref
        .map(|claim| format!("{}/{}", claim.namespace.unwrap_or_default(), claim.name.unwrap_or_default()))?;
    let terms = spec
        .node_affinity
        .and_then(|affinity| affinity.required)
        .into_iter()
        .flat_map(|selector| selector.node_selector_terms);
    let mut requirements = terms.flat_map(|term| term.match_expressions.into_iter().chain(term.match_fields).flatten());
    let pinned = requirements.find(|requirement| {
        requirement.operator == "In"
            && requirement.values.as_ref().is_some_and(|values| values.len() == 1)
            && (requirement.key.ends_with("name") || requirement.key.ends_with("/node"))
    });
    let node = pinned.and_then(|requirement| requirement.values?.pop());
    let path = spec.host_path.map(|source| source.path).or(spec.local.map(|source| source.path));
    // A CSI driver whose volume is tied to one node keeps it there, most often under `/var`.
    let path = path.or_else(|| node.as_ref().map(|_| crate::model::setup::DATA_PATH.to_owned()))?;
    Some(BoundVolume { claim, node, path })
}

/// Turns "no such object" into an absence.
pub fn existing<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}
