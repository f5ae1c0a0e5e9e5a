//! Streams one archive to many nodes, in flat memory.

use std::collections::HashSet;
use std::io::{BufReader, Read};

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc::{self, Sender};
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::effects::engine::Engine;
use crate::effects::error::Doing;
use crate::effects::{Error, Result};

pub const SCRIPT: &str = include_str!("../scripts/images.sh");
pub const CHUNK: usize = 256 << 10;
const BLOCK: usize = 512;

pub async fn script(
    engine: &Engine,
    node: &str,
    verb: &str,
    arguments: &[&str],
    input: impl Stream<Item = Bytes>,
) -> Result<String> {
    let command = [&["bash", "-c", SCRIPT, "rkind", verb], arguments].concat();
    engine.exec_streaming(node, &command, Some(input)).await?.checked(node, "load images")
}

/// Starts the script on each node, and returns their inputs.
fn connect<'a>(
    engine: &'a Engine,
    nodes: impl Iterator<Item = &'a str>,
    verb: &'a str,
    marks: &'a [&'a str],
) -> (Vec<Sender<Bytes>>, impl Future<Output = Result<Vec<String>>>) {
    let start = |node| {
        let (sender, mut receiver) = mpsc::channel(8);
        (sender, script(engine, node, verb, marks, stream::poll_fn(move |context| receiver.poll_recv(context))))
    };
    let (senders, scripts): (Vec<_>, Vec<_>) = nodes.map(start).unzip();
    (senders, try_join_all(scripts))
}

/// Hands the archive to each node's `ctr` as it is. `marks` alternates the images' names and IDs.
pub async fn whole(
    engine: &Engine,
    archive: impl Stream<Item = Result<Bytes>>,
    nodes: &[&str],
    marks: &[&str],
) -> Result<()> {
    let (senders, imports) = connect(engine, nodes.iter().copied(), "import", marks);
    let pump = async move {
        let mut archive = std::pin::pin!(archive);
        while let Some(chunk) = archive.try_next().await? {
            // An import that has failed says why itself.
            join_all(senders.iter().map(|sender| sender.send(chunk.clone()))).await;
        }
        Ok(())
    };
    tokio::try_join!(pump, imports).map(drop)
}

/// Exports the images to each node, which comes with the digests of the layers that it has.
pub async fn from_engine(
    engine: &Engine,
    sources: &[&str],
    stocks: Vec<(&str, HashSet<String>)>,
    marks: &[&str],
) -> Result<()> {
    let (nodes, layers): (Vec<_>, Vec<_>) = stocks.into_iter().unzip();
    let mut export = Box::pin(engine.export(sources));
    let start = export.try_next().await?.unwrap_or_default();
    // Only in the OCI layout is a file's name its digest.
    let is_layout = start.starts_with(b"blobs/");
    let export = stream::iter([Ok(start)]).chain(export);
    if !is_layout {
        return whole(engine, export, &nodes, marks).await;
    }
    let (senders, imports) = connect(engine, nodes.iter().copied(), "adopt", marks);
    let export = SyncIoBridge::new(StreamReader::new(export.map_err(std::io::Error::other)));
    let pump = async {
        let copy = spawn_blocking(move || distribute(export, &Vec::from_iter(senders.into_iter().zip(layers))));
        copy.await.expect("copying does not panic").doing("export the images")
    };
    match tokio::try_join!(pump, imports) {
        // A layer that was left out may have gone from the node since, with the image that held it.
        Err(Error::Command { .. }) => whole(engine, engine.export(sources), &nodes, marks).await,
        outcome => outcome.map(drop),
    }
}

/// Copies an archive to each outlet, without the layers that the outlet has.
fn distribute(export: impl Read, outlets: &[(Sender<Bytes>, HashSet<String>)]) -> std::io::Result<()> {
    let send = |to: &[&Sender<Bytes>], bytes: Vec<u8>| {
        let bytes = Bytes::from(bytes);
        to.iter().filter(|_| !bytes.is_empty()).for_each(|sender| drop(sender.blocking_send(bytes.clone())));
    };
    for entry in tar::Archive::new(BufReader::with_capacity(CHUNK, export)).entries()?.raw(true) {
        let mut entry = entry?;
        let (size, path) = (entry.size() as usize, String::from_utf8_lossy(&entry.path_bytes()).into_owned());
        // Small files are not worth the risk.
        let digest = path.strip_prefix("blobs/sha256/").filter(|_| size > CHUNK).map(|hex| format!("sha256:{hex}"));
        let lacks = |layers: &HashSet<String>| digest.as_ref().is_none_or(|digest| !layers.contains(digest));
        let to: Vec<_> = outlets.iter().filter(|(_, layers)| lacks(layers)).map(|(sender, _)| sender).collect();
        if to.is_empty() {
            continue;
        }
        send(&to, entry.header().as_bytes().to_vec());
        for offset in (0..size).step_by(CHUNK) {
            let mut chunk = vec![0; CHUNK.min(size - offset)];
            entry.read_exact(&mut chunk)?;
            send(&to, chunk);
        }
        send(&to, vec![0; size.next_multiple_of(BLOCK) - size]);
    }
    send(&outlets.iter().map(|(sender, _)| sender).collect::<Vec<_>>(), vec![0; 2 * BLOCK]);
    Ok(())
}
