//! The load balancer in front of several control planes.

use bollard::models::ContainerCreateBody;

use super::Stage;
use super::container::{Placement, Ports};
use crate::effects::Result;
use crate::effects::engine::Files;
use crate::effects::labels::{self, Purpose};
use crate::effects::observe::HAPROXY_CONFIG;
use crate::effects::progress::Activity;
use crate::model::inventory::State;
use crate::model::{images, names, plan};

impl Stage<'_> {
    pub(super) async fn balance(&self, activity: &Activity) -> Result<()> {
        let name = names::balancer(self.cluster());
        match self
            .inventory
            .balancer
            .as_ref()
            .filter(|balancer| balancer.container.shape == plan::balancer_shape(self.desired))
        {
            Some(balancer) if balancer.container.state == State::Running => {
                self.engine.write_files(&name, &self.balancer_files()).await?;
                self.engine.signal_container(&name, "SIGHUP").await
            }
            Some(_) => {
                self.engine.write_files(&name, &self.balancer_files()).await?;
                self.node(&name).start().await
            }
            None => self.replace_balancer(activity).await,
        }
    }

    pub(super) async fn replace_balancer(&self, activity: &Activity) -> Result<()> {
        let name = names::balancer(self.cluster());
        self.engine.fetch(images::BALANCER, activity).await?;
        self.engine.remove_container(&name).await?;
        let labels = Purpose::Balancer.labels(&[
            (labels::KIND_ROLE, labels::BALANCER_ROLE),
            (labels::SHAPE, &plan::balancer_shape(self.desired)),
        ]);
        let placement = Placement {
            name: &name,
            addresses: Some(self.identity().balancer),
            labels,
            endpoint: Some(&self.desired.endpoint),
            ports: Ports::new(),
        };
        // The image's own signal would wait for every watch to end.
        let body = ContainerCreateBody {
            image: Some(images::BALANCER.into()),
            stop_signal: Some("SIGTERM".into()),
            ..Default::default()
        };
        self.place(placement, body, self.engine.base_host_config(), &self.balancer_files()).await?;
        self.engine.start_container(&name).await
    }

    fn balancer_files(&self) -> Files {
        Files::from([(HAPROXY_CONFIG.to_owned(), plan::balancer_config(self.desired, self.inventory))])
    }
}
