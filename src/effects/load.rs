//! Loads images into nodes: one export is streamed to all of them, without the layers that each has.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::{TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::clusters::{self, Member};
use super::engine::Engine;
use super::error::Doing;
use super::progress::{Event, Progress};
use super::{Error, Result};
use crate::model::images;
use crate::model::inventory::State;
use crate::model::problem::suggest;

const SCRIPT: &str = include_str!("scripts/images.sh");
const CHUNK: u64 = 256 << 10;
const BLOCK: u64 = 512;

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
    if let Some(node) = nodes.iter().find(|node| node.state != State::Running) {
        return Err(Error::failed(format!("`{}` is not running", node.name), format!("run `rkind start {cluster}`")));
    }
    try_join_all(nodes.iter().map(|node| node.await_boot(engine))).await?;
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
    let mut stocks = take_stock(engine, &locals, nodes).await?;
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
    let export =
        || SyncIoBridge::new(StreamReader::new(Box::pin(engine.export(&sources).map_err(std::io::Error::other))));
    if let Err(error) = import(engine, export(), &stocks, &marks).await {
        // containerd may have let go of a layer since it was asked.
        if !matches!(error, Error::Command { .. }) {
            return Err(error);
        }
        stocks.iter_mut().for_each(|stock| stock.blobs.clear());
        import(engine, export(), &stocks, &marks).await?;
    }
    activity.done();
    Ok(())
}

pub async fn archive(engine: &Engine, path: &Path, nodes: &[String], progress: &Progress) -> Result<()> {
    let file = tokio::fs::File::open(path).await.doing(format_args!("read `{}`", path.display()))?;
    let activity = progress.begin(format!("load {} into {} nodes", path.display(), nodes.len()));
    let (senders, imports) = connect(engine, nodes.iter().map(String::as_str), &[]);
    let pump = async move {
        let mut chunks = tokio_util::io::ReaderStream::with_capacity(file, CHUNK as usize);
        while let Some(chunk) = chunks.try_next().await.doing(format!("read `{}`", path.display()))? {
            futures::future::join_all(senders.iter().map(|sender| sender.send(chunk.clone()))).await;
        }
        Ok(())
    };
    tokio::try_join!(pump, imports).map(|_| activity.done())
}

async fn script(
    engine: &Engine,
    node: &str,
    verb: &str,
    arguments: &[&str],
    input: impl futures::Stream<Item = Bytes>,
) -> Result<String> {
    let command = [&["bash", "-c", SCRIPT, "rkind", verb], arguments].concat();
    engine.exec_streaming(node, &command, Some(input)).await?.checked(node, "load images")
}

/// Starts an import on each node, and returns their inputs.
fn connect<'a>(
    engine: &'a Engine,
    nodes: impl Iterator<Item = &'a str>,
    marks: &'a [&'a str],
) -> (Vec<mpsc::Sender<Bytes>>, impl Future<Output = Result<Vec<String>>>) {
    let start = |node| {
        let (sender, mut receiver) = mpsc::channel(8);
        (sender, script(engine, node, "import", marks, stream::poll_fn(move |context| receiver.poll_recv(context))))
    };
    let (senders, imports): (Vec<_>, Vec<_>) = nodes.map(start).unzip();
    (senders, try_join_all(imports))
}

async fn import(
    engine: &Engine,
    export: impl Read + Send + 'static,
    stocks: &[Stock<'_>],
    marks: &[&str],
) -> Result<()> {
    let (senders, imports) = connect(engine, stocks.iter().map(|stock| stock.node), marks);
    let outlets: Vec<_> = senders.into_iter().zip(stocks.iter().map(|stock| stock.blobs.clone())).collect();
    let pump = async {
        tokio::task::spawn_blocking(move || distribute(export, &outlets))
            .await
            .expect("copying does not panic")
            .doing("export the images")
    };
    tokio::try_join!(pump, imports).map(drop)
}

/// Copies an archive to each outlet, without the layers that the outlet has.
fn distribute(export: impl Read, outlets: &[(mpsc::Sender<Bytes>, HashSet<String>)]) -> std::io::Result<()> {
    // An import that has failed says why itself.
    let send = |to: &[&mpsc::Sender<Bytes>], bytes: Vec<u8>| {
        let bytes = Bytes::from(bytes);
        to.iter().filter(|_| !bytes.is_empty()).for_each(|sender| drop(sender.blocking_send(bytes.clone())));
    };
    for entry in tar::Archive::new(std::io::BufReader::with_capacity(CHUNK as usize, export)).entries()?.raw(true) {
        let mut entry = entry?;
        let (size, path) = (entry.size(), String::from_utf8_lossy(&entry.path_bytes()).into_owned());
        // Only in the OCI layout is a file's name its digest. Small files are not worth the risk.
        let digest = path.strip_prefix("blobs/sha256/").filter(|_| size > CHUNK).map(|hex| format!("sha256:{hex}"));
        let to: Vec<_> = outlets
            .iter()
            .filter(|(_, blobs)| digest.as_ref().is_none_or(|digest| !blobs.contains(digest)))
            .map(|(sender, _)| sender)
            .collect();
        send(&to, entry.header().as_bytes().to_vec());
        for _ in 0..size.div_ceil(CHUNK) {
            let mut chunk = Vec::with_capacity(size.min(CHUNK) as usize);
            entry.by_ref().take(CHUNK).read_to_end(&mut chunk)?;
            send(&to, chunk);
        }
        send(&to, vec![0; (size.next_multiple_of(BLOCK) - size) as usize]);
    }
    send(&outlets.iter().map(|(sender, _)| sender).collect::<Vec<_>>(), vec![0; 2 * BLOCK as usize]);
    Ok(())
}
