//! `apply`.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;

use super::args::Apply;
use super::input::Loaded;
use super::{App, Reported};
use crate::effects::clusters::{self, Reach};
use crate::effects::engine::Engine;
use crate::effects::kubeconfig::Kubeconfig;
use crate::effects::reconcile::{self, Options};
use crate::model::manifest::{Origin, Request};
use crate::model::plan::Step;
use crate::model::{names, status};

/// The cluster runs, and only the kubeconfig could not be written.
#[derive(Debug, thiserror::Error)]
#[error("the cluster is ready, but its credentials are not saved")]
pub(super) struct Unsaved;

/// Each takes about two cores while it starts.
fn concurrent_clusters(engine: &Engine) -> usize {
    usize::try_from(engine.host.cpus).unwrap_or(0).max(3)
}

impl App {
    pub(super) async fn apply(&self, arguments: &Apply) -> Result<()> {
        // With `--prune`, a folder that has lost its last cluster still has a meaning.
        let is_emptied = arguments.prune
            && arguments.input.paths.iter().all(|path| path.is_dir())
            && self.read_all(&arguments.input)?.is_empty();
        let clusters = if is_emptied { Vec::new() } else { self.load(&arguments.input)? };
        self.apply_all(self.engine().await?, &clusters, arguments).await?;
        match &arguments.set {
            Some(set) if arguments.prune => self.prune(set, &clusters, &arguments.kubeconfig.locate()?).await,
            _ => Ok(()),
        }
    }

    /// One cluster's failure stops no other.
    pub(super) async fn apply_all(&self, engine: &Engine, clusters: &[Loaded], arguments: &Apply) -> Result<()> {
        let kubeconfig = arguments.kubeconfig.locate()?;
        let options = Options {
            allow_data_loss: arguments.allow_data_loss,
            timeout: arguments.limit.timeout,
            ..Options::default()
        };
        let apply = async |Loaded { request, origin, .. }: &Loaded| {
            let request = Request { set: arguments.set.clone(), ..request.clone() };
            let outcome = self.converge(engine, &request, Some(origin), &options, &kubeconfig).await;
            outcome.with_context(|| request.name.clone()).map_err(|error| self.console.error(&error)).is_ok()
        };
        let outcomes: Vec<bool> =
            futures::stream::iter(clusters).map(apply).buffer_unordered(concurrent_clusters(engine)).collect().await;
        ensure!(outcomes.iter().all(|succeeded| *succeeded), Reported);
        Ok(())
    }

    pub(super) async fn converge(
        &self,
        engine: &Engine,
        request: &Request,
        origin: Option<&Origin>,
        options: &Options,
        kubeconfig: &Kubeconfig,
    ) -> Result<()> {
        let (name, began) = (&request.name, Instant::now());
        if request.spec.suspend {
            self.console.note(&format!("{name}: suspended"));
            return Ok(());
        }
        kubeconfig.check(name)?;
        let outcome = reconcile::apply(engine, request, options, &self.console.progress(name, origin)).await;
        let outcome = outcome.map_err(|error| self.console.located(error, origin))?;
        if request.spec.stopped {
            self.console.note(&format!("{name}: stopped"));
            return Ok(());
        }
        let is_new = outcome.steps.contains(&Step::Bootstrap);
        let credentials = clusters::credentials(engine, name, Reach::Host).await?;
        kubeconfig.merge(name, &credentials, is_new).await.context(Unsaved)?;
        let summary = match outcome.steps.is_empty() {
            true => "ready, unchanged".to_owned(),
            false => {
                format!("ready in {:.1}s, as the context `{}`", began.elapsed().as_secs_f64(), names::context(name))
            }
        };
        let caveat =
            status::caveat(&outcome.assessment.desired).map(|caveat| format!("; {caveat}")).unwrap_or_default();
        self.console.note(&format!("{name}: {summary}{caveat}"));
        Ok(())
    }

    async fn prune(&self, set: &str, kept: &[Loaded], kubeconfig: &Kubeconfig) -> Result<()> {
        let members = clusters::in_set(self.engine().await?, set).await?;
        let gone: Vec<String> =
            members.into_iter().filter(|name| kept.iter().all(|loaded| loaded.request.name != *name)).collect();
        self.delete_all(&gone, false, kubeconfig).await
    }
}
