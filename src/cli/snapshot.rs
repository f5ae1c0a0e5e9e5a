//! `snapshot`.

use anyhow::Result;
use serde_json::json;

use super::args::{Format, Snapshot};
use super::{App, table};
use crate::effects::reconcile::Options;
use crate::effects::snapshots;

impl App {
    pub(super) async fn snapshot(&self, verb: &Snapshot) -> Result<()> {
        let (engine, progress) = (self.engine().await?, |cluster| self.console.progress(cluster, None));
        match verb {
            Snapshot::Save(named) => {
                Ok(snapshots::save(engine, &named.cluster, &named.snapshot, &progress(&named.cluster)).await?)
            }
            Snapshot::Delete(named) => {
                Ok(snapshots::delete(engine, &named.cluster, &named.snapshot, &progress(&named.cluster)).await?)
            }
            Snapshot::Restore { named, kubeconfig, limit } => {
                let kubeconfig = kubeconfig.locate()?;
                kubeconfig.check(&named.cluster)?;
                let request =
                    snapshots::restore(engine, &named.cluster, &named.snapshot, &progress(&named.cluster)).await?;
                self.converge(
                    engine,
                    &request,
                    None,
                    &Options { timeout: limit.timeout, ..Options::default() },
                    &kubeconfig,
                )
                .await
            }
            Snapshot::List { cluster, output } => {
                let mut all = snapshots::list(engine).await?;
                all.retain(|snapshot| cluster.as_ref().is_none_or(|name| *name == snapshot.request.name));
                let row = |own: &crate::model::snapshot::Snapshot| {
                    [
                        own.name.clone(),
                        own.request.name.clone(),
                        own.nodes.len().to_string(),
                        own.nodes[0].image.version.to_string(),
                        own.taken.clone(),
                    ]
                };
                table::show(
                    output.output.unwrap_or(Format::Table),
                    &json!(all),
                    ["NAME", "CLUSTER", "NODES", "VERSION", "TAKEN"],
                    all.iter().map(row),
                )
            }
        }
    }
}
