//! Streams one archive to many nodes, in flat memory.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use futures::{Stream, TryStreamExt, stream};
use tokio::sync::mpsc::{self, Sender};
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::effects::engine::Engine;
use crate::effects::error::Doing;
use crate::effects::{Result, random_id};

pub const SCRIPT: &str = include_str!("../scripts/images.sh");
pub const CHUNK: usize = 256 << 10;
const BLOCK: usize = 512;
const EXPORT: &str = "export the images";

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
pub async fn whole(
    engine: &Engine,
    archive: impl Stream<Item = Result<Bytes>>,
    nodes: impl Iterator<Item = &str>,
    marks: &[&str],
) -> Result<()> {
    let start = |node| {
        let (sender, input) = channel();
        (sender, script(engine, node, "import", marks, input))
    };
    let (senders, imports): (Vec<_>, Vec<_>) = nodes.map(start).unzip();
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
    nodes: &[(&str, HashSet<String>)],
    marks: &[&str],
) -> Result<()> {
    let mut export = Box::pin(engine.export(sources));
    let start = export.try_next().await?.unwrap_or_default();
    // Only in the OCI layout is a file's name its digest.
    let is_layout = start.starts_with(b"blobs/");
    let export = futures::StreamExt::chain(stream::iter([Ok(start)]), export);
    if !is_layout {
        return whole(engine, export, nodes.iter().map(|(node, _)| *node), marks).await;
    }
    let folder = format!("tmp/rkind-{}", random_id());
    let start = |(node, layers): &(_, HashSet<String>)| {
        let (sender, input) = channel();
        ((sender, layers.clone()), adopt(engine, *node, &folder, marks, input))
    };
    let (outlets, imports): (Vec<_>, Vec<_>) = nodes.iter().map(start).unzip();
    let (export, prefix) = (SyncIoBridge::new(StreamReader::new(export.map_err(std::io::Error::other))), folder.clone());
    let pump = async {
        let copy = spawn_blocking(move || distribute(BufReader::with_capacity(CHUNK, export), &prefix, &outlets));
        copy.await.expect("copying does not panic").doing(EXPORT)
    };
    tokio::try_join!(pump, try_join_all(imports)).map(drop)
}

/// The script starts first, so that it removes the folder however the upload ends.
async fn adopt(
    engine: &Engine,
    node: &str,
    folder: &str,
    marks: &[&str],
    files: impl Stream<Item = Bytes> + Send + 'static,
) -> Result<()> {
    let mut uploaded = Ok(());
    let line = stream::once(async {
        uploaded = engine.upload(node, "/var", files).await;
        Bytes::from(if uploaded.is_ok() { "\n" } else { "" })
    });
    let adopted = script(engine, node, "adopt", &[&[format!("/var/{folder}").as_str()], marks].concat(), line).await;
    uploaded.and(adopted.map(drop))
}

/// Copies an archive's files into `folder` of one archive for each outlet, without the layers that the outlet has.
fn distribute(export: impl BufRead, folder: &str, outlets: &[(Sender<Bytes>, HashSet<String>)]) -> std::io::Result<()> {
    // An upload that has failed says why itself.
    let send = |to: &[&Sender<Bytes>], bytes: Vec<u8>| {
        let bytes = Bytes::from(bytes);
        to.iter().filter(|_| !bytes.is_empty()).for_each(|sender| drop(sender.blocking_send(bytes.clone())));
    };
    for entry in tar::Archive::new(export).entries()? {
        let mut entry = entry?;
        let (size, path) = (entry.size() as usize, entry.path()?.to_string_lossy().into_owned());
        // Small files are not worth the risk that containerd lets go of them meanwhile.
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
