//! A node image's pod images, unpacked once and shared read-only by every node of that image.
//!
//! Two volumes make a cache: the data, and an index that is created once the data is whole. The
//! index's labels hold the image's facts, which spares each run a container to read them from.

use bollard::models::HostConfig;

use super::engine::Engine;
use super::labels::{self, Purpose};
use super::progress::Progress;
use super::{Error, Result, lease, random_id};
use crate::model::images::ImageFacts;

/// Where nodes mount the cache. Their `/var` links to it.
pub const MOUNT: &str = "/kind/cache";

fn key(image_id: &str) -> &str {
    let digest = image_id.trim_start_matches("sha256:");
    digest.get(..16).unwrap_or(digest)
}

pub fn volume(image_id: &str) -> String {
    Purpose::Cache.name(&[key(image_id)])
}

fn index_volume(image_id: &str) -> String {
    Purpose::CacheIndex.name(&[key(image_id)])
}

/// The image's facts, if its cache is whole.
async fn indexed(engine: &Engine, image_id: &str) -> Result<Option<ImageFacts>> {
    let volumes = engine.volumes(&format!("{}={image_id}", labels::IMAGE)).await?;
    let of = |purpose| volumes.iter().find(|volume| Purpose::of(&volume.labels) == Some(purpose));
    match (of(Purpose::Cache), of(Purpose::CacheIndex)) {
        (Some(data), Some(index)) if data.labels.get(labels::RUN) == index.labels.get(labels::RUN) => {
            labels::from_json(&index.name, &index.labels, labels::FACTS)
        }
        _ => Ok(None),
    }
}

/// Nothing if the engine lacks the image.
pub async fn facts(engine: &Engine, cluster: &str, reference: &str) -> Result<Option<ImageFacts>> {
    let Some(image) = engine.image(reference).await? else { return Ok(None) };
    let id = image.id.unwrap_or_default();
    if let Some(facts) = indexed(engine, &id).await? {
        return Ok(Some(facts));
    }
    let reader = engine.helper(cluster, &id, &["true"], HostConfig::default()).await?;
    let (mut kind, containerd) = tokio::try_join!(
        engine.read_folder(&reader.name, "/kind"),
        engine.read_file(&reader.name, "/etc/containerd/config.toml")
    )?;
    let unfit = |why: &str| {
        Error::failed(
            format!("`{reference}` is not a kind node image: {why}"),
            "use a `kindest/node` image, or one from `kind build node-image`",
        )
    };
    let config = image.config.unwrap_or_default();
    Ok(Some(ImageFacts {
        id,
        version: kind
            .get("version")
            .ok_or_else(|| unfit("it has no `/kind/version`"))?
            .parse()
            .map_err(|why: String| unfit(&why))?,
        entrypoint: config.entrypoint.into_iter().chain(config.cmd).flatten().collect(),
        containerd_config: containerd.ok_or_else(|| unfit("it has no `/etc/containerd/config.toml`"))?,
        cni_manifest: kind.remove("manifests/default-cni.yaml").unwrap_or_default(),
        storage_manifest: kind.remove("manifests/default-storage.yaml").unwrap_or_default(),
    }))
}

pub(super) async fn ensure(engine: &Engine, cluster: &str, image: &ImageFacts, progress: &Progress) -> Result<()> {
    if indexed(engine, &image.id).await?.is_some() {
        return Ok(());
    }
    lease::hold(engine, &lock_key(&image.id), cluster, progress, async {
        if indexed(engine, &image.id).await?.is_none() {
            let activity = progress.begin(format!("unpack the pod images of {}, once for this engine", image.version));
            build(engine, cluster, image).await?;
            activity.done();
        }
        Ok(())
    })
    .await
}

fn lock_key(image_id: &str) -> String {
    format!("cache_{}", key(image_id))
}

