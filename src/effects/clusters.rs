//! What is done to a cluster by its name alone.

use std::collections::BTreeSet;

use bollard::models::{ContainerSummary, HostConfig};
use futures::future::try_join_all;

use super::engine::{Engine, container_name, found};
use super::labels::{self, Purpose};
use super::node::{Node, RECORD_MOUNT};
use super::progress::Progress;
use super::workload::Server;
use super::{Error, Result, lease, network, observe, volumes};
use crate::model::api::Role;
use crate::model::inventory::{Inventory, Record, State};
use crate::model::kubeconfig::Credentials;
use crate::model::manifest::Request;
use crate::model::names;

/// A container of a cluster, whether rkind or kind made it.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Member {
    pub name: String,
    pub cluster: String,
    /// Absent for the load balancer.
    pub role: Option<Role>,
    pub state: State,
    pub version: Option<String>,
    #[serde(skip)]
    api: Option<std::net::SocketAddr>,
}

impl Member {
    /// kind's own nodes do not say when they have booted, and kind has waited for that.
    pub(super) async fn takes_commands(&self, engine: &Engine) -> Result<bool> {
        Ok(self.state == State::Running
            && (self.version.is_none() || Node { engine, name: &self.name }.survives_boot().await?))
    }
}

/// The containers of one cluster, or of all, by name.
pub async fn members(engine: &Engine, cluster: Option<&str>) -> Result<Vec<Member>> {
    let selector =
        cluster.map_or(labels::KIND_CLUSTER.to_owned(), |cluster| format!("{}={cluster}", labels::KIND_CLUSTER));
    let member = |summary: &ContainerSummary| {
        let (label, container) = (|key| summary.labels.as_ref()?.get(key).cloned(), observe::container(summary));
        let role = serde_json::from_value(label(labels::KIND_ROLE)?.into()).ok();
        let name = Some(container_name(summary).to_owned()).filter(|name| !labels::is_draft(name))?;
        Some(Member {
            name,
            cluster: label(labels::KIND_CLUSTER)?,
            role,
            state: container.state,
            version: label(labels::VERSION),
            api: container.api,
        })
    };
    let mut members: Vec<Member> = engine.containers(Some(&selector)).await?.iter().filter_map(member).collect();
    members.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(members)
}

#[derive(Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: String,
    /// Of the containers: `running`, `stopped`, `partial`, `unfinished` or `missing`.
    pub state: &'static str,
    pub version: Option<String>,
    pub made_by: String,
    pub owner: Option<String>,
    #[serde(rename = "nodes")]
    pub members: Vec<Member>,
}

/// Every cluster of which a container or a volume exists.
pub async fn list(engine: &Engine) -> Result<Vec<Summary>> {
    let (members, mut volumes) = tokio::try_join!(members(engine, None), engine.volumes(labels::CLUSTER))?;
    volumes.retain(|volume| Purpose::of(&volume.labels) != Some(Purpose::Lock));
    let names: BTreeSet<&String> = members
        .iter()
        .map(|member| &member.cluster)
        .chain(volumes.iter().filter_map(|volume| volume.labels.get(labels::CLUSTER)))
        .collect();
    let summarise = |name: &String| {
        let inventory =
            observe::from_volumes(volumes.iter().filter(|volume| volume.labels.get(labels::CLUSTER) == Some(name)))?;
        let members: Vec<Member> = members.iter().filter(|member| member.cluster == *name).cloned().collect();
        let state = match members.iter().filter(|member| member.state == State::Running).count() {
            _ if inventory.scratch.is_some() => "unfinished",
            _ if members.is_empty() => "missing",
            0 => "stopped",
            running if running == members.len() && running >= inventory.nodes.len() => "running",
            _ => "partial",
        };
        // The volumes' labels know only the image that a node was made with.
        let control_plane = members.iter().find(|member| member.role == Some(Role::ControlPlane));
        let made_with = inventory.control_planes().next().map(|(_, node)| node.birth.image.version.to_string());
        let version = control_plane.and_then(|member| member.version.clone()).or(made_with);
        let owner = inventory.identity.as_ref().and_then(|identity| identity.owner.clone());
        let made_by = if inventory.is_empty() {
            "kind"
        } else if owner.is_some() {
            "operator"
        } else {
            "rkind"
        }
        .to_owned();
        Ok(Summary { name: name.clone(), state, version, made_by, owner, members })
    };
    names.into_iter().map(summarise).collect()
}

