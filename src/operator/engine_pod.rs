//! Keeps a resource's engine pod, and all that goes with it.

use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::{Stream, StreamExt};
use ipnet::IpNet;
use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Event, Node, PersistentVolumeClaim, Pod, Secret, Service};
use kube::api::{DeleteParams, ListParams};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::engines::keys_in;
use super::owned::{Kind, Owned};
use crate::effects::engine::ClientKeys;
use crate::effects::{Error, engine_keys};
use crate::model::api::{Cluster, ClusterSpec};
use crate::model::engine_pod::{self, KEYS, Layout, RANGES, Ranges, TEMPLATE, Waiting};
use crate::model::problem::Field;
use crate::model::{addons, addressing, names};

/// The resource of each engine pod that changes.
pub fn changes(client: Client) -> impl Stream<Item = ObjectRef<Cluster>> + Send + 'static {
    let pods = watcher(Api::<Pod>::all(client), watcher::Config::default().labels(engine_pod::SELECTOR));
    pods.default_backoff().touched_objects().filter_map(async |pod| {
        let pod = pod.ok()?;
        Some(ObjectRef::new(pod.annotations().get(engine_pod::RESOURCE)?).within(&pod.namespace()?))
    })
}

pub struct Serving {
    pub keys: ClientKeys,
    /// The pod is not what the resource asks for by now.
    pub is_outdated: bool,
}

/// Adapts `spec` to the pod. Fails with [`Waiting`] until the pod serves.
pub async fn keep(owned: Owned<'_>, layout: &Layout<'_>, spec: &mut ClusterSpec) -> Result<Serving> {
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
    keep_as_specified(owned, claim, layout.claim(&ranges)).await?;
    keep_as_specified(owned, service, layout.service()).await?;
    let wanted = layout.stateful_set(&owned.context.engine_pods, &ranges, &names::digest(&keys.authority));
    let annotations = wanted["spec"]["template"]["metadata"]["annotations"].clone();
    let is_scaled = |set: &StatefulSet| set.spec.as_ref().and_then(|spec| spec.replicas) == Some(1);
    let set = keep_as_specified(owned, set.filter(is_scaled), wanted).await?;
    let Some(pod) = owned.api::<Pod>().get_opt(&layout.pod_name()).await? else {
        return Err(without_pod(owned, layout, &set).await?.into());
    };
    let differs = |key: &str| pod.annotations().get(key).map(String::as_str) != annotations[key].as_str();
    match engine_pod::obstacle(&pod) {
        // It serves nobody, so nothing is lost with it.
        obstacle if differs(KEYS) || obstacle.is_some() && differs(TEMPLATE) => {
            Err(replace(owned, layout).await?.into())
        }
        Some(waiting) => Err(waiting.into()),
        None => Ok(Serving { keys, is_outdated: differs(TEMPLATE) }),
    }
}

/// What the API server refuses of these objects comes from `spec.engine`.
async fn keep_as_specified<K: Kind>(owned: Owned<'_>, present: Option<K>, wanted: Value) -> Result<K> {
    let name = wanted["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    owned.keep(present, wanted).await.map_err(|error| match error.downcast_ref() {
        Some(kube::Error::Api(status)) if [400, 403, 422].contains(&status.code) => {
            let message = format!("the {} `{name}` is refused: {}", K::kind(&()), status.message);
            Error::Invalid(vec![Field::at("engine").error(message, "correct it, or take the edit back")]).into()
        }
        _ => error,
    })
}

pub async fn replace(owned: Owned<'_>, layout: &Layout<'_>) -> Result<Waiting> {
    let name = layout.pod_name();
    owned.api::<Pod>().delete(&name, &DeleteParams::default()).await?;
    Ok(Waiting::replacing(&name))
}

/// A quota or an admission policy that refuses the pod leaves no trace but an event.
async fn without_pod(owned: Owned<'_>, layout: &Layout<'_>, set: &StatefulSet) -> Result<Waiting> {
    let selector = format!("involvedObject.uid={},reason=FailedCreate", set.uid().unwrap_or_default());
    let refusals = owned.api::<Event>().list(&ListParams::default().fields(&selector)).await?;
    Ok(match refusals.into_iter().max_by_key(|event| event.last_timestamp.clone()).and_then(|event| event.message) {
        Some(message) => Waiting { reason: "EngineRefused", message },
        None => Waiting::starting(&layout.pod_name()),
    })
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
