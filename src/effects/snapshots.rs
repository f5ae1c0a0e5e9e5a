//! Snapshots: a copy of every volume of a cluster, and an index that is made once the copy is whole.

use std::collections::HashSet;

use bollard::models::{HostConfig, Volume};
use futures::future::{join_all, try_join_all};

use super::engine::Engine;
use super::labels::{self, Purpose};
use super::progress::{Event, Progress};
use super::{Error, Result, clusters, lease, now, observe, ports, volumes};
use crate::model::api::Protocol;
use crate::model::inventory::{Identity, Inventory, State};
use crate::model::manifest::Request;
use crate::model::names;
use crate::model::snapshot::Snapshot;
use crate::model::validate::host_ports;

fn volume(purpose: Purpose, cluster: &str, name: &str) -> String {
    purpose.name(&[cluster, name])
}

fn parse(volume: &Volume) -> Result<Option<Snapshot>> {
    labels::from_json(&volume.name, &volume.labels, labels::SNAPSHOT)
}

/// Only whole ones, oldest first.
pub async fn list(engine: &Engine) -> Result<Vec<Snapshot>> {
    let volumes = engine.volumes(labels::SNAPSHOT_OF).await?;
    let mut all = volumes.iter().filter_map(|volume| parse(volume).transpose()).collect::<Result<Vec<Snapshot>>>()?;
    all.retain(|snapshot| {
        volumes.iter().any(|data| data.name == volume(Purpose::Snapshot, &snapshot.request.name, &snapshot.name))
    });
    all.sort_by(|a, b| (&a.request.name, &a.taken).cmp(&(&b.request.name, &b.taken)));
    Ok(all)
}

async fn find(engine: &Engine, cluster: &str, name: &str) -> Result<Option<Snapshot>> {
    Ok(list(engine).await?.into_iter().find(|snapshot| snapshot.request.name == cluster && snapshot.name == name))
}

fn unknown(cluster: &str, name: &str) -> Error {
    Error::failed(format!("the cluster `{cluster}` has no snapshot `{name}`"), "`rkind snapshot list` lists them")
}

async fn own(engine: &Engine, cluster: &str) -> Result<Inventory> {
    let inventory = observe::objects(engine, cluster).await?;
    inventory.refusal_of(cluster, None).map_or(Ok(inventory), |refusal| Err(Error::Blocked(vec![refusal])))
}

pub async fn save(engine: &Engine, cluster: &str, name: &str, progress: &Progress) -> Result<()> {
    if !names::is_dns_subdomain(name) || name.len() > 63 {
        return Err(Error::failed(
            format!("`{name}` cannot be a snapshot's name"),
            "use up to 63 lower-case letters, digits, `-` and `.`",
        ));
    }
    let work = async {
        let inventory = observe::with_files(engine, cluster, own(engine, cluster).await?).await?.0;
        if inventory.is_empty() {
            return Err(clusters::unknown(cluster));
        }
        let unfit = |why| Error::failed(format!("cannot save `{cluster}`: {why}"), "apply its manifest first");
        let snapshot = Snapshot::of(&inventory, name, format!("{:.0}", now())).map_err(unfit)?;
        if find(engine, cluster, name).await?.is_some() {
            return Err(Error::failed(
                format!("the snapshot `{name}` exists"),
                format!("choose another name, or run `rkind snapshot delete {cluster} {name}`"),
            ));
        }
        remove(engine, cluster, name).await?;
        let (data, activity) =
            (volume(Purpose::Snapshot, cluster, name), progress.begin(format!("save the snapshot {name}")));
        engine.create_volume(&data, Purpose::Snapshot.labels(&[(labels::SNAPSHOT_OF, cluster)])).await?;
        let copied = frozen(engine, &inventory, copy(engine, &snapshot, inventory.generation, "save")).await;
        if copied.is_err() {
            remove(engine, cluster, name).await?;
            return copied;
        }
        let marks = Purpose::SnapshotIndex
            .labels(&[(labels::SNAPSHOT_OF, cluster), (labels::SNAPSHOT, &labels::to_json(&snapshot))]);
        engine.create_volume(&volume(Purpose::SnapshotIndex, cluster, name), marks).await.map(|_| activity.done())
    };
    lease::hold(engine, &lease::cluster_key(cluster), cluster, progress, work).await
}

