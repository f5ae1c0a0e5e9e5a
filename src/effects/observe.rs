//! Looks at what exists. A failure to look is an error, never an absence.

use std::net::SocketAddr;
use std::time::Duration;

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum as Status, Volume};
use futures::future::{join_all, try_join_all};

use super::engine::{Engine, container_name};
use super::etcd::Etcd;
use super::labels::{self, Purpose};
use super::node::{self, Node};
use super::pki::{self, Authority};
use super::workload::{Kube, Server};
use super::{Error, Result, cache, load, volumes};
use crate::model::api::Role;
use crate::model::desired::{self, Images};
use crate::model::inventory::{self, Balancer, Birth, Container, Inventory, Marks, Member, State};
use crate::model::manifest::Request;

pub(super) const HAPROXY_CONFIG: &str = "/usr/local/etc/haproxy/haproxy.cfg";

#[derive(Clone, Default)]
pub struct Observation {
    pub inventory: Inventory,
    pub(super) authority: Authority,
    pub server: Option<Server>,
}

/// The containers and volumes alone.
pub async fn objects(engine: &Engine, cluster: &str) -> Result<Inventory> {
    let (by_kind, by_rkind) = (format!("{}={cluster}", labels::KIND_CLUSTER), format!("{}={cluster}", labels::CLUSTER));
    let (of_kind, mut containers, volumes) = tokio::try_join!(
        engine.containers(Some(&by_kind)),
        engine.containers(Some(&by_rkind)),
        engine.volumes(&by_rkind)
    )?;
    containers.extend(
        of_kind
            .into_iter()
            .filter(|summary| summary.labels.as_ref().is_some_and(|all| !all.contains_key(labels::CLUSTER))),
    );
    let mut inventory = from_volumes(volumes.iter())?;
    for summary in containers.iter().filter(|summary| !labels::is_draft(container_name(summary))) {
        if summary.labels.as_ref().is_some_and(|labels| volumes::is_leftover(labels, inventory.generation)) {
            inventory.has_leftovers = true;
            continue;
        }
        match (summary.labels.as_ref().and_then(Purpose::of), inventory.nodes.get_mut(container_name(summary))) {
            (Some(Purpose::Node), Some(node)) => node.container = Some(container(summary)),
            (Some(Purpose::Balancer), _) => {
                inventory.balancer = Some(Balancer { container: container(summary), config: String::new() })
            }
            (Some(Purpose::Sidecar), _) => {
                {
                    // A cache exits while its upstream is out of reach. The engine keeps trying, and nodes do without it.
                    let found = container(summary);
                    let state = if summary.state == Some(Status::RESTARTING) { State::Running } else { found.state };
                    inventory.sidecars.insert(container_name(summary).to_owned(), Container { state, ..found });
                }
            }
            (Some(_), _) => {}
            (None, _) => inventory.foreign = true,
        }
    }
    Ok(inventory)
}

pub(super) fn from_volumes<'a>(volumes: impl Iterator<Item = &'a Volume> + Clone) -> Result<Inventory> {
    let mut inventory = Inventory { generation: volumes::current_generation(volumes.clone()), ..Inventory::default() };
    for volume in volumes {
        if volumes::is_leftover(&volume.labels, inventory.generation) {
            inventory.has_leftovers = true;
            continue;
        }
        let purpose = Purpose::of(&volume.labels);
        inventory.identity =
            inventory.identity.take().or(labels::from_json(&volume.name, &volume.labels, labels::IDENTITY)?);
        inventory.is_locked |= purpose == Some(Purpose::Lock);
        inventory.has_record_volume |= purpose == Some(Purpose::Record);
        if purpose == Some(Purpose::Scratch) {
            inventory.scratch = Some(volume.labels.get(labels::RUN).cloned().unwrap_or_default());
        }
        if let Some(birth) = labels::from_json::<Birth>(&volume.name, &volume.labels, labels::BIRTH)? {
            let name = birth.name.clone();
            let node = inventory.nodes.entry(name).or_insert(inventory::Node {
                birth,
                has_data: false,
                has_identity: false,
                container: None,
                marks: None,
            });
            node.has_data |= purpose == Some(Purpose::Data);
            node.has_identity |= purpose == Some(Purpose::Identity);
        }
    }
    Ok(inventory)
}

pub(super) fn container(summary: &ContainerSummary) -> Container {
    let label = |key| summary.labels.as_ref().and_then(|labels| labels.get(key));
    let mut api_ports = summary.ports.iter().flatten().filter(|port| port.private_port == 6443);
    let address = |port: &bollard::models::PortSummary| {
        let ip = port.ip.as_deref().filter(|ip| !ip.is_empty()).unwrap_or("0.0.0.0");
        Some(SocketAddr::new(ip.parse().ok()?, port.public_port?))
    };
    // The user may publish the same port again, so the label says which is rkind's.
    let own_port = label(labels::HOLDS_ENDPOINT).and_then(|port| port.parse().ok());
    Container {
        id: summary.id.clone().unwrap_or_default(),
        state: match summary.state {
            Some(Status::CREATED) => State::Created,
            Some(Status::RUNNING) => State::Running,
            Some(Status::PAUSED) => State::Paused,
            _ => State::Stopped,
        },
        shape: label(labels::SHAPE).cloned().unwrap_or_default(),
        holds_endpoint: own_port.is_some(),
        started: 0,
        api: api_ports
            .find_map(|port| address(port).filter(|address| own_port.is_none_or(|own: u16| own == address.port()))),
    }
}

