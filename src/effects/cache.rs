//! A node image's pod images, unpacked once and shared read-only by every node of that image.
//!
//! Two volumes make a cache: the data, and an index that is created once the data is whole. The
//! index's labels hold the image's facts, which spares each run a container to read them from.

use std::collections::BTreeSet;

use bollard::models::HostConfig;

use super::engine::Engine;
use super::labels::{self, Purpose};
use super::progress::Progress;
use super::{Error, Result, lease, random_id};
use crate::model::images::ImageFacts;
use crate::model::inventory::Birth;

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
    Ok(Some(ImageFacts {
        id,
        version: kind
            .get("version")
            .ok_or_else(|| unfit("it has no `/kind/version`"))?
            .parse()
            .map_err(|why: String| unfit(&why))?,

        containerd_config: containerd.ok_or_else(|| unfit("it has no `/etc/containerd/config.toml`"))?,
        cni_manifest: kind.remove("manifests/default-cni.yaml").unwrap_or_default(),
        storage_manifest: kind.remove("manifests/default-storage.yaml").unwrap_or_default(),
    }))
}

pub(super) async fn ensure(
    engine: &Engine,
    cluster: &str,
    image_id: &str,
    known: Option<&ImageFacts>,
    progress: &Progress,
) -> Result<()> {
    if indexed(engine, image_id).await?.is_some() {
        return Ok(());
    }
    // An upgraded node still links to the cache of its first image.
    let read = if known.is_none() { facts(engine, cluster, image_id).await? } else { None };
    let gone = || {
        Error::failed(
            format!("a node's cache is gone, and so is its image `{image_id}`"),
            "pull the image that the node was created with",
        )
    };
    let image = known.or(read.as_ref()).ok_or_else(gone)?;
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
    for user in engine.users_of(&name).await?.iter().filter(|user| user.ends_with(&Purpose::Helper.to_string())) {
        engine.remove_container(user).await?;
    }
    // Without users it may be half copied, which the script could not tell. With users it was whole once.
    if engine.users_of(&name).await?.is_empty() {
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

#[derive(Debug, serde::Serialize)]
pub struct Entry {
    pub volume: String,
    /// The pod images of a Kubernetes version, or what was pulled from a registry.
    pub holds: String,
    /// The clusters and snapshots that need it, whether or not their nodes have containers.
    pub users: BTreeSet<String>,
}

pub async fn list(engine: &Engine) -> Result<Vec<Entry>> {
    let (volumes, snapshots) = tokio::try_join!(engine.volumes(labels::FORMAT), super::snapshots::list(engine))?;
    let mut births: Vec<(String, Birth)> = Vec::new();
    for volume in &volumes {
        births.extend(volume.labels.get(labels::CLUSTER).cloned().zip(labels::from_json(
            &volume.name,
            &volume.labels,
            labels::BIRTH,
        )?));
    }
    for snapshot in snapshots {
        births.extend(
            snapshot.nodes.into_iter().map(|birth| (format!("{}/{}", snapshot.request.name, snapshot.name), birth)),
        );
    }
    let mut entries = Vec::new();
    for volume in &volumes {
        let (holds, users) = match (
            Purpose::of(&volume.labels),
            volume.labels.get(labels::IMAGE),
            volume.labels.get(labels::UPSTREAM),
        ) {
            (Some(Purpose::Cache), Some(image), _) => (
                indexed(engine, image)
                    .await?
                    .map_or("unfinished".into(), |facts| format!("pod images of {}", facts.version)),
                births
                    .iter()
                    .filter(|(_, birth)| birth.cache.as_ref() == Some(image))
                    .map(|(user, _)| user.clone())
                    .collect(),
            ),
            (Some(Purpose::PullCache), _, Some(upstream)) => {
                (format!("pulls from {upstream}"), engine.users_of(&volume.name).await?.into_iter().collect())
            }
            _ => continue,
        };
        entries.push(Entry { volume: volume.name.clone(), holds, users });
    }
    entries.sort_by(|a, b| a.holds.cmp(&b.holds));
    Ok(entries)
}

/// Removes the caches that nothing uses, and returns them.
pub async fn prune(engine: &Engine, progress: &Progress) -> Result<Vec<Entry>> {
    // Nodes are reserved under the network's lock, so none appears in between.
    lease::hold(engine, super::network::LOCK, "", progress, async {
        let mut unused = list(engine).await?;
        unused.retain(|entry| entry.users.is_empty());
        for entry in &unused {
            engine.remove_volume(&format!("{}-index", entry.volume)).await?;
            engine.remove_with_users(&entry.volume).await?;
        }
        Ok(unused)
    })
    .await
}