/// Runs `work` while no node can write, so that all are copied as of one moment.
async fn frozen(engine: &Engine, inventory: &Inventory, work: impl Future<Output = Result<()>>) -> Result<()> {
    let running: Vec<String> =
        inventory.nodes.iter().filter(|(_, node)| node.is(State::Running)).map(|(name, _)| name.clone()).collect();
    let (thaw, thawing) = tokio::sync::oneshot::channel::<()>();
    let (done, thawed) = tokio::sync::oneshot::channel();
    let (own, names) = (engine.clone(), running.clone());
    // A task of its own, so that an interruption thaws them too.
    engine.tidy(async move {
        let _ = thawing.await;
        for name in names {
            let _ = own.unpause_container(&name).await;
        }
        let _ = done.send(());
    });
    let paused =
        join_all(running.iter().map(|name| engine.pause_container(name))).await.into_iter().collect::<Result<()>>();
    let outcome = if paused.is_ok() { work.await } else { paused };
    drop(thaw);
    let _ = thawed.await;
    outcome
}

/// Copies between the snapshot and one generation of the cluster's volumes.
async fn copy(engine: &Engine, snapshot: &Snapshot, generation: u32, direction: &str) -> Result<()> {
    let cluster = snapshot.request.name.as_str();
    let (of_cluster, of_snapshot): (&[&str], &[&str]) =
        if direction == "save" { (&["ro", "nocopy"], &["nocopy"]) } else { (&["nocopy"], &["ro", "nocopy"]) };
    let of_nodes = snapshot
        .nodes
        .iter()
        .flat_map(|node| [Purpose::Data, Purpose::Identity].map(|purpose| (purpose, Some(node.name.as_str()))));
    let bind = |(purpose, node): (Purpose, Option<&str>)| {
        engine.volume_bind(
            &volumes::name(purpose, cluster, node, generation),
            &format!("/cluster/{}.{purpose}", node.unwrap_or_default()).replace("/.", "/"),
            of_cluster,
        )
    };
    let mut binds: Vec<String> = of_nodes.chain([(Purpose::Record, None)]).map(bind).collect();
    binds.push(engine.volume_bind(&volume(Purpose::Snapshot, cluster, &snapshot.name), "/snapshot", of_snapshot));
    let host_config = HostConfig { network_mode: Some("none".into()), ..engine.privileged_host_config(binds) };
    let command = ["bash", "-c", include_str!("scripts/copy.sh"), "copy", direction];
    let helper = engine.helper(cluster, &snapshot.nodes[0].image.id, &command, host_config).await?;
    helper.run().await?.checked(cluster, &format!("{direction} the volumes")).map(drop)
}

/// Fills a new generation of volumes and switches to it. Applying the returned request then starts the nodes.
pub async fn restore(engine: &Engine, cluster: &str, name: &str, progress: &Progress) -> Result<Request> {
    let work = async {
        let (mut snapshot, inventory) =
            (find(engine, cluster, name).await?.ok_or_else(|| unknown(cluster, name))?, own(engine, cluster).await?);
        let activity = progress.begin(format!("restore the snapshot {name}"));
        for node in &mut snapshot.nodes {
            if engine.image(&node.image.id).await?.is_none() {
                node.image.id = engine.fetch(&node.image.reference, &activity).await?;
            }
        }
        if inventory.scratch.is_some() {
            clusters::wipe(engine, cluster).await?;
        }
        volumes::sweep(engine, cluster).await?;
        let generation = own(engine, cluster).await?.generation + 1;
        replace_taken_ports(engine, &mut snapshot.request, progress).await?;
        let identity = Identity { api_port: api_port(engine, &snapshot, &inventory)?, ..snapshot.identity.clone() };
        volumes::begin_filling(engine, cluster, generation).await?;
        volumes::create(engine, cluster, generation, &identity, &snapshot.nodes).await?;
        let copied = copy(engine, &snapshot, generation, "restore").await;
        if copied.is_ok() {
            volumes::switch_to(engine, cluster, generation).await?;
        }
        volumes::sweep(engine, cluster).await?;
        copied.map(|()| activity.done())?;
        snapshot.request.spec.stopped = false;
        Ok(snapshot.request)
    };
    lease::hold(engine, &lease::cluster_key(cluster), cluster, progress, work).await
}

