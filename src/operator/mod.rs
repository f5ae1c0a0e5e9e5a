//! The operator: runs the loop for each `Cluster` resource, and reports in Kubernetes's terms.

mod engine_pod;
mod engines;
mod metrics;
mod narration;
mod owned;
mod pacing;
mod pass;
mod report;
mod schedule;
mod supplies;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures::{StreamExt, TryStreamExt};
use kube::api::ListParams;
use kube::runtime::controller::{Action, Controller};
use kube::runtime::events::Recorder;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::OnceCell;
use tokio_util::task::LocalPoolHandle;

use self::engines::Engines;
use self::metrics::Metrics;
use self::pacing::Pacing;
use crate::effects::random_id;
use crate::model::api::{Cluster, EngineKind};
use crate::model::engine_pod::Settings;
use crate::model::resource::Permissions;

const MANAGER: &str = "rkind";

pub struct Config {
    pub permissions: Permissions,
    pub engine_pods: Settings,
    pub concurrent_creates: usize,
    /// The name of a Lease in the operator's namespace.
    pub lease: Option<String>,
    pub listen: Option<SocketAddr>,
}

struct Context {
    client: Client,
    permissions: Permissions,
    store: Store<Cluster>,
    recorder: Recorder,
    metrics: Arc<Metrics>,
    pacing: Arc<Pacing>,
    engines: Arc<Engines>,
    engine_pods: Settings,
    /// The engine network of the management cluster's own nodes, if they are on the default engine.
    home_network: OnceCell<Option<String>>,
}

/// Returns when `shutdown` does, or with an error when another replica has taken over.
pub async fn run(config: Config, shutdown: impl Future<Output = ()>) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let client = Client::try_default().await.context("cannot find a management cluster; set `KUBECONFIG`")?;
    let resources = Api::<Cluster>::all(client.clone());
    resources
        .list_metadata(&ListParams::default().limit(1))
        .await
        .context("cannot list `Cluster` resources; `rkind schema --crd` prints their definition")?;
    let metrics = Arc::new(Metrics::default());
    if let Some(address) = config.listen {
        metrics.serve(address).await.with_context(|| format!("cannot listen on {address}"))?;
    }
    let Some(name) = &config.lease else {
        tokio::select! {
            () = control(client, &config, metrics) => bail!("the controller ended"),
            () = shutdown => return Ok(()),
        }
    };
    let identity = std::env::var("POD_NAME").unwrap_or_else(|_| random_id());
    let lease = LeaseManagerBuilder::new(client.clone(), name)
        .with_namespace(client.default_namespace())
        .with_identity(identity)
        .with_duration(15)
        .with_grace(7);
    let (mut leads, lease) = lease.build().await?.watch().await;
    let lead = async {
        leads.wait_for(|leads| *leads).await?;
        tracing::info!("leading");
        tokio::select! {
            () = control(client, &config, metrics) => bail!("the controller ended"),
            _ = leads.wait_for(|leads| !leads) => bail!("another replica leads now"),
        }
    };
    let outcome = tokio::select! {
        outcome = lead => outcome,
        () = shutdown => Ok(()),
    };
    // Dropping the receiver gives the lease up.
    drop(leads);
    let _ = tokio::time::timeout(Duration::from_secs(5), lease).await;
    outcome
}

/// What a pass depends on. The operator's own status writes leave it as it is.
fn revision(resource: &Cluster) -> Option<u64> {
    let allowed = crate::model::resource::allows_data_loss(resource);
    Some(BuildHasherDefault::<DefaultHasher>::default().hash_one((
        resource.uid(),
        resource.metadata.generation,
        allowed,
        resource.finalizers(),
    )))
}

async fn control(client: Client, config: &Config, metrics: Arc<Metrics>) {
    let (store, writer) = reflector::store();
    let (wake, woken) = futures::channel::mpsc::unbounded();
    let pacing = Arc::new(Pacing::new(config.concurrent_creates));
    let engines = Arc::new(Engines::new(wake, pacing.clone()));
    let disconnect = {
        let engines = engines.clone();
        move |event: &watcher::Event<Cluster>| {
            if let watcher::Event::Delete(resource) = event {
                engines.forget(resource);
            }
        }
    };
    let changes = watcher(Api::<Cluster>::all(client.clone()), watcher::Config::default())
        .default_backoff()
        .modify(|resource| resource.managed_fields_mut().clear())
        .reflect(writer)
        .inspect_ok(disconnect)
        .applied_objects()
        .predicate_filter(revision, Default::default());
    let context = Arc::new(Context {
        recorder: Recorder::new(client.clone(), MANAGER.into()),
        client,
        permissions: config.permissions.clone(),
        store: store.clone(),
        metrics,
        pacing,
        engines,
        engine_pods: config.engine_pods.clone(),
        home_network: OnceCell::new(),
    });
    // The loop's futures stay on the thread that they began on.
    let pool = LocalPoolHandle::new(2);
    let reconcile = move |resource, context| pool.spawn_pinned(|| schedule::run(resource, context));
    let after_a_panic = |_, _: &_, _| Action::requeue(Duration::from_secs(60));
    let mut controller = Controller::for_stream(changes, store).reconcile_on(woken);
    if config.permissions.engines.contains(&EngineKind::Default) {
        tokio::spawn(engines::follow_default(context.clone()));
    }
    if config.permissions.engines.contains(&EngineKind::Pod) {
        controller = controller.reconcile_on(engine_pod::changes(context.client.clone()));
    }
    controller
        .run(reconcile, after_a_panic, context)
        .filter_map(async |pass| pass.err())
        .for_each(async |error| tracing::warn!("{:#}", anyhow::Error::from(error)))
        .await;
}
