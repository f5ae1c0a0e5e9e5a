//! One pass over one resource.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::runtime::controller::Action;
use kube::runtime::events::EventType;
use kube::runtime::finalizer::{self, finalizer};
use kube::runtime::reflector::ObjectRef;
use kube::{Api, ResourceExt};

use super::pacing::RESYNC;
use super::report::{Report, api};
use super::{Context, revision};
use crate::effects::clusters::{self, Reach};
use crate::effects::engine::Engine;
use crate::effects::progress::{Event, Progress};
use crate::effects::reconcile::{self, Options};
use crate::effects::{Error, observe};
use crate::model::api::{Cluster, ClusterStatus};
use crate::model::plan::Blocked;
use crate::model::resource::{self, ALLOW_DATA_LOSS};
use crate::model::status::Phase;

const FINALIZER: &str = "rkind.dev/cluster";
const ROLLED_BACK: &str = "RolledBack";

/// The failure is in the status already.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Failed(anyhow::Error);

pub async fn run(resource: Arc<Cluster>, context: Arc<Context>) -> Action {
    let (name, began) = (context.permissions.cluster_name(&resource), Instant::now());
    if let Some(left) = context.pacing.pause_left(&name, revision(&resource)) {
        return Action::requeue(left);
    }
    let handle = async |event| {
        let is_deleted = matches!(event, finalizer::Event::Cleanup(_));
        let has_no_nodes = resource.status.as_ref().is_none_or(|status| status.nodes.is_empty());
        let work = context.pacing.in_turn(has_no_nodes && !is_deleted, async || {
            let pass = Pass {
                context: &context,
                resource: &resource,
                name: &name,
                report: Report::open(&context, &resource).await?,
            };
            pass.run(is_deleted).await
        });
        tokio::select! {
            outcome = work => outcome.map(|()| Action::requeue(RESYNC)).map_err(Failed),
            () = superseded(&context, &resource), if !is_deleted => Ok(Action::requeue(Duration::ZERO)),
        }
    };
    match finalizer(&api(&context, &resource), FINALIZER, resource.clone(), handle).await {
        Ok(action) => {
            context.pacing.succeeded(&name);
            context.metrics.count_pass("success", began.elapsed());
            action
        }
        Err(error) => {
            tracing::warn!(resource = context.permissions.owner(&resource), "{error}");
            context.metrics.count_pass("failure", began.elapsed());
            Action::requeue(context.pacing.failed(&name, revision(&resource)))
        }
    }
}

/// Returns when the resource has been edited or deleted, which a long pass should not sit out.
async fn superseded(context: &Context, resource: &Cluster) {
    while context
        .store
        .get(&ObjectRef::from_obj(resource))
        .is_some_and(|current| revision(&current) == revision(resource))
    {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// The reason to give, if trying again cannot help.
fn stall_reason(error: &Error) -> Option<&'static str> {
    match error {
        Error::Invalid(_) => Some("InvalidSpec"),
        Error::Blocked(reasons) => reasons.first().map(Blocked::reason),
        Error::Host(_) => Some("UnfitHost"),
        Error::RolledBack { .. } => Some(ROLLED_BACK),
        _ => None,
    }
}

struct Pass<'a> {
    context: &'a Context,
    resource: &'a Cluster,
    name: &'a str,
    report: Report<'a>,
}