/// Everything but whether DNS answers. With `wants_etcd`, its members are read even if there is only one control plane.
pub async fn observe(engine: &Engine, cluster: &str, wants_etcd: bool) -> Result<Observation> {
    let (inventory, authority) = with_files(engine, cluster, objects(engine, cluster).await?).await?;
    let server = Server::locate(&engine.host, &inventory).await;
    let mut observation = Observation { inventory, authority, server };
    if observation.inventory.scratch.is_none() {
        let wants_etcd = wants_etcd
            || observation.inventory.balancer.is_some()
            || observation.inventory.control_planes().count() > 1;
        let etcd = async { if wants_etcd { members(engine, &observation.inventory).await } else { None } };
        (observation.inventory.workload, observation.inventory.etcd) = tokio::join!(workload(&observation), etcd);
        read_kubelet_certificates(engine, &mut observation.inventory).await?;
    }
    Ok(observation)
}

pub(super) async fn with_files(
    engine: &Engine,
    cluster: &str,
    mut inventory: Inventory,
) -> Result<(Inventory, Authority)> {
    let is_new = inventory.scratch.is_some();
    let objects = inventory.clone();
    let record = record(engine, &objects);
    let balancer = async {
        if let Some(balancer) = &mut inventory.balancer {
            balancer.config =
                engine.read_file(&crate::model::names::balancer(cluster), HAPROXY_CONFIG).await?.unwrap_or_default();
        }
        Ok(())
    };
    let nodes = try_join_all(inventory.nodes.values_mut().map(|node| read_node(engine, node, is_new)));
    let (record, (), authorities) = tokio::try_join!(record, balancer, nodes)?;
    inventory.record = record;
    Ok((
        inventory,
        authorities.into_iter().flatten().max_by_key(|authority| authority.files().len()).unwrap_or_default(),
    ))
}

/// A record that is unreadable counts as missing, and is written again.
pub(super) async fn record(engine: &Engine, inventory: &Inventory) -> Result<Option<inventory::Record>> {
    let holder =
        inventory.nodes.iter().rfind(|(_, node)| node.container.is_some()).filter(|_| inventory.scratch.is_none());
    let Some((holder, _)) = holder else { return Ok(None) };
    record_in(engine, holder).await
}

pub(super) async fn record_in(engine: &Engine, container: &str) -> Result<Option<inventory::Record>> {
    Ok(engine.read_file(container, node::RECORD).await?.and_then(|text| serde_json::from_str(&text).ok()))
}

async fn read_node(engine: &Engine, node: &mut inventory::Node, is_new: bool) -> Result<Option<Authority>> {
    let (name, Some(container)) = (&node.birth.name, &mut node.container) else { return Ok(None) };
    let pki = async {
        if node.birth.role == Role::ControlPlane {
            engine.read_folder(name, node::PKI).await
        } else {
            Ok(Default::default())
        }
    };
    let marks = async { if is_new { Ok(Default::default()) } else { engine.read_folder(name, node::MARKS).await } };
    let live = Node { engine, name };
    let (pki, marks, state) = tokio::try_join!(pki, marks, live.state())?;
    let unreadable = |error| {
        Error::failed(
            format!("cannot read `{}/{}` in `{name}`: {error}", node::MARKS, node::APPLIED),
            "use the rkind that made the cluster, or a later one",
        )
    };
    let applied: Option<inventory::Applied> =
        marks.get(node::APPLIED).map(|text| serde_json::from_str(text).map_err(unreadable)).transpose()?;
    container.started = node::start_time(&state);
    // The engine's list of containers lags behind an exit.
    if state.running == Some(false) && container.state != State::Created {
        container.state = State::Stopped;
    }
    if let Some(image) = applied.as_ref().and_then(|applied| applied.setup.image.clone()) {
        node.birth.image = image;
    }
    node.marks = Some(Marks {
        applied,
        pending: marks.contains_key(node::PENDING),
        certificates_expiring: pki::due(&pki).any(|due| due),
    });
    Ok(Some(Authority::from_files(pki)))
}

/// A kubelet that reports renews its own certificate.
async fn read_kubelet_certificates(engine: &Engine, inventory: &mut Inventory) -> Result<()> {
    let reporting: Vec<String> = inventory.nodes.keys().filter(|name| inventory.reports(name)).cloned().collect();
    let silent =
        inventory.nodes.iter_mut().filter(|(name, node)| node.applied().is_some() && !reporting.contains(name));
    let read = async |(name, node): (&String, &mut inventory::Node)| {
        let mut files = engine.read_folder(name, node::KUBELET_PKI).await?;
        files.retain(|name, _| name.starts_with("kubelet-client"));
        node.marks.get_or_insert_default().certificates_expiring |=
            !files.is_empty() && pki::due(&files).all(|due| due);
        Ok::<_, Error>(())
    };
    try_join_all(silent.map(read)).await.map(drop)
}

