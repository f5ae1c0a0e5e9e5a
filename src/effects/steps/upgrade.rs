//! What a change of image takes beyond a new container.

use std::time::Duration;

use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::Api;
use kube::api::ListParams;

use super::Stage;
use super::remove::Drain;
use crate::effects::Result;
use crate::effects::error::Doing;
use crate::effects::labels::Purpose;
use crate::effects::progress::Activity;
use crate::effects::retry::{expect, persist};
use crate::effects::workload::Kube;
use crate::model::images::NodeImage;

/// How long evicted pods get to be ready elsewhere. Some have nowhere else to go.
const RESETTLING: Duration = Duration::from_secs(30);

impl Stage<'_> {
    /// The add-ons are those of the first control plane's image, which a node on another one lacks.
    pub(super) async fn supply_add_ons(&self, name: &str, activity: &Activity) -> Result<()> {
        let image = &self.desired.first().image;
        if self.birth(name).image.id == image.id { Ok(()) } else { self.copy_pod_images(name, image, activity).await }
    }

    async fn copy_pod_images(&self, name: &str, image: &NodeImage, activity: &Activity) -> Result<()> {
        activity.passing_detail(format!("copying the pod images of {}", image.version));
        let binds = vec![self.engine.volume_bind(&self.volume(Purpose::Data, name), "/node", &[])];
        let host_config = bollard::models::HostConfig {
            network_mode: Some("none".into()),
            ..self.engine.privileged_host_config(binds)
        };
        let command = ["bash", "-c", include_str!("../scripts/export-images.sh"), "export", "/node/rkind-images.tar"];
        self.engine
            .helper(self.cluster(), &image.id, &command, host_config)
            .await?
            .run()
            .await?
            .checked(name, "export the pod images")?;
        self.node(name).await_boot().await?;
        crate::effects::load::from_file_in(self.engine, name, "/var/rkind-images.tar").await
    }

    /// Everything that can be done while the node still serves.
    pub(super) async fn prepare_upgrade(&self, name: &str, image: &NodeImage, activity: &Activity) -> Result<()> {
        // The node's own /var hides the pod images that the new image brings.
        self.copy_pod_images(name, image, activity).await?;
        if self.inventory.nodes.len() > 1 && self.inventory.is_ready(name) {
            let kube = self.kube(activity).await?;
            let before = unready_pods(kube).await.unwrap_or(0);
            self.drain(kube, name, Drain::ForAWhile, activity).await?;
            let resettled =
                async || expect(unready_pods(kube).await? <= before, "waiting for its pods to be ready elsewhere");
            let _ = tokio::time::timeout(RESETTLING, persist(activity, resettled)).await;
        }
        Ok(())
    }
}

/// Those of ReplicaSets with several pods, whose Services can go on through an upgrade.
async fn unready_pods(kube: &Kube) -> Result<i32> {
    let sets =
        Api::<ReplicaSet>::all(kube.client.clone()).list(&ListParams::default()).await.doing("list ReplicaSets")?;
    let missing = |set: ReplicaSet| {
        Some((set.spec?.replicas.filter(|wanted| *wanted > 1)? - set.status?.ready_replicas.unwrap_or(0)).max(0))
    };
    Ok(sets.into_iter().filter_map(missing).sum())
}
