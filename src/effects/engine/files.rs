//! Files in containers, running or not.

use std::collections::BTreeMap;
use std::io::Read;

use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use futures::TryStreamExt;

use super::{Engine, found};
use crate::effects::error::Doing;
use crate::effects::{Result, now};

/// Text files by path.
pub type Files = BTreeMap<String, String>;

/// A tar archive of files that belong to root.
pub fn archive(files: &Files, mode: u32) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        // In the past, so that a node whose clock lags does not complain.
        header.set_mtime(now().as_second().unsigned_abs().saturating_sub(3600));
        builder
            .append_data(&mut header, path.trim_start_matches('/'), text.as_bytes())
            .expect("the paths are rkind's own");
    }
    builder.into_inner().expect("writing to memory succeeds")
}

impl Engine {
    pub(crate) async fn write_files(&self, container: &str, files: &Files) -> Result<()> {
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let body = bollard::body_full(archive(files, 0o644).into());
        self.docker
            .upload_to_container(container, Some(options), body)
            .await
            .doing(format_args!("write files to `{container}`"))
    }

    /// The files in a folder, by their paths within it; none if there is no such folder.
    pub(crate) async fn read_folder(&self, container: &str, path: &str) -> Result<Files> {
        Ok(self.read_tree(container, path).await?.0)
    }

    /// The files in a folder, and the targets of its links.
    pub(crate) async fn read_tree(&self, container: &str, path: &str) -> Result<(Files, Files)> {
        let within = |files: Files| {
            files.into_iter().filter_map(|(name, text)| Some((name.split_once('/')?.1.to_owned(), text))).collect()
        };
        let (files, links) = self.download(container, path).await?;
        Ok((within(files), within(links)))
    }

    pub(crate) async fn read_file(&self, container: &str, path: &str) -> Result<Option<String>> {
        Ok(self.download(container, path).await?.0.into_values().next())
    }

    async fn download(&self, container: &str, path: &str) -> Result<(Files, Files)> {
        let action = format!("read `{path}` in `{container}`");
        let stream = self
            .docker
            .download_from_container(container, Some(DownloadFromContainerOptions { path: path.to_owned() }));
        let Some(bytes) = found(stream.map_ok(Vec::from).try_concat().await.doing(&action))? else {
            // The answer is the same for a container that has just gone, and that is no absence of files.
            return self.inspect(container).await.map(|_| Default::default());
        };
        unpack(&bytes).doing(&action)
    }
}

fn unpack(bytes: &[u8]) -> std::io::Result<(Files, Files)> {
    let (mut files, mut links) = (Files::new(), Files::new());
    for entry in tar::Archive::new(bytes).entries()? {
        let (mut entry, mut content) = (entry?, Vec::new());
        let name = entry.path()?.to_string_lossy().trim_start_matches('/').to_owned();
        if let Some(target) = entry.link_name()? {
            links.insert(name, target.to_string_lossy().into());
        } else if entry.header().entry_type().is_file() {
            entry.read_to_end(&mut content)?;
            files.insert(name, String::from_utf8_lossy_owned(content));
        }
    }
    Ok((files, links))
}
