//! The operator: runs the loop for each `Cluster` resource, and reports in Kubernetes's terms.

mod metrics;
mod pacing;
mod pass;
mod report;
mod supplies;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures::{Stream, StreamExt};
use kube::api::ListParams;
use kube::runtime::controller::{Action, Controller};
use kube::runtime::events::Recorder;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::OnceCell;
use tokio_util::task::LocalPoolHandle;

use self::metrics::Metrics;
use self::pacing::Pacing;
use crate::effects::engine::Engine;
use crate::effects::{self, now, random_id};
use crate::model::api::Cluster;
use crate::model::resource::Permissions;

const MANAGER: &str = "rkind";

pub struct Config {
    pub permissions: Permissions,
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
    pacing: Pacing,
    engine: OnceCell<Engine>,
    /// The engine network of the management cluster's own nodes, if they are on the engine.
    home_network: OnceCell<Option<String>>,
}

impl Context {
    async fn engine(&self) -> effects::Result<&Engine> {
        self.engine.get_or_try_init(Engine::connect).await
    }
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
    let changes = watcher(Api::<Cluster>::all(client.clone()), watcher::Config::default())
        .default_backoff()
        .modify(|resource| resource.managed_fields_mut().clear())
        .reflect(writer)
        .applied_objects()
        .predicate_filter(revision, Default::default());
    let context = Arc::new(Context {
        recorder: Recorder::new(client.clone(), MANAGER.into()),
        client,
        permissions: config.permissions.clone(),
        store: store.clone(),
        metrics,
        pacing: Pacing::new(config.concurrent_creates),
        engine: OnceCell::new(),
        home_network: OnceCell::new(),
    });
    // The loop's futures stay on the thread that they began on.
    let pool = LocalPoolHandle::new(2);
    let reconcile = move |resource, context| pool.spawn_pinned(|| pass::run(resource, context));
    let after_a_panic = |_, _: &_, _| Action::requeue(Duration::from_secs(60));
    let passes = Controller::for_stream(changes, store).reconcile_on(disturbed(context.clone())).run(
        reconcile,
        after_a_panic,
        context,
    );
    passes
        .filter_map(async |pass| pass.err())
        .for_each(async |error| tracing::warn!("{:#}", anyhow::Error::from(error)))
        .await;
}

/// The resources whose nodes have stopped or gone; and all of them after a gap in the engine's events.
fn disturbed(context: Arc<Context>) -> impl Stream<Item = ObjectRef<Cluster>> + Send + 'static {
    let (sender, receiver) = futures::channel::mpsc::unbounded();
    let wake = move |context: &Context, cluster: Option<&str>| {
        let resources = context.store.state().into_iter();
        for resource in
            resources.filter(|resource| cluster.is_none_or(|name| context.permissions.cluster_name(resource) == name))
        {
            let _ = sender.unbounded_send(ObjectRef::from_obj(&*resource));
        }
    };
    tokio::spawn(async move {
        let mut since = now();
        loop {
            let follow = async {
                let engine = context.engine().await?;
                engine.ping().await?;
                let mut events = std::pin::pin!(engine.disturbances(since));
                if context.metrics.set_engine_up(true) {
                    wake(&context, None);
                }
                while let Some(cluster) = events.next().await.transpose()? {
                    wake(&context, Some(&cluster));
                }
                Ok::<_, effects::Error>(())
            };
            if let Err(error) = follow.await {
                tracing::warn!("{error}");
            }
            context.metrics.set_engine_up(false);
            since = now();
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
    });
    receiver
}
