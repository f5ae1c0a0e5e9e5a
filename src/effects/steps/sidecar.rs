//! The registry containers beside the nodes.

use bollard::models::{ContainerCreateBody, HostConfig};

use super::Stage;
use super::container::{Placement, Ports, publish};
use crate::effects::Result;
use crate::effects::labels::{self, Purpose};
use crate::effects::progress::Activity;
use crate::effects::retry::{expect, persist};
use crate::model::registries::Storage;
use crate::model::{images, names};

impl Stage<'_> {
    pub(super) async fn serve(&self, name: &str, activity: &Activity) -> Result<()> {
        let sidecar = self
            .desired
            .sidecars
            .iter()
            .find(|sidecar| sidecar.name == name)
            .expect("the planner serves only what is desired");
        if !self.inventory.sidecars.get(name).is_some_and(|container| self.desired.accepts(sidecar, container)) {
            self.engine.fetch(images::REGISTRY, activity).await?;
            let (volume, labels) = match &sidecar.storage {
                Storage::Own => (
                    Purpose::Registry.name(&[self.cluster()]),
                    Purpose::Registry.labels(&[(labels::CLUSTER, self.cluster())]),
                ),
                Storage::Shared { upstream, key } => {
                    (Purpose::PullCache.name(&[key]), Purpose::PullCache.labels(&[(labels::UPSTREAM, upstream)]))
                }
            };
            self.engine.create_volume(&volume, labels).await?;
            let mut ports = Ports::new();
            sidecar.host_port.iter().for_each(|port| publish(&mut ports, "5000/tcp", "127.0.0.1", Some(*port)));
            let labels = Purpose::Sidecar.labels(&[(labels::SHAPE, &names::digest(sidecar))]);
            let environment =
                (sidecar.storage != Storage::Own).then(|| self.proxy_environment(sidecar.proxy.as_ref()).0);
            let body =
                ContainerCreateBody { image: Some(images::REGISTRY.into()), env: environment, ..Default::default() };
            let host_config = HostConfig {
                binds: Some(vec![format!("{volume}:/var/lib/registry")]),
                ..self.engine.base_host_config()
            };
            self.engine.remove_container(name).await?;
            self.place(
                Placement { name, addresses: None, labels, endpoint: None, ports },
                body,
                host_config,
                &sidecar.files,
            )
            .await?;
        }
        self.node(name).start().await?;
        // A push may follow at once. A cache can do without its upstream for now, so it is not waited for.
        let listens = async || expect(self.engine.log(name, "50").await?.contains("listening on"), "it is starting");
        if sidecar.storage == Storage::Own {
            let _ = tokio::time::timeout(std::time::Duration::from_secs(5), persist(activity, listens)).await;
        }
        Ok(())
    }
}
