//! Connections to engines, each with a task that turns its events into passes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::UnboundedSender;
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::reflector::ObjectRef;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use super::Context;
use super::pacing::Pacing;
use crate::effects::engine::{ClientKeys, Engine};
use crate::effects::{Error, Result, now};
use crate::model::api::Cluster;

const FIRST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Engines {
    default: OnceCell<Engine>,
    /// Of the resources that choose their own.
    own: Mutex<HashMap<ObjectRef<Cluster>, Connection>>,
    wake: UnboundedSender<ObjectRef<Cluster>>,
    /// An engine's return ends the pauses that its absence caused.
    pacing: Arc<Pacing>,
}

struct Connection {
    url: String,
    keys: ClientKeys,
    engine: Engine,
    _follower: AbortOnDropHandle<()>,
}

pub fn keys_in(secret: Secret) -> Result<ClientKeys> {
    let (name, mut data) = (secret.metadata.name.unwrap_or_default(), secret.data.unwrap_or_default());
    let mut take = |key: &str| {
        let lacking = || Error::failed(format!("the Secret `{name}` has no `{key}`"), "add it");
        data.remove(key).map(|bytes| bytes.0).ok_or_else(lacking)
    };
    Ok(ClientKeys { authority: take("ca.crt")?, certificate: take("tls.crt")?, key: take("tls.key")? })
}

impl Engines {
    pub fn new(wake: UnboundedSender<ObjectRef<Cluster>>, pacing: Arc<Pacing>) -> Self {
        Self { default: OnceCell::new(), own: Mutex::default(), wake, pacing }
    }

    pub async fn default(&self) -> Result<Engine> {
        self.default.get_or_try_init(Engine::connect).await.cloned()
    }

    fn connections(&self) -> MutexGuard<'_, HashMap<ObjectRef<Cluster>, Connection>> {
        self.own.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The resource's last connection, which outlives its Secret when a whole namespace is deleted.
    pub fn known(&self, resource: &Cluster) -> Option<Engine> {
        self.connections().get(&ObjectRef::from_obj(resource)).map(|connection| connection.engine.clone())
    }

    pub async fn own(&self, resource: &Cluster, cluster: &str, url: &str, keys: ClientKeys) -> Result<Engine> {
        let reference = ObjectRef::from_obj(resource);
        if let Some(known) = self.connections().get(&reference).filter(|known| known.url == url && known.keys == keys) {
            return Ok(known.engine.clone());
        }
        let engine = Engine::connect_with_keys(url, &keys).await?;
        let (followed, wake, pacing) = (engine.clone(), self.wake.clone(), self.pacing.clone());
        let resources = vec![(reference.clone(), cluster.to_owned())];
        let follower = tokio::spawn(async move {
            follow(|| std::future::ready(Ok(followed.clone())), || resources.clone(), &wake, &pacing, |_| {}).await
        });
        let connection = Connection {
            url: url.to_owned(),
            keys,
            engine: engine.clone(),
            _follower: AbortOnDropHandle::new(follower),
        };
        self.connections().insert(reference, connection);
        Ok(engine)
    }

    pub fn forget(&self, resource: &Cluster) {
        self.connections().remove(&ObjectRef::from_obj(resource));
    }
}

pub async fn follow_default(context: Arc<Context>) {
    let resources = || {
        let all = context.store.state().into_iter().filter(|resource| resource.spec.engine == Default::default());
        all.map(|resource| (ObjectRef::from_obj(&*resource), context.permissions.cluster_name(&resource))).collect()
    };
    let (engines, set_up) = (&context.engines, |is_up| context.metrics.set_engine_up(is_up));
    follow(|| engines.default(), resources, &engines.wake, &engines.pacing, set_up).await
}

/// Wakes each resource whose nodes have stopped or gone, and all of them after a gap in the events. `resources` lists
/// those on the engine, with their clusters' names.
async fn follow<F: Future<Output = Result<Engine>>>(
    connect: impl Fn() -> F,
    resources: impl Fn() -> Vec<(ObjectRef<Cluster>, String)>,
    wake: &UnboundedSender<ObjectRef<Cluster>>,
    pacing: &Pacing,
    set_up: impl Fn(bool),
) {
    let wake = |disturbed: Option<&str>| {
        for (resource, _) in resources().into_iter().filter(|(_, own)| disturbed.is_none_or(|name| name == own)) {
            let _ = wake.unbounded_send(resource);
        }
    };
    let (mut since, mut pause) = (now(), Duration::ZERO);
    loop {
        let listen = async {
            let engine = connect().await?;
            engine.ping().await?;
            let mut events = std::pin::pin!(engine.disturbances(since));
            set_up(true);
            if !std::mem::take(&mut pause).is_zero() {
                resources().iter().for_each(|(_, cluster)| pacing.end_pause(cluster));
                wake(None);
            }
            while let Some(cluster) = events.next().await.transpose()? {
                wake(Some(&cluster));
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = listen.await {
            tracing::warn!("{error}");
        }
        set_up(false);
        // The status should say that the engine is gone.
        if pause.is_zero() {
            wake(None);
        }
        (since, pause) = (now(), (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        tokio::time::sleep(pause).await;
    }
}