async fn build(engine: &Engine, cluster: &str, image: &ImageFacts) -> Result<()> {
    let name = volume(&image.id);
    engine.remove_volume(&index_volume(&image.id)).await?;
    // A killed run's builder may still be at work.
    for user in users(engine, &name).await?.iter().filter(|user| user.ends_with(&Purpose::Helper.to_string())) {
        engine.remove_container(user).await?;
    }
    // Without users it may be half copied, which the script could not tell. With users it was whole once.
    if users(engine, &name).await?.is_empty() {
        engine.remove_volume(&name).await?;
    }
    let data = engine
        .create_volume(&name, Purpose::Cache.labels(&[(labels::IMAGE, &image.id), (labels::RUN, &random_id())]))
        .await?;
    let host_config = HostConfig {
        network_mode: Some("none".into()),
        ..engine.privileged_host_config(vec![engine.volume_bind(&name, "/var", &[])])
    };
    let command = ["bash", "-c", include_str!("scripts/build-cache.sh"), "build-cache", MOUNT];
    engine
        .helper(cluster, &image.id, &command, host_config)
        .await?
        .run()
        .await?
        .checked(&name, "unpack the pod images")?;
    let run = data.labels.get(labels::RUN).map_or("", String::as_str);
    let marks = [(labels::IMAGE, image.id.as_str()), (labels::RUN, run), (labels::FACTS, &labels::to_json(image))];
    engine.create_volume(&index_volume(&image.id), Purpose::CacheIndex.labels(&marks)).await.map(drop)
}

async fn users(engine: &Engine, volume: &str) -> Result<Vec<String>> {
    let containers = engine.containers(Some(labels::FORMAT)).await?;
    let mounts_it = |container: &&bollard::models::ContainerSummary| {
        container.mounts.iter().flatten().any(|mount| mount.name.as_deref() == Some(volume))
    };
    Ok(containers
        .iter()
        .filter(mounts_it)
        .map(|container| super::engine::container_name(container).to_owned())
        .collect())
}

#[derive(Debug, serde::Serialize)]
pub struct Entry {
    pub volume: String,
    pub image: String,
    /// Absent while the cache is not whole.
    pub version: Option<String>,
    /// The clusters with a node whose `/var` links to it, whether or not the node has a container.
    pub clusters: Vec<String>,
}

pub async fn list(engine: &Engine) -> Result<Vec<Entry>> {
    let volumes = engine.volumes(labels::FORMAT).await?;
    let mut entries = Vec::new();
    for cache in volumes.iter().filter(|volume| Purpose::of(&volume.labels) == Some(Purpose::Cache)) {
        let image = cache.labels.get(labels::IMAGE).cloned().unwrap_or_default();
        let mut clusters = std::collections::BTreeSet::new();
        for volume in &volumes {
            let birth: Option<crate::model::inventory::Birth> =
                labels::from_json(&volume.name, &volume.labels, labels::BIRTH)?;
            if birth.is_some_and(|birth| birth.cached && birth.image.id == image) {
                clusters.extend(volume.labels.get(labels::CLUSTER).cloned());
            }
        }
        let version = indexed(engine, &image).await?.map(|facts| facts.version.to_string());
        entries.push(Entry { volume: cache.name.clone(), image, version, clusters: clusters.into_iter().collect() });
    }
    entries.sort_by(|a, b| a.version.cmp(&b.version));
    Ok(entries)
}

/// Removes the caches that no node uses, and returns them.
pub async fn prune(engine: &Engine, progress: &Progress) -> Result<Vec<Entry>> {
    // Nodes are reserved under the network's lock, so none appears in between.
    lease::hold(engine, super::network::LOCK, "", progress, async {
        let mut unused = list(engine).await?;
        unused.retain(|entry| entry.clusters.is_empty());
        for entry in &unused {
            engine.remove_volume(&index_volume(&entry.image)).await?;
            engine.remove_volume(&entry.volume).await?;
        }
        Ok(unused)
    })
    .await
}
