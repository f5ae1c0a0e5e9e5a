//! Loads images into nodes: one export is streamed to all of them, without the layers that each has.

mod transfer;

use std::collections::HashSet;
use std::path::Path;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use tokio_util::io::ReaderStream;

use self::transfer::{SCRIPT, script};
use super::clusters::{self, Member};
use super::engine::Engine;
use super::error::Doing;
use super::progress::{Event, Progress};
use super::{Error, Result};
use crate::model::images;
use crate::model::problem::suggest;

/// The nodes named in `only`, or else all.
pub async fn targets(engine: &Engine, cluster: &str, only: &[String]) -> Result<Vec<String>> {
    let mut nodes: Vec<Member> = clusters::members(engine, Some(cluster)).await?;
    nodes.retain(|member| member.role.is_some());
    let known: Vec<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
    if known.is_empty() {
        return Err(Error::failed(
            format!("no nodes found for cluster {cluster:?}"),
            "`rkind get clusters` lists the clusters",
        ));
    }
    if let Some(unknown) = only.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Error::failed(format!("unknown node: {unknown:?}"), suggest(unknown, &known)));
    }
    nodes.retain(|node| only.is_empty() || only.contains(&node.name));
    let answers = try_join_all(nodes.iter().map(|node| node.takes_commands(engine))).await?;
    if let Some((node, _)) = nodes.iter().zip(answers).find(|(_, takes_commands)| !takes_commands) {
        return Err(Error::failed(format!("`{}` is not running", node.name), format!("run `rkind start {cluster}`")));
    }
    Ok(nodes.into_iter().map(|node| node.name).collect())
}

/// An image on the engine.
struct Local {
    /// As the engine knows it.
    source: String,
    /// As containerd knows it.
    name: String,
    id: String,
}

async fn find(engine: &Engine, reference: &str) -> Result<Local> {
    let absent = || Error::failed(format!("image: {reference:?} not present locally"), "build or pull it first");
    let image = engine.image(reference).await?.ok_or_else(absent)?;
    if let Some(architecture) = image.architecture.filter(|own| !own.is_empty() && *own != engine.host.architecture) {
        let message = format!("`{reference}` is for {architecture}, and the nodes are {}", engine.host.architecture);
        return Err(Error::failed(
            message,
            format!("build or pull it with `--platform linux/{}`", engine.host.architecture),
        ));
    }
    let (id, tags) = (image.id.unwrap_or_default(), image.repo_tags.unwrap_or_default());
    let source = images::tag_meant_by(reference, &tags)
        .ok_or_else(|| Error::failed(format!("`{reference}` has no tag that a pod could name"), "tag it"))?;
    Ok(Local { name: images::qualified(source), source: source.clone(), id })
}

/// What a node has.
struct Stock<'a> {
    node: &'a str,
    blobs: HashSet<String>,
    lacking: Vec<&'a Local>,
}

/// Of the nodes that lack an image.
async fn take_stock<'a>(engine: &Engine, locals: &'a [Local], nodes: &'a [String]) -> Result<Vec<Stock<'a>>> {
    let pairs: Vec<&str> = locals.iter().flat_map(|local| [local.name.as_str(), local.id.as_str()]).collect();
    let look = async |node| {
        let output = script(engine, node, "stock", &pairs, stream::empty()).await?;
        let blobs: HashSet<String> = output.lines().map(str::to_owned).collect();
        Ok::<_, Error>(Stock {
            node,
            lacking: locals.iter().filter(|local| !blobs.contains(&local.name)).collect(),
            blobs,
        })
    };
    let mut stocks = try_join_all(nodes.iter().map(String::as_str).map(look)).await?;
    stocks.retain(|stock| !stock.lacking.is_empty());
    Ok(stocks)
}

/// The nodes that lack one of the images as the engine has it now.
pub(super) async fn lacking(engine: &Engine, references: &[String], nodes: &[String]) -> Result<Vec<String>> {
    if try_join_all(references.iter().map(|reference| engine.image(reference))).await?.iter().any(Option::is_none) {
        return Ok(nodes.to_vec());
    }
    let locals = try_join_all(references.iter().map(|reference| find(engine, reference))).await?;
    Ok(take_stock(engine, &locals, nodes).await?.iter().map(|stock| stock.node.to_owned()).collect())
}

/// Imports an archive that is in the node already, and removes it.
pub(super) async fn from_file_in(engine: &Engine, node: &str, path: &str) -> Result<()> {
    let command = ["bash", "-c", r#"bash -c "$1" rkind import <"$2" && rm "$2""#, "rkind", SCRIPT, path];
    engine.exec(node, &command, &[]).await?.checked(node, "load images").map(drop)
}

pub async fn images(engine: &Engine, references: &[String], nodes: &[String], progress: &Progress) -> Result<()> {
    let locals = try_join_all(references.iter().map(|reference| find(engine, reference))).await?;
    for (reference, local) in
        references.iter().zip(&locals).filter(|(reference, local)| images::qualified(reference) != local.name)
    {
        progress.report(Event::Note(format!("pods must name `{reference}` as `{}`", local.name)));
    }
    let stocks = take_stock(engine, &locals, nodes).await?;
    let needed: Vec<&Local> = locals
        .iter()
        .filter(|local| stocks.iter().any(|stock| stock.lacking.iter().any(|other| other.name == local.name)))
        .collect();
    if needed.is_empty() {
        progress.report(Event::Note("every node has the images already".into()));
        return Ok(());
    }
    let sources: Vec<&str> = needed.iter().map(|local| local.source.as_str()).collect();
    let activity =
        progress.begin(format!("load {} into {} of {} nodes", sources.join(", "), stocks.len(), nodes.len()));
    let marks: Vec<&str> = needed.iter().flat_map(|local| [local.name.as_str(), local.id.as_str()]).collect();
    let stocks = stocks.into_iter().map(|stock| (stock.node, stock.blobs)).collect();
    transfer::from_engine(engine, &sources, stocks, &marks).await.map(|()| activity.done())
}

pub async fn archive(engine: &Engine, path: &Path, nodes: &[String], progress: &Progress) -> Result<()> {
    let action = format!("read `{}`", path.display());
    let file = tokio::fs::File::open(path).await.doing(&action)?;
    let activity = progress.begin(format!("load {} into {} nodes", path.display(), nodes.len()));
    let chunks = ReaderStream::with_capacity(file, transfer::CHUNK).map(|chunk| chunk.doing(&action));
    transfer::whole(engine, chunks, &Vec::from_iter(nodes.iter().map(String::as_str)), &[])
        .await
        .map(|()| activity.done())
}
