//! Streams one archive to many nodes, in flat memory.

use std::collections::HashSet;
use std::io::{BufReader, Read};

use bollard::models::HostConfig;
use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc::{self, Sender};
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::effects::engine::{Engine, Helper, found};
use crate::effects::error::Doing;
use crate::effects::{Error, Result, labels, random_id};
use crate::model::setup::DATA_PATH;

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

fn channel() -> (Sender<Bytes>, impl Stream<Item = Bytes> + Send + 'static) {
    let (sender, mut receiver) = mpsc::channel(8);
    (sender, stream::poll_fn(move |context| receiver.poll_recv(context)))
}

/// Hands the archive to each node's `ctr` as it is. `marks` alternates the images' names and IDs.
pub async fn whole<'a>(
    engine: &Engine,
    archive: impl Stream<Item = Result<Bytes>>,
    nodes: &[&'a str],
    marks: &[&str],
) -> Result<()> {
    let start = |node: &&'a str| {
        let (sender, input) = channel();
        (sender, script(engine, node, "import", marks, input))
    };
    let (senders, imports): (Vec<_>, Vec<_>) = nodes.iter().map(start).unzip();
    let pump = async move {
        let mut archive = std::pin::pin!(archive);
        while let Some(chunk) = archive.try_next().await? {
            // An import that has failed says why itself.
            join_all(senders.iter().map(|sender| sender.send(chunk.clone()))).await;
        }
        Ok(())
    };
    tokio::try_join!(pump, try_join_all(imports)).map(drop)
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
    let doors = try_join_all(nodes.iter().map(|node| door(engine, node)));
    let (start, doors) = tokio::try_join!(export.try_next(), doors)?;
    let start = start.unwrap_or_default();
    // Only in the OCI layout is a file's name its digest.
    let doors = doors.into_iter().collect::<Option<Vec<_>>>().filter(|_| start.starts_with(b"blobs/"));
    let export = stream::iter([Ok(start)]).chain(export);
    let Some(doors) = doors else { return whole(engine, export, &nodes, marks).await };
    let folder = format!("rkind-{}", random_id());
    let (senders, inputs): (Vec<_>, Vec<_>) = nodes.iter().map(|_| channel()).unzip();
    let imports = nodes.iter().zip(&doors).zip(inputs);
    let imports = imports.map(|((node, door), input)| adopt(engine, node, door, &folder, marks, input));
    let (export, prefix) =
        (SyncIoBridge::new(StreamReader::new(export.map_err(std::io::Error::other))), folder.clone());
    let pump = async {
        let copy =
            spawn_blocking(move || distribute(export, &prefix, &Vec::from_iter(senders.into_iter().zip(layers))));
        copy.await.expect("copying does not panic").doing("export the images")
    };
    match tokio::try_join!(pump, try_join_all(imports)) {
        // Nothing keeps containerd from letting go of a layer that no image refers to yet.
        Err(Error::Command { .. }) => whole(engine, engine.export(sources), &nodes, marks).await,
        outcome => outcome.map(drop),
    }
}

/// A container that never runs, with the node's `/var` if that is a volume. The engine writes files faster than it
/// feeds a command, but locks their container meanwhile, and two loads into the nodes themselves could deadlock.
async fn door(engine: &Engine, node: &str) -> Result<Option<Helper>> {
    let container = engine.inspect(node).await?;
    let mount = container.mounts.into_iter().flatten().find(|mount| mount.destination.as_deref() == Some(DATA_PATH));
    let cluster = container.config.and_then(|config| config.labels?.remove(labels::KIND_CLUSTER));
    let (Some(volume), Some(cluster), Some(image)) = (mount.and_then(|mount| mount.name), cluster, container.image)
    else {
        return Ok(None);
    };
    let binds = Some(vec![engine.volume_bind(&volume, DATA_PATH, &["nocopy"])]);
    found(engine.helper(&cluster, &image, &["true"], HostConfig { binds, ..Default::default() }).await)
}

/// The script starts first, so that it removes the folder however the upload ends.
async fn adopt(
    engine: &Engine,
    node: &str,
    door: &Helper,
    folder: &str,
    marks: &[&str],
    files: impl Stream<Item = Bytes> + Send + 'static,
) -> Result<()> {
    let (mut uploaded, path) = (Ok(()), format!("{DATA_PATH}/{folder}"));
    let line = stream::once(async {
        uploaded = engine.upload(&door.name, DATA_PATH, files).await;
        Bytes::from(if uploaded.is_ok() { "\n" } else { "" })
    });
    let adopted = script(engine, node, "adopt", &[&[path.as_str()], marks].concat(), line).await;
    uploaded.and(adopted.map(drop))
}

/// Copies an archive's files into `folder` of one archive for each outlet, without the layers that the outlet has.
fn distribute(export: impl Read, folder: &str, outlets: &[(Sender<Bytes>, HashSet<String>)]) -> std::io::Result<()> {
    let send = |to: &[&Sender<Bytes>], bytes: Vec<u8>| {
        let bytes = Bytes::from(bytes);
        to.iter().filter(|_| !bytes.is_empty()).for_each(|sender| drop(sender.blocking_send(bytes.clone())));
    };
    for entry in tar::Archive::new(BufReader::with_capacity(CHUNK, export)).entries()? {
        let mut entry = entry?;
        let (size, path) = (entry.size() as usize, String::from_utf8_lossy(&entry.path_bytes()).into_owned());
        // Small files are not worth the risk.
        let digest = path.strip_prefix("blobs/sha256/").filter(|_| size > CHUNK).map(|hex| format!("sha256:{hex}"));
        let lacks = |layers: &HashSet<String>| digest.as_ref().is_none_or(|digest| !layers.contains(digest));
        let to: Vec<_> = outlets.iter().filter(|(_, layers)| lacks(layers)).map(|(sender, _)| sender).collect();
        if to.is_empty() || !entry.header().entry_type().is_file() {
            continue;
        }
        let mut header = tar::Header::new_ustar();
        header.set_path(format!("{folder}/{path}"))?;
        header.set_size(entry.size());
        header.set_mode(0o444);
        header.set_cksum();
        send(&to, header.as_bytes().to_vec());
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