/// Gives each port that the spec names, and that another holds by now, a free one.
async fn replace_taken_ports(engine: &Engine, request: &mut Request, progress: &Progress) -> Result<()> {
    let containers = engine.containers(None).await?;
    let mut taken: HashSet<u16> = host_ports(request).iter().map(|(_, wanted)| wanted.port).collect();
    for (_, wanted) in host_ports(request) {
        if let Some(holder) = ports::holder(engine, &request.name, &wanted, &containers) {
            let address = wanted.address.to_string();
            let free = ports::free(engine, &address, wanted.protocol, ports::FOR_MAPPINGS, wanted.port, &taken)?;
            taken.insert(free);
            request
                .spec
                .host_ports_mut()
                .filter(|port| **port == i32::from(wanted.port))
                .for_each(|port| *port = free.into());
            let message = format!("host port {} is held by {holder}, so {} gets {free}", wanted.port, wanted.holder);
            progress.report(Event::Warning(message));
        }
    }
    Ok(())
}

/// The snapshot's port, unless something other than the cluster itself has taken it since.
fn api_port(engine: &Engine, snapshot: &Snapshot, live: &Inventory) -> Result<u16> {
    let port = snapshot.identity.api_port;
    if live.endpoint_holder().and_then(|(container, _)| container.api).is_some_and(|address| address.port() == port) {
        return Ok(port);
    }
    ports::free(
        engine,
        snapshot.request.spec.networking.api_address(),
        Protocol::Tcp,
        ports::FOR_APIS,
        port - ports::FOR_APIS.start,
        &HashSet::new(),
    )
}

pub async fn delete(engine: &Engine, cluster: &str, name: &str, progress: &Progress) -> Result<()> {
    let work = async {
        let volumes = engine.volumes(&format!("{}={cluster}", labels::SNAPSHOT_OF)).await?;
        if !volumes.iter().any(|own| {
            [Purpose::Snapshot, Purpose::SnapshotIndex]
                .map(|purpose| volume(purpose, cluster, name))
                .contains(&own.name)
        }) {
            return Err(unknown(cluster, name));
        }
        remove(engine, cluster, name).await
    };
    lease::hold(engine, &lease::cluster_key(cluster), cluster, progress, work).await
}

async fn remove(engine: &Engine, cluster: &str, name: &str) -> Result<()> {
    engine.remove_volume(&volume(Purpose::SnapshotIndex, cluster, name)).await?;
    engine.remove_with_users(&volume(Purpose::Snapshot, cluster, name)).await
}

/// Removes what killed saves of the cluster left. The caller holds its lock.
pub(super) async fn remove_unfinished(engine: &Engine, cluster: &str) -> Result<()> {
    let all = engine.volumes(&format!("{}={cluster}", labels::SNAPSHOT_OF)).await?;
    let has_index = |data: &Volume| all.iter().any(|index| index.name == format!("{}-index", data.name));
    let unfinished = all.iter().filter(|data| Purpose::of(&data.labels) == Some(Purpose::Snapshot) && !has_index(data));
    try_join_all(unfinished.map(|data| engine.remove_with_users(&data.name))).await.map(drop)
}
