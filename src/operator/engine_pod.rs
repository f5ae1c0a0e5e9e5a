//! Keeps a resource's engine pod, and all that goes with it.

use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::{Stream, StreamExt};
use ipnet::IpNet;
use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Event, Node, PersistentVolumeClaim, Pod, Secret, Service};
use kube::api::ListParams;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::engines::keys_in;
use super::owned::Owned;
use crate::effects::engine::ClientKeys;
use crate::effects::engine_keys;
use crate::model::api::{Cluster, ClusterSpec};
use crate::model::engine_pod::{self, Layout, RANGES, Ranges};
use crate::model::{addons, addressing, names};

/// No failure: the management cluster has yet to run the pod.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Waiting {
    pub reason: &'static str,
    pub message: String,
}

/// The resource of each engine pod that changes.
pub fn changes(client: Client) -> impl Stream<Item = ObjectRef<Cluster>> + Send + 'static {
    let pods = watcher(Api::<Pod>::all(client), watcher::Config::default().labels(engine_pod::SELECTOR));
    pods.default_backoff().touched_objects().filter_map(async |pod| {
        let pod = pod.ok()?;
        Some(ObjectRef::new(pod.annotations().get(engine_pod::RESOURCE)?).within(&pod.namespace()?))
    })
}

/// Adapts `spec` to the pod, and returns the engine's keys once it serves.
pub async fn keep(owned: Owned<'_>, layout: &Layout<'_>, spec: &mut ClusterSpec) -> Result<ClientKeys> {
    let name = &layout.name;
    let (claim, secret, service, set) = tokio::try_join!(
        owned.get::<PersistentVolumeClaim>(name),
        owned.get::<Secret>(name),
        owned.get::<Service>(name),
        owned.get::<StatefulSet>(name)
    )?;
    let ranges = match claim.as_ref().and_then(|claim| serde_json::from_str(claim.annotations().get(RANGES)?).ok()) {
        Some(chosen) => chosen,
        None => choose_ranges(&owned.context.client, spec).await?,
    };
    layout.adapt(spec, &ranges);
    let data = match secret.as_ref().and_then(|secret| secret.data.clone()) {
        Some(data) => data,
        None => engine_keys(&layout.host())?.into_iter().map(|(key, pem)| (key, ByteString(pem.into()))).collect(),
    };
    let keys = keys_in(owned.keep(secret, json!({"metadata": {"name": name}, "data": data})).await?)?;
    owned.keep(claim, layout.claim(&ranges)).await?;
    owned.keep(service, layout.service()).await?;
    let wanted = layout.stateful_set(&owned.context.engine_pods, &ranges, &names::digest(&keys.authority));
    let set = owned.keep(set, wanted).await?;
    match obstacle(owned, layout, &set).await? {
        Some((reason, message)) => Err(Waiting { reason, message }.into()),
        None => Ok(keys),
    }
}

async fn obstacle(owned: Owned<'_>, layout: &Layout<'_>, set: &StatefulSet) -> Result<Option<(&'static str, String)>> {
    let (name, status) = (layout.pod_name(), set.status.clone().unwrap_or_default());
    let Some(pod) = owned.api::<Pod>().get_opt(&name).await? else {
        // A quota or an admission policy that refuses the pod leaves no other trace.
        let selector = format!("involvedObject.uid={},reason=FailedCreate", set.uid().unwrap_or_default());
        let refusals = owned.api::<Event>().list(&ListParams::default().fields(&selector)).await?;
        let last =
            refusals.into_iter().max_by_key(|event| event.last_timestamp.clone()).and_then(|event| event.message);
        return Ok(Some(match last {
            Some(why) => ("EngineRefused", why),
            None => ("EngineStarting", format!("the engine's pod `{name}` is starting")),
        }));
    };
    let is_current = status.observed_generation == set.metadata.generation
        && pod.labels().get("controller-revision-hash") == status.update_revision.as_ref();
    let replaced = || (!is_current).then(|| ("EngineStarting", format!("the engine's pod `{name}` is being replaced")));
    Ok(engine_pod::obstacle(&pod).or_else(replaced))
}

async fn choose_ranges(client: &Client, spec: &ClusterSpec) -> Result<Ranges> {
    let nodes = Api::<Node>::all(client.clone()).list(&ListParams::default().limit(20)).await?.items;
    let api = Api::<Service>::namespaced(client.clone(), "default").get("kubernetes").await?;
    // Some CNIs ignore the Nodes' ranges, so the operator's own address counts too.
    let addresses = nodes
        .iter()
        .flat_map(|node| node.status.iter().flat_map(|status| &status.addresses).flatten())
        .map(|address| address.address.clone())
        .chain(api.spec.and_then(|spec| spec.cluster_ips).into_iter().flatten())
        .chain(std::env::var("POD_IP"));
    let stated = [&spec.networking.pod_subnet, &spec.networking.service_subnet, &spec.networking.node_subnet];
    let taken: Vec<IpNet> = addresses
        .filter_map(|address| address.parse::<std::net::IpAddr>().ok().map(IpNet::from))
        .chain(nodes.iter().flat_map(addons::pod_ranges))
        .chain(stated.into_iter().flatten().flat_map(|list| addressing::ranges(list)))
        .collect();
    Ranges::apart_from(&taken).context("the management cluster and the resource leave no private range free")
}

/// The cluster's data goes with the claim, so the engine need not answer.
pub async fn remove(owned: Owned<'_>, layout: &Layout<'_>) -> Result<()> {
    let name = &layout.name;
    loop {
        let gone = tokio::try_join!(
            owned.remove::<StatefulSet>(name),
            owned.remove::<PersistentVolumeClaim>(name),
            owned.remove::<Service>(name),
            owned.remove::<Secret>(name)
        )?;
        if gone == (true, true, true, true) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