impl Pass<'_> {
    async fn run(&self, is_deleted: bool) -> Result<()> {
        if self.resource.spec.suspend {
            self.report
                .phase(Phase::Stopped, "Suspended", "`spec.suspend` is set, so nothing is changed or deleted")
                .await?;
            anyhow::ensure!(!is_deleted, "it is suspended");
            return Ok(());
        }
        let status = self.report.current().await;
        let was_rolled_back = status.observed_generation == self.resource.metadata.generation
            && status.conditions.iter().any(|condition| condition.reason == ROLLED_BACK);
        let outcome = match is_deleted {
            true => self.delete().await,
            false if was_rolled_back => return self.keep_running().await,
            false => self.apply().await,
        };
        let Err(error) = outcome else { return Ok(()) };
        let own = error.downcast_ref::<Error>();
        let fix = own.and_then(Error::fix).map(|fix| format!("; {}", self.in_own_terms(&fix))).unwrap_or_default();
        let (message, stalled) =
            (own.map_or(format!("{error:#}"), Error::to_string) + &fix, own.and_then(stall_reason));
        let (phase, reason) = stalled.map_or((Phase::Reconciling, "Retrying"), |reason| (Phase::Stalled, reason));
        if self.report.phase(phase, reason, &message).await? {
            self.report.event(EventType::Warning, reason, &message).await;
        }
        if stalled.is_some() && !is_deleted { self.keep_running().await } else { Err(error) }
    }

    fn in_own_terms(&self, fix: &str) -> String {
        let annotation = format!(
            "annotate the resource with `{ALLOW_DATA_LOSS}={}`",
            self.resource.metadata.generation.unwrap_or_default()
        );
        fix.replace("pass `--allow-data-loss`", &annotation)
    }

    async fn apply(&self) -> Result<()> {
        let mut request = self.context.permissions.admit(self.resource).map_err(Error::Invalid)?;
        request.supplies = Some(super::supplies::fetch(self.context, self.resource).await?);
        let engine = self.context.engine().await?;
        let (home, is_published) =
            (self.home_network(engine).await?, resource::is_published(&request, engine.host.remote.as_deref()));
        let unreachable = || Error::Invalid(vec![resource::unreachable()]);
        if !is_published && (home.is_none() || request.spec.networking.node_subnet.is_some()) {
            return Err(unreachable().into());
        }
        let options = Options { allow_data_loss: resource::allows_data_loss(self.resource), ..Options::default() };
        let assessment = self
            .narrated(true, async |progress| reconcile::apply(engine, &request, &options, progress).await)
            .await?
            .assessment;
        let mut status = assessment.status();
        if !request.spec.stopped {
            let is_neighbour =
                assessment.observation.inventory.identity.as_ref().map(|identity| &identity.network.name) == home;
            anyhow::ensure!(is_neighbour || is_published, unreachable());
            let credentials =
                clusters::credentials(engine, self.name, if is_neighbour { Reach::Address } else { Reach::Host })
                    .await?;
            status.endpoint = credentials.cluster["server"].as_str().map(str::to_owned);
            self.report.credentials(credentials.to_kubeconfig()).await?;
        }
        self.finish(status).await
    }

    async fn finish(&self, status: ClusterStatus) -> Result<()> {
        let summary = status.conditions.first().cloned();
        if let (true, Some(summary)) = (self.report.status(status).await?, summary) {
            self.report.event(EventType::Normal, &summary.reason, &summary.message).await;
        }
        Ok(())
    }

    /// While an edit is stalled, the cluster is still healed, to what was last applied.
    async fn keep_running(&self) -> Result<()> {
        let Ok(engine) = self.context.engine().await else { return Ok(()) };
        let Ok(recorded) = clusters::recorded(engine, self.name).await else { return Ok(()) };
        if recorded.owner == Some(self.context.permissions.owner(self.resource)) {
            self.narrated(false, async |progress| {
                reconcile::apply(engine, &recorded, &Options::default(), progress).await
            })
            .await?;
        }
        Ok(())
    }

    async fn delete(&self) -> Result<()> {
        let (engine, owner) = (self.context.engine().await?, self.context.permissions.owner(self.resource));
        self.report.phase(Phase::Reconciling, "Deleting", "the cluster is being deleted").await?;
        match self
            .narrated(false, async |progress| clusters::delete(engine, self.name, Some(&owner), progress).await)
            .await
        {
            // Someone else's cluster has the name, so this resource never had one.
            Ok(_) | Err(Error::Blocked(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn home_network(&self, engine: &Engine) -> Result<Option<&String>> {
        let find = async || {
            let nodes = Api::<Node>::all(self.context.client.clone()).list(&ListParams::default().limit(1)).await?;
            let Some(node) = nodes.items.first() else { return anyhow::Ok(None) };
            let addresses = node
                .status
                .iter()
                .flat_map(|status| &status.addresses)
                .flatten()
                .map(|address| address.address.as_str());
            Ok(observe::network_of(engine, &node.name_any(), &addresses.collect::<Vec<_>>()).await?)
        };
        Ok(self.context.home_network.get_or_try_init(find).await?.as_ref())
    }

    /// Runs `work`, and beside it turns its progress into Events and, if `in_status`, into conditions.
    async fn narrated<T>(&self, in_status: bool, work: impl AsyncFnOnce(&Progress) -> T) -> T {
        let (sender, mut events) = futures::channel::mpsc::unbounded();
        let work = async {
            let closer = sender.clone();
            let outcome = work(&Progress::new(move |event| drop(sender.unbounded_send(event)))).await;
            closer.close_channel();
            outcome
        };
        let narrate = async {
            let mut titles = HashMap::new();
            while let Some(event) = events.next().await {
                let message = match event {
                    Event::Began { id, title } => {
                        Some(titles.entry(id).or_insert(title).clone()).filter(|_| titles.len() == 1)
                    }
                    Event::Detail { id, text, passing: false } => {
                        titles.get(&id).map(|title| format!("{title}: {text}"))
                    }
                    Event::Ended { id, done } => {
                        if let Some(title) = titles.remove(&id).filter(|title| done && !title.starts_with("wait")) {
                            self.report.event(EventType::Normal, "Changed", &title).await;
                        }
                        None
                    }
                    Event::Warning(text) => {
                        self.report.event(EventType::Warning, "Warning", &text).await;
                        None
                    }
                    _ => None,
                };
                if let Some(message) = message.filter(|_| in_status)
                    && let Err(error) = self.report.phase(Phase::Reconciling, "Progressing", &message).await
                {
                    tracing::warn!("cannot write the status: {error}");
                }
            }
        };
        tokio::join!(work, narrate).0
    }
}