async fn workload(observation: &Observation) -> Option<inventory::Workload> {
    let kube = Kube::connect(observation.server.as_ref()?, &observation.authority).ok()?;
    let both = async { tokio::try_join!(kube.check_ready(), kube.observe()) };
    Some(tokio::time::timeout(Duration::from_secs(10), both).await.ok()?.ok()?.1)
}

/// One node asks: the one that started last is the likeliest to lack its rules.
pub async fn ask_dns(engine: &Engine, inventory: &mut Inventory) {
    let ready = inventory.nodes.iter().filter(|(name, _)| inventory.is_ready(name));
    let asking = ready
        .max_by_key(|(_, node)| node.container.as_ref().map(|container| container.started))
        .map(|(name, _)| name.clone());
    if let (Some(name), Some(workload), Some(identity)) = (&asking, &mut inventory.workload, &inventory.identity)
        && let Some(dns) = workload.dns_address
    {
        let ask = async || Node { engine, name }.resolves(dns, &identity.foundation, 1).await.unwrap_or(false);
        // One lost packet is no outage.
        workload.dns_answers = ask().await || ask().await;
    }
}

pub(super) fn etcd_of<'a>(engine: &'a Engine, inventory: &'a Inventory) -> impl Iterator<Item = Etcd<'a>> {
    let foundation = inventory
        .identity
        .as_ref()
        .map(|identity| &identity.foundation)
        .filter(|foundation| !foundation.etcd_directory.is_empty());
    let running = inventory.control_planes().filter(|(_, node)| node.is(State::Running));
    running.filter_map(move |(name, node)| {
        Some(Etcd {
            node: Node { engine, name },
            address: node.birth.addresses.of_family(foundation?.leads_with_ipv6()),
        })
    })
}

/// Nothing if no member answers.
pub(super) async fn members(engine: &Engine, inventory: &Inventory) -> Option<Vec<Member>> {
    let ask = async |etcd: Etcd<'_>| {
        tokio::time::timeout(Duration::from_secs(2), etcd.node.survives_boot()).await.ok()?.ok()?.then_some(())?;
        let (members, healthy) = tokio::join!(etcd.members(), etcd.is_healthy());
        Some((members.ok()?, healthy.then_some(etcd.address)))
    };
    let answers: Vec<_> = join_all(etcd_of(engine, inventory).map(ask)).await.into_iter().flatten().collect();
    let mut members = answers.iter().max_by_key(|(_, healthy)| healthy.is_some())?.0.clone();
    for member in &mut members {
        member.healthy = answers.iter().any(|(_, healthy)| *healthy == Some(member.address));
    }
    Some(members)
}

/// Finds the nodes that lack one of the request's `images`. A start or a restore keeps those that the nodes have.
pub async fn loaded_images(engine: &Engine, request: &Request, inventory: &mut Inventory) -> Result<()> {
    let nodes: Vec<String> = inventory.nodes.keys().filter(|name| inventory.is_up(name)).cloned().collect();
    if !request.spec.images.is_empty() && !request.is_recorded {
        try_join_all(nodes.iter().map(async |name| Node { engine, name }.await_boot().await)).await?;
        inventory.lacking_images = load::lacking(engine, &request.spec.images, &nodes).await?.into_iter().collect();
    }
    Ok(())
}

/// Adds the facts of each image that the request needs and the engine has.
pub async fn images(engine: &Engine, request: &Request, inventory: &Inventory, images: &mut Images) -> Result<()> {
    for reference in
        desired::image_references(request, inventory).into_iter().collect::<std::collections::BTreeSet<_>>()
    {
        // A tag can move; a cluster stays on the image that it has.
        let pinned = inventory
            .nodes
            .values()
            .map(|node| &node.birth.image)
            .find(|image| image.reference == reference)
            .map(|image| &image.id);
        if images.get(&reference).is_some_and(|facts| pinned.is_none_or(|id| *id == facts.id)) {
            continue;
        }
        for candidate in pinned.into_iter().chain([&reference]) {
            if let Some(facts) = cache::facts(engine, &request.name, candidate).await? {
                images.insert(reference.clone(), facts);
                break;
            }
        }
    }
    Ok(())
}

/// The network on which a container of that name has one of these addresses.
pub async fn network_of(engine: &Engine, container: &str, addresses: &[&str]) -> Result<Option<String>> {
    let settings = super::engine::found(engine.inspect(container).await)?
        .and_then(|container| container.network_settings?.networks);
    let has_address = |endpoint: &bollard::models::EndpointSettings| {
        [&endpoint.ip_address, &endpoint.global_ipv6_address]
            .into_iter()
            .flatten()
            .any(|own| addresses.contains(&own.as_str()))
    };
    Ok(settings.into_iter().flatten().find(|(_, endpoint)| has_address(endpoint)).map(|(name, _)| name))
}
