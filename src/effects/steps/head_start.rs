//! Starts kube-proxy and CoreDNS while a new API server is still setting itself up.
//!
//! The server takes an administrator's requests about three seconds before the controllers act. What is
//! made here, they would make too, so a failure here costs only time.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::Stage;
use crate::effects::Result;
use crate::effects::error::Doing;
use crate::effects::progress::Activity;
use crate::effects::retry::{expect, persist};
use crate::effects::workload::Kube;
use crate::model::{addons, head_start};

impl Stage<'_> {
    fn has_head_start(&self) -> bool {
        let first = self.desired.first();
        self.desired.foundation.default_cni
            && self.desired.awaited_from_user().is_none()
            && self.desired.request.spec.entries()[first.entry].taints.is_empty()
    }

    /// A client, as soon as the API of a new cluster takes requests. Workers may register once it is there.
    pub(super) async fn early_kube(&self, activity: &Activity) -> Result<&Kube> {
        if !self.has_head_start() {
            return self.kube(activity).await;
        }
        let connect = async || {
            let kube = self.client(activity).await?;
            let namespaces = Api::<Namespace>::all(kube.client.clone());
            persist(activity, async || expect(namespaces.get("kube-system").await.is_ok(), "the API does not answer"))
                .await?;
            // No other Node can be given the same range: either there is none yet, or no controller runs.
            let _ = tokio::time::timeout(Duration::from_secs(1), self.claim_pod_ranges(&kube, activity)).await;
            Ok(kube)
        };
        self.early_kube.get_or_try_init(connect).await
    }

    async fn claim_pod_ranges(&self, kube: &Kube, activity: &Activity) -> Result<()> {
        let (name, Some(ranges)) = (&self.desired.first().name, head_start::first_pod_ranges(self.desired)) else {
            return Ok(());
        };
        let claim = Patch::Merge(json!({"spec": {"podCIDR": ranges[0], "podCIDRs": ranges}}));
        persist(activity, async || {
            kube.nodes().patch(name, &PatchParams::default(), &claim).await.doing("give the Node its range")
        })
        .await
        .map(drop)
    }

    pub(super) async fn prepare_head_start(&self, kube: &Kube) -> Result<()> {
        if self.has_head_start() {
            let first = &self.desired.first().name;
            try_join_all(
                head_start::prerequisites(self.authority().await?.certificate())
                    .into_iter()
                    .map(|object| kube.create(object)),
            )
            .await?;
            let ranges = addons::pod_ranges(&kube.nodes().get(first).await.doing("read the Node")?);
            if !ranges.is_empty() {
                self.connect_node(first, &ranges, Vec::new()).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn start_kube_proxy(&self, kube: &Kube) -> Result<()> {
        if self.has_head_start() {
            let (sets, tuning) = (kube.system::<DaemonSet>(), Patch::Strategic(addons::kube_proxy_tuning()));
            let set = json!(sets.patch("kube-proxy", &PatchParams::default(), &tuning).await.doing("tune kube-proxy")?);
            join_all(self.desired.nodes.iter().map(|node| kube.create(head_start::pod(&set, &node.name)))).await;
        }
        Ok(())
    }

    pub(super) async fn start_coredns(&self, kube: &Kube, activity: &Activity) -> Result<()> {
        if !self.has_head_start() {
            return Ok(());
        }
        let deployment = json!(kube.system::<Deployment>().get("coredns").await.doing("read CoreDNS")?);
        let Some(set) = kube.create(head_start::replica_set(&deployment)).await? else { return Ok(()) };
        // A pod that starts before this Service exists is not told where the API is.
        let services = Api::<Service>::namespaced(kube.client.clone(), "default");
        persist(activity, async || expect(services.get("kubernetes").await.is_ok(), "the API is starting")).await?;
        kube.create(head_start::pod(&set, &self.desired.first().name)).await.map(drop)
    }
}
