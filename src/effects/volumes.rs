//! A cluster's volumes. A restore makes a new generation of them; the highest that is whole counts.

use bollard::models::Volume;
use futures::future::try_join_all;

use super::Result;
use super::engine::{Engine, container_name};
use super::labels::{self, Labels, Purpose};
use crate::model::inventory::{Birth, Identity};

pub fn name(purpose: Purpose, cluster: &str, node: Option<&str>, generation: u32) -> String {
    let generation = (generation > 0).then(|| generation.to_string());
    purpose.name(&[Some(cluster), node, generation.as_deref()].into_iter().flatten().collect::<Vec<_>>())
}

/// Nothing for what belongs to every generation, such as a lock.
fn generation_of(labels: &Labels) -> Option<u32> {
    labels.get(labels::GENERATION)?.parse().ok()
}

/// It is the unfinished generation that has a marker, so that pruning unused volumes cannot mislead.
pub fn current_generation<'a>(volumes: impl Iterator<Item = &'a Volume> + Clone) -> u32 {
    let marked: Vec<_> =
        volumes.clone().filter(|volume| is_marker(volume)).filter_map(|volume| generation_of(&volume.labels)).collect();
    volumes
        .filter_map(|volume| generation_of(&volume.labels))
        .filter(|generation| !marked.contains(generation))
        .max()
        .unwrap_or(0)
}

fn is_marker(volume: &Volume) -> bool {
    Purpose::of(&volume.labels) == Some(Purpose::Filling)
}

pub fn is_leftover(labels: &Labels, current: u32) -> bool {
    generation_of(labels).is_some_and(|own| own != current)
}

pub async fn create(
    engine: &Engine,
    cluster: &str,
    generation: u32,
    identity: &Identity,
    births: &[Birth],
) -> Result<()> {
    let (identity, number) = (labels::to_json(identity), generation.to_string());
    let of_cluster = [(labels::CLUSTER, cluster), (labels::IDENTITY, &identity), (labels::GENERATION, &number)];
    let of_node = async |birth: &Birth| {
        let json = labels::to_json(birth);
        let marks = [&of_cluster[..], &[(labels::BIRTH, json.as_str())]].concat();
        // A node without its data volume counts as lost, so that one comes first.
        for purpose in [Purpose::Data, Purpose::Identity] {
            engine
                .create_volume(&name(purpose, cluster, Some(&birth.name), generation), purpose.labels(&marks))
                .await?;
        }
        Ok(())
    };
    let record = async {
        engine
            .create_volume(&name(Purpose::Record, cluster, None, generation), Purpose::Record.labels(&of_cluster))
            .await
    };
    tokio::try_join!(try_join_all(births.iter().map(of_node)), record).map(drop)
}

pub async fn begin_filling(engine: &Engine, cluster: &str, generation: u32) -> Result<()> {
    let marks = Purpose::Filling.labels(&[(labels::CLUSTER, cluster), (labels::GENERATION, &generation.to_string())]);
    engine.create_volume(&name(Purpose::Filling, cluster, None, generation), marks).await.map(drop)
}

pub async fn switch_to(engine: &Engine, cluster: &str, generation: u32) -> Result<()> {
    engine.remove_volume(&name(Purpose::Filling, cluster, None, generation)).await
}

/// Removes the containers and volumes of every generation but the current one.
pub async fn sweep(engine: &Engine, cluster: &str) -> Result<()> {
    let selector = format!("{}={cluster}", labels::CLUSTER);
    let (containers, volumes) = tokio::try_join!(engine.containers(Some(&selector)), engine.volumes(&selector))?;
    let current = current_generation(volumes.iter());
    let containers = containers
        .iter()
        .filter(|container| container.labels.as_ref().is_some_and(|labels| is_leftover(labels, current)));
    try_join_all(containers.map(|container| engine.remove_container(container_name(container)))).await?;
    let (markers, others): (Vec<_>, Vec<_>) =
        volumes.iter().filter(|volume| is_leftover(&volume.labels, current)).partition(|volume| is_marker(volume));
    for group in [others, markers] {
        try_join_all(group.iter().map(|volume| engine.remove_with_users(&volume.name))).await?;
    }
    Ok(())
}
