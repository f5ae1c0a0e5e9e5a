//! `create cluster`, `delete`, `stop` and `start`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;

use super::apply::Unsaved;
use super::args::{CreateCluster, Delete, DeleteTarget, Input, KubeconfigFlag};
use super::{App, Reported};
use crate::effects::engine::Engine;
use crate::effects::kubeconfig::Kubeconfig;
use crate::effects::reconcile::{self, Options};
use crate::effects::{Error, clusters, logs, observe};
use crate::model::manifest::{Dialect, Origin, Request};
use crate::model::problem::has_errors;
use crate::model::validate;

impl App {
    /// The cluster of a file if there is one, and otherwise the default one.
    pub(super) fn request(
        &self,
        path: Option<std::path::PathBuf>,
        name: Option<&str>,
        image: Option<&str>,
    ) -> Result<(Request, Option<Origin>)> {
        let (name, image) = (name.map(str::to_owned), image.filter(|image| !image.is_empty()).map(str::to_owned));
        if let Some(path) = path {
            let loaded = self.load_one(&Input { paths: vec![path], name, image, as_in_kind: true })?;
            return Ok((loaded.request, Some(loaded.origin)));
        }
        let mut request = Request {
            name: name.unwrap_or(crate::model::manifest::DEFAULT_NAME.into()),
            dialect: Dialect::KindConfig,
            ..Request::default()
        };
        request.spec.image = image;
        let problems = validate::check(&request);
        if has_errors(&problems) {
            Err(self.console.located(Error::Invalid(problems), None))
        } else {
            Ok((request, None))
        }
    }

    pub(super) async fn create(&self, arguments: &CreateCluster) -> Result<()> {
        let path = arguments.config.as_ref().filter(|path| !path.is_empty()).map(Into::into);
        let (request, origin) = self.request(path, arguments.name.given(), arguments.image.as_deref())?;
        let (engine, kubeconfig, name) = (self.engine().await?, arguments.kubeconfig.locate()?, &request.name);
        if !clusters::members(engine, Some(name)).await?.is_empty() {
            bail!("node(s) already exist for a cluster with the name {name:?}");
        }
        self.console.note(&format!("Creating cluster {name:?} ..."));
        let wait = arguments.wait.filter(|wait| !wait.is_zero());
        let options = Options {
            fresh: Some(crate::effects::random_id()),
            ready_within: wait,
            timeout: reconcile::DEFAULT_TIMEOUT + wait.unwrap_or_default(),
            ..Options::default()
        };
        let outcome = self.converge(engine, &request, origin.as_ref(), &options, &kubeconfig).await;
        if let Err(error) = outcome {
            self.console.error(&error);
            if !arguments.retain && !error.is::<Unsaved>() {
                if matches!(error.downcast_ref(), Some(Error::Died { .. } | Error::Crashing { .. })) {
                    self.save_evidence(engine, name).await;
                }
                clusters::discard(engine, name, options.fresh.as_deref(), &self.console.progress(name, None)).await?;
            }
            bail!(Reported);
        }
        Ok(())
    }

    /// The logs would go with the nodes.
    async fn save_evidence(&self, engine: &Engine, name: &str) {
        let save = async {
            let folder = tempfile::Builder::new().prefix("rkind-logs-").tempdir()?.keep();
            logs::export(engine, name, &folder, &self.version(false)).await?;
            anyhow::Ok(folder)
        };
        match save.await {
            Ok(folder) => {
                self.console.warning(&format!("the nodes are deleted; their logs are in `{}`", folder.display()))
            }
            Err(error) => self.console.error(&error),
        }
    }

    pub(super) async fn delete(&self, arguments: &Delete) -> Result<()> {
        let (names, force, kubeconfig) = match &arguments.target {
            None => (
                self.read_some(&arguments.input)?.into_iter().map(|loaded| loaded.request.name).collect(),
                false,
                &arguments.kubeconfig,
            ),
            Some(DeleteTarget::Cluster { cluster, force, kubeconfig }) => {
                (vec![cluster.get().to_owned()], *force, kubeconfig)
            }
            Some(DeleteTarget::Clusters { names, all: false, kubeconfig }) => (names.clone(), false, kubeconfig),
            Some(DeleteTarget::Clusters { kubeconfig, .. }) => {
                let all = clusters::list(self.engine().await?).await?.into_iter();
                (all.filter(|summary| summary.owner.is_none()).map(|summary| summary.name).collect(), false, kubeconfig)
            }
        };
        self.delete_all(&names, force, &kubeconfig.locate()?).await
    }

    pub(super) async fn delete_all(&self, names: &[String], force: bool, kubeconfig: &Kubeconfig) -> Result<()> {
        let engine = self.engine().await?;
        let delete = async |name: &String| {
            self.console.note(&format!("Deleting cluster {name:?} ..."));
            let owner = if force {
                observe::objects(engine, name).await?.identity.and_then(|identity| identity.owner)
            } else {
                None
            };
            let removed = clusters::delete(engine, name, owner.as_deref(), &self.console.progress(name, None)).await?;
            if !removed.is_empty() {
                self.console.note(&format!("Deleted nodes: {}", format!("{removed:?}").replace(',', "")));
            }
            kubeconfig.remove(name).await
        };
        let outcomes = join_all(names.iter().map(async |name| delete(name).await.with_context(|| name.clone()))).await;
        ensure!(
            outcomes
                .iter()
                .filter_map(|outcome| outcome.as_ref().err())
                .inspect(|error| self.console.error(error))
                .count()
                == 0,
            Reported
        );
        Ok(())
    }

    pub(super) async fn stop(&self, name: &str) -> Result<()> {
        clusters::stop(self.engine().await?, name, &self.console.progress(name, None)).await?;
        self.console.note(&format!("{name}: stopped"));
        Ok(())
    }

    pub(super) async fn start(&self, name: &str, kubeconfig: &KubeconfigFlag, timeout: Duration) -> Result<()> {
        let engine = self.engine().await?;
        let mut request = Request { owner: None, ..clusters::recorded(engine, name).await? };
        request.spec.stopped = false;
        self.converge(engine, &request, None, &Options { timeout, ..Options::default() }, &kubeconfig.locate()?).await
    }
}
