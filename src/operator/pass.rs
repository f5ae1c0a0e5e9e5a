//! One pass over one resource.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::ListParams;
use kube::runtime::events::EventType;
use kube::{Api, ResourceExt};

use super::engine_pod::{self, Serving};
use super::engines;
use super::narration::narrated;
use super::owned::Owned;
use super::pacing::{Pulse, RESYNC};
use super::report::Report;
use crate::effects::clusters::{self, Reach};
use crate::effects::engine::Engine;
use crate::effects::reconcile::{self, Options};
use crate::effects::{Error, observe};
use crate::model::api::{ClusterStatus, EngineKind};
use crate::model::engine_pod::{Layout, Waiting};
use crate::model::plan::Blocked;
use crate::model::resource::{self, ALLOW_DATA_LOSS};
use crate::model::status::Phase;

const ROLLED_BACK: &str = "RolledBack";
/// A pod's changes wake the operator, but one that is refused has none.
const WHILE_WAITING: Duration = Duration::from_secs(30);

/// Returns when the next pass is due.
pub async fn run(owned @ Owned { context, resource }: Owned<'_>, is_deleted: bool, pulse: &Pulse) -> Result<Duration> {
    let (name, report) = (&context.permissions.cluster_name(resource), Report::open(owned).await?);
    let pass = Pass { owned, name, layout: Layout::of(resource, name), report, pulse };
    match pass.run(is_deleted).await.map_err(anyhow::Error::downcast::<Waiting>) {
        Ok(()) => Ok(RESYNC),
        Err(Ok(Waiting { reason, message })) => {
            pass.report.phase(Phase::Reconciling, reason, &message).await.map(|_| WHILE_WAITING)
        }
        Err(Err(error)) => Err(error),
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
    owned: Owned<'a>,
    name: &'a str,
    layout: Option<Layout<'a>>,
    report: Report<'a>,
    pulse: &'a Pulse,
}

impl Pass<'_> {
    async fn run(&self, is_deleted: bool) -> Result<()> {
        if self.owned.resource.spec.suspend {
            self.report
                .phase(Phase::Stopped, "Suspended", "`spec.suspend` is set, so nothing is changed or deleted")
                .await?;
            anyhow::ensure!(!is_deleted, "it is suspended");
            return Ok(());
        }
        let status = self.report.current().await;
        let was_rolled_back = status.observed_generation == self.owned.resource.metadata.generation
            && status.conditions.iter().any(|condition| condition.reason == ROLLED_BACK);
        let outcome = match is_deleted {
            true => self.delete().await,
            false if was_rolled_back => return self.keep_running().await,
            false => self.apply().await,
        };
        let Err(error) = outcome else { return Ok(()) };
        if error.is::<Waiting>() {
            return Err(error);
        }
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
            self.owned.resource.metadata.generation.unwrap_or_default()
        );
        fix.replace("pass `--allow-data-loss`", &annotation)
    }

    async fn apply(&self) -> Result<()> {
        let mut request = self.owned.context.permissions.admit(self.owned.resource).map_err(Error::Invalid)?;
        let supplies = super::supplies::fetch(self.owned).await;
        if supplies.is_err() {
            self.keep_running().await?;
        }
        request.supplies = Some(supplies?);
        let (engine, is_outdated) = &match &self.layout {
            Some(layout) => {
                let Serving { keys, is_outdated } = engine_pod::keep(self.owned, layout, &mut request.spec).await?;
                (
                    self.owned.context.engines.own(self.owned.resource, self.name, &layout.endpoint(), keys).await?,
                    is_outdated,
                )
            }
            None => (self.engine().await?, false),
        };
        let description = format!("{} {}", engine.host.flavor, engine.host.version);
        if self.report.current().await.engine.as_ref() != Some(&description) {
            self.report.engine(description).await?;
        }
        let (home, is_published) =
            (self.home_network(engine).await?, resource::is_published(&request, engine.host.remote.as_deref()));
        let unreachable = || Error::Invalid(vec![resource::unreachable()]);
        if !is_published && (home.is_none() || request.spec.networking.node_subnet.is_some()) {
            return Err(unreachable().into());
        }
        let options =
            Options { allow_data_loss: resource::allows_data_loss(self.owned.resource), ..Options::default() };
        let assessment = narrated(&self.report, self.pulse, true, async |progress| {
            reconcile::apply(engine, &request, &options, progress).await
        })
        .await?
        .assessment;
        if let Some(layout) = self.layout.as_ref().filter(|_| *is_outdated) {
            return Err(match assessment.observation.inventory.lost_by_stopping() {
                Some(refusal) if !options.allow_data_loss => Error::Blocked(vec![refusal]).into(),
                _ => engine_pod::replace(self.owned, layout).await?.into(),
            });
        }
        let mut status = assessment.status();
        if !request.spec.stopped {
            let is_neighbour =
                assessment.observation.inventory.identity.as_ref().map(|identity| &identity.network.name) == home;
            anyhow::ensure!(is_neighbour || is_published, unreachable());
            let reach = if is_neighbour { Reach::Address } else { Reach::Host };
            let mut credentials = clusters::credentials(engine, self.name, reach).await?;
            if self.layout.is_some() {
                // The certificate has the Service's own name.
                json_patch::merge(&mut credentials.cluster, &serde_json::json!({"tls-server-name": null}));
            }
            status.endpoint = credentials.cluster["server"].as_str().map(str::to_owned);
            self.report.credentials(credentials.to_kubeconfig()).await?;
        }
        self.finish(status).await
    }

    /// Makes nothing. The last connection stands in for a Secret that is gone.
    async fn engine(&self) -> Result<Engine> {
        let (url, secret) = match (&self.layout, &self.owned.resource.spec.engine.remote) {
            (Some(layout), _) => (layout.endpoint(), &layout.name),
            (None, Some(remote)) => (remote.endpoint.clone(), &remote.tls_secret),
            (None, None) => return Ok(self.owned.context.engines.default().await?),
        };
        let engines = &self.owned.context.engines;
        match self.owned.api::<Secret>().get_opt(secret).await? {
            Some(secret) => Ok(engines.own(self.owned.resource, self.name, &url, engines::keys_in(secret)?).await?),
            None => Ok(engines
                .known(self.owned.resource)
                .filter(|_| self.owned.resource.metadata.deletion_timestamp.is_some())
                .ok_or_else(|| Error::failed(format!("there is no Secret `{secret}`"), "create it"))?),
        }
    }

    /// Whether the resource may have something on its engine, which the operator has allowed now or earlier.
    async fn has_engine(&self) -> bool {
        self.owned.context.permissions.check_engine(self.owned.resource).is_ok()
            || self.report.current().await.engine.is_some()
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
        if !self.has_engine().await {
            return Ok(());
        }
        let Ok(engine) = &self.engine().await else { return Ok(()) };
        let Ok(recorded) = clusters::recorded(engine, self.name).await else { return Ok(()) };
        if recorded.owner == Some(self.owned.context.permissions.owner(self.owned.resource)) {
            narrated(&self.report, self.pulse, false, async |progress| {
                reconcile::apply(engine, &recorded, &Options::default(), progress).await
            })
            .await?;
        }
        Ok(())
    }

    async fn delete(&self) -> Result<()> {
        self.report.phase(Phase::Reconciling, "Deleting", "the cluster is being deleted").await?;
        match &self.layout {
            _ if !self.has_engine().await => Ok(()),
            Some(layout) => engine_pod::remove(self.owned, layout).await,
            None => self.delete_from_engine().await,
        }
    }

    async fn delete_from_engine(&self) -> Result<()> {
        let owner = self.owned.context.permissions.owner(self.owned.resource);
        let engine = &match self.engine().await {
            // An engine that was never reached has nothing of this resource's.
            Err(_) if self.report.current().await.engine.is_none() => return Ok(()),
            Err(error) => {
                let fix = "restore access, or remove the resource's finalizer to leave its cluster on the engine";
                return Err(
                    Error::failed(format!("cannot reach the engine to delete the cluster: {error}"), fix).into()
                );
            }
            Ok(engine) => engine,
        };
        match narrated(&self.report, self.pulse, false, async |progress| {
            clusters::delete(engine, self.name, Some(&owner), progress).await
        })
        .await
        {
            // Someone else's cluster has the name, so this resource never had one.
            Ok(_) | Err(Error::Blocked(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn home_network(&self, engine: &Engine) -> Result<Option<&String>> {
        if self.owned.resource.spec.engine.kind() != EngineKind::Default {
            return Ok(None);
        }
        let find = async || {
            let nodes =
                Api::<Node>::all(self.owned.context.client.clone()).list(&ListParams::default().limit(1)).await?;
            let Some(node) = nodes.items.first() else { return anyhow::Ok(None) };
            let addresses = node
                .status
                .iter()
                .flat_map(|status| &status.addresses)
                .flatten()
                .map(|address| address.address.as_str());
            Ok(observe::network_of(engine, &node.name_any(), &addresses.collect::<Vec<_>>()).await?)
        };
        Ok(self.owned.context.home_network.get_or_try_init(find).await?.as_ref())
    }
}