/// The clusters that were last applied under the name `set`.
pub async fn in_set(engine: &Engine, set: &str) -> Result<Vec<String>> {
    let is_member = async |summary: Summary| {
        let inventory = observe::objects(engine, &summary.name).await?;
        let own = match inventory.scratch {
            Some(_) => inventory.identity.and_then(|identity| identity.set),
            None => stored_record(engine, &summary.name, &inventory).await?.and_then(|record| record.request.set),
        };
        Ok::<_, Error>((own.as_deref() == Some(set)).then_some(summary.name))
    };
    Ok(try_join_all(list(engine).await?.into_iter().map(is_member)).await?.into_iter().flatten().collect())
}

/// Without a node's container to read it through, a helper mounts its volume.
async fn stored_record(engine: &Engine, cluster: &str, inventory: &Inventory) -> Result<Option<Record>> {
    let is_bare = inventory.has_record_volume && inventory.nodes.values().all(|node| node.container.is_none());
    let Some(node) = inventory.nodes.values().next().filter(|_| is_bare && inventory.scratch.is_none()) else {
        return observe::record(engine, inventory).await;
    };
    let volume = volumes::name(Purpose::Record, cluster, None, inventory.generation);
    let binds = Some(vec![engine.volume_bind(&volume, RECORD_MOUNT, &["ro"])]);
    let reader = engine.helper(cluster, &node.birth.image.id, &["true"], HostConfig { binds, ..Default::default() });
    // The image may be gone too.
    let Some(reader) = found(reader.await)? else { return Ok(None) };
    observe::record_in(engine, &reader.name).await
}

pub fn unknown(cluster: &str) -> Error {
    Error::failed(format!("there is no cluster `{cluster}`"), "`rkind get clusters` lists them")
}

/// What was last applied, without its secrets.
pub async fn recorded(engine: &Engine, cluster: &str) -> Result<Request> {
    let inventory = observe::objects(engine, cluster).await?;
    if inventory.is_empty() {
        return Err(unknown(cluster));
    }
    let why =
        if inventory.foreign { "kind made it" } else { "it is half made, or its containers and its image are gone" };
    let missing = || {
        Error::failed(
            format!("the cluster `{cluster}` has no recorded spec: {why}"),
            "apply its manifest, or delete it",
        )
    };
    Ok(stored_record(engine, cluster, &inventory).await?.ok_or_else(missing)?.request)
}

/// Removes all that there is of a cluster, and returns its containers' names. `owner` must be who made it.
pub async fn delete(engine: &Engine, cluster: &str, owner: Option<&str>, progress: &Progress) -> Result<Vec<String>> {
    let work = async {
        let inventory = observe::objects(engine, cluster).await?;
        match inventory.refusal_of(cluster, owner) {
            Some(refusal) if owner.is_some() || !inventory.foreign => Err(Error::Blocked(vec![refusal])),
            _ => wipe(engine, cluster).await,
        }
    };
    let removed = lease::hold(engine, &lease::cluster_key(cluster), cluster, progress, work).await?;
    lease::clear_stale(engine, cluster, progress).await?;
    Ok(removed)
}

/// Deletes the cluster if `run` founded it.
pub async fn discard(engine: &Engine, cluster: &str, run: Option<&str>, progress: &Progress) -> Result<()> {
    let inventory = observe::objects(engine, cluster).await?;
    if inventory
        .identity
        .map(|identity| identity.founded_by)
        .or(inventory.scratch)
        .is_some_and(|founder| Some(founder.as_str()) == run)
    {
        delete(engine, cluster, None, progress).await?;
    }
    Ok(())
}

