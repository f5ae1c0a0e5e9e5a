//! `apply --watch`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use notify::{RecursiveMode, Watcher};
use tokio::sync::watch;

use super::App;
use super::args::Apply;
use super::input::{Loaded, STDIN, is_manifest_name};
use crate::effects::engine::Engine;

/// An editor saves in several steps, and containers stop in groups.
const SETTLING: Duration = Duration::from_millis(300);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

impl App {
    pub(super) async fn watch(&self, arguments: &Apply) -> Result<()> {
        ensure!(
            !arguments.input.paths.iter().any(|path| path == Path::new(STDIN)),
            "`--watch` needs files, not standard input"
        );
        let (mut _watcher, mut edits) = watch_files(&arguments.input.paths)?;
        let (mut clusters, mut retry, mut is_edited) = (Vec::new(), FIRST_RETRY, true);
        loop {
            // After a broken edit, the last good manifests are kept in force.
            if is_edited {
                edits.mark_unchanged();
                retry = FIRST_RETRY;
                match self.load(&arguments.input) {
                    Ok(loaded) => {
                        let referred = loaded.iter().flat_map(|cluster| cluster.referred.clone());
                        (_watcher, edits) =
                            watch_files(&referred.chain(arguments.input.paths.clone()).collect::<Vec<_>>())?;
                        clusters = loaded;
                    }
                    Err(error) => self.console.error(&error),
                }
            }
            let pass = async {
                match self.keep(&clusters, arguments).await {
                    Ok(()) => retry = FIRST_RETRY,
                    Err(error) => {
                        self.console.error(&error);
                        self.console.note(&format!(
                            "trying again in {}, or when a file changes",
                            humantime::format_duration(retry)
                        ));
                        tokio::time::sleep(retry).await;
                        // Asking an absent engine costs nothing, and a failing change restarts nodes.
                        retry = if error.is::<super::Reported>() {
                            (retry * 4).min(LONGEST_RETRY)
                        } else {
                            FIRST_RETRY * 2
                        };
                    }
                }
            };
            is_edited = tokio::select! {
                () = pass => false,
                _ = edits.changed() => true,
            };
            tokio::time::sleep(SETTLING).await;
        }
    }

    /// Converges the clusters, and returns when one of them is disturbed.
    async fn keep(&self, clusters: &[Loaded], arguments: &Apply) -> Result<()> {
        let engine = Engine::connect().await?;
        // An interruption lets the first engine's locks go.
        let engine = engine.sharing_clean_ups_with(self.engine.get_or_init(async || engine.clone()).await);
        let since = crate::effects::now();
        self.apply_all(&engine, clusters, arguments).await?;
        let mut disturbances = std::pin::pin!(engine.disturbances(since));
        while let Some(cluster) = disturbances.next().await.transpose()? {
            if clusters.iter().any(|loaded| loaded.request.name == cluster) {
                break;
            }
        }
        Ok(())
    }
}

/// Watches a file through its folder, since editors save by replacing it.
fn watch_files(paths: &[PathBuf]) -> Result<(impl Watcher + use<>, watch::Receiver<()>)> {
    let resolve = |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot read `{}`", path.display()));
    let watched = paths.iter().map(resolve).collect::<Result<Vec<_>>>()?;
    let ((sender, receiver), ours) = (watch::channel(()), watched.clone());
    let is_ours = move |path: &PathBuf| {
        ours.iter()
            .any(|own| path == own || path.starts_with(own) && (is_manifest_name(path) || path.extension().is_none()))
    };
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        if event.is_ok_and(|event| !event.kind.is_access() && event.paths.iter().any(&is_ours)) {
            sender.send_replace(());
        }
    })?;
    for path in &watched {
        let (folder, mode) = match path.parent() {
            Some(parent) if !path.is_dir() => (parent, RecursiveMode::NonRecursive),
            _ => (path.as_path(), RecursiveMode::Recursive),
        };
        watcher.watch(folder, mode).with_context(|| format!("cannot watch `{}`", folder.display()))?;
    }
    Ok((watcher, receiver))
}
