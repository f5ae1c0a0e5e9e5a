//! `load` and `export logs`.

use std::path::Path;

use anyhow::{Result, ensure};

use super::args::Load;
use super::console::print;
use super::{App, Reported};
use crate::effects::{load, logs};

impl App {
    pub(super) async fn load_images(&self, what: &Load) -> Result<()> {
        let (Load::DockerImage { target, .. } | Load::ImageArchive { target, .. }) = what;
        let (engine, progress) = (self.engine().await?, self.console.progress(target.name.get(), None));
        let nodes = load::targets(engine, target.name.get(), &target.nodes).await?;
        match what {
            Load::DockerImage { images, .. } => load::images(engine, images, &nodes, &progress).await?,
            Load::ImageArchive { files, .. } => {
                for file in files {
                    load::archive(engine, file, &nodes, &progress).await?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn export_logs(&self, cluster: &str, folder: Option<&Path>) -> Result<()> {
        let mut temporary = None;
        let folder = match folder {
            Some(folder) => folder.to_owned(),
            None => temporary.insert(tempfile::Builder::new().prefix("rkind-logs-").tempdir()?).path().to_owned(),
        };
        let failures = logs::export(self.engine().await?, cluster, &folder, &self.version(false)).await?;
        temporary.map(tempfile::TempDir::keep);
        self.console.note(&format!("Exported logs for cluster {cluster:?} to:"));
        print(&format!("{}\n", folder.display()))?;
        ensure!(failures.into_iter().map(|failure| self.console.error(&failure.into())).count() == 0, Reported);
        Ok(())
    }
}