pub(super) async fn wipe(engine: &Engine, cluster: &str) -> Result<Vec<String>> {
    let (by_kind, by_rkind) = (format!("{}={cluster}", labels::KIND_CLUSTER), format!("{}={cluster}", labels::CLUSTER));
    // Marked first and unmarked last, so that what a kill leaves is never healed.
    let scratch = Purpose::Scratch.name(&[cluster]);
    engine.create_volume(&scratch, Purpose::Scratch.labels(&[(labels::CLUSTER, cluster)])).await?;
    let mut removed = BTreeSet::new();
    // A request of a killed run may still bring a container into being.
    loop {
        let (nodes, own) = tokio::try_join!(engine.containers(Some(&by_kind)), engine.containers(Some(&by_rkind)))?;
        let names: BTreeSet<&str> = nodes.iter().chain(&own).map(container_name).collect();
        if names.is_empty() {
            break;
        }
        try_join_all(names.iter().map(|name| engine.remove_container(name))).await?;
        removed.extend(nodes.iter().map(|node| container_name(node).to_owned()));
    }
    let mut volumes = engine.volumes(&by_rkind).await?;
    volumes.retain(|volume| !matches!(Purpose::of(&volume.labels), Some(Purpose::Lock | Purpose::Scratch)));
    // kind on Podman labels a node's volume with the node's name.
    for name in removed.iter().filter(|_| engine.host.flavor == crate::model::host::Flavor::Podman) {
        volumes.extend(engine.volumes(&format!("{name}=true")).await?);
    }
    try_join_all(volumes.iter().map(|volume| engine.remove_volume(&volume.name))).await?;
    tokio::try_join!(network::remove_own(engine, cluster), super::snapshots::remove_unfinished(engine, cluster))?;
    engine.remove_volume(&scratch).await?;
    Ok(removed.into_iter().collect())
}

pub async fn stop(engine: &Engine, cluster: &str, progress: &Progress) -> Result<()> {
    let work = async {
        let (members, inventory) = tokio::try_join!(members(engine, Some(cluster)), observe::objects(engine, cluster))?;
        if members.is_empty() {
            return Err(unknown(cluster));
        }
        let mut refusals = Vec::from_iter(inventory.refusal_of(cluster, None));
        let names: Vec<String> =
            members.into_iter().map(|member| member.name).chain(inventory.sidecars.keys().cloned()).collect();
        refusals.extend(observe::with_files(engine, cluster, inventory).await?.0.lost_by_stopping());
        if !refusals.is_empty() {
            return Err(Error::Blocked(refusals));
        }
        let stop = async |name: &String| {
            let activity = progress.begin(format!("stop {name}"));
            Node { engine, name }.stop().await.map(|()| activity.done())
        };
        try_join_all(names.iter().map(stop)).await.map(drop)
    };
    lease::hold(engine, &lease::cluster_key(cluster), cluster, progress, work).await
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// From where rkind runs.
    Host,
    /// From a container on the cluster's network, by name.
    Network,
    /// From a pod of a cluster on the same network, by the fixed address.
    Address,
}

/// The administrator's credentials, of a cluster made by rkind or by kind.
pub async fn credentials(engine: &Engine, cluster: &str, reach: Reach) -> Result<Credentials> {
    let (members, inventory) = tokio::try_join!(members(engine, Some(cluster)), observe::objects(engine, cluster))?;
    let first =
        members.iter().find(|member| member.role == Some(Role::ControlPlane)).ok_or_else(|| unknown(cluster))?;
    let unfinished = || Error::failed(format!("the cluster `{cluster}` is half made"), "apply its manifest again");
    let text = engine
        .read_file(&first.name, "/etc/kubernetes/admin.conf")
        .await?
        .filter(|_| inventory.scratch.is_none())
        .ok_or_else(unfinished)?;
    let holder = members.iter().find(|member| member.role.is_none()).unwrap_or(first);
    let server = match (reach, inventory.foreign) {
        (Reach::Network, true) => Some(Server::at(format!("https://{}:6443", holder.name))),
        (Reach::Network, false) => Some(Server::at(format!("https://{}", names::api_endpoint(cluster)))),
        (Reach::Address, _) => Server::at_fixed_address(&inventory),
        (Reach::Host, true) => holder.api.map(|address| Server::at(format!("https://{address}"))),
        (Reach::Host, false) => Server::locate(&engine.host, &inventory).await,
    };
    let server = server.ok_or_else(|| {
        Error::failed(format!("the cluster `{cluster}` is not running"), format!("run `rkind start {cluster}`"))
    })?;
    Credentials::from_admin_conf(&text, &names::context(cluster), &server.url, server.tls_name)
        .map_err(|why| Error::failed(format!("cannot read the credentials of `{cluster}`: {why}"), ""))
}
