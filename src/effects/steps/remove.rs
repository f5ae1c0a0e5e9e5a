//! Takes a node out of the cluster.

use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::Stage;
use crate::effects::error::Doing;
use crate::effects::labels::{self, Purpose};
use crate::effects::node::{APPLIED, MARKS};
use crate::effects::progress::Activity;
use crate::effects::retry::{expect, persist};
use crate::effects::workload::{Kube, existing};
use crate::effects::{Error, Result};
use crate::model::api::Role;
use crate::model::registration::DRAINING;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Drain {
    ForGood,
    /// A pod that nothing would make again stays, and restarts with the node.
    ForAWhile,
}

impl Stage<'_> {
    pub(super) async fn remove(&self, name: &str, activity: &Activity) -> Result<()> {
        let node = &self.inventory.nodes[name];
        self.drain(self.kube(activity).await?, name, Drain::ForGood, activity).await?;
        if node.birth.role == Role::ControlPlane {
            // Should it be wanted again after an interruption here, it has to join afresh.
            self.node(name).run("mark the node as leaving", &["rm", "-f", &format!("{MARKS}/{APPLIED}")]).await?;
            if let Some(member) =
                self.inventory.etcd.iter().flatten().find(|member| node.birth.addresses.contains(member.address))
            {
                self.remove_member(&member.id, Some(name), activity).await?;
            }
        }
        self.forget(name, activity).await
    }

    pub(super) async fn forget(&self, name: &str, activity: &Activity) -> Result<()> {
        self.engine.remove_container(name).await?;
        self.engine.remove_container(&labels::draft_name(name)).await?;
        // Without its data the node counts as lost, and a later run finishes what follows.
        self.engine.remove_with_users(&self.volume(Purpose::Data, name)).await?;
        let kube = self.kube(activity).await?;
        let attempt = async || {
            existing(kube.nodes().delete(name, &DeleteParams::default()).await).doing("delete the Node")?;
            // No kubelet is left to confirm that they have ended.
            let delete = async |pod: &Pod| {
                existing(api_of(kube, pod).delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await)
                    .doing("delete a pod")
            };
            try_join_all(pods_on(kube, name).await?.iter().map(delete)).await.map(drop)
        };
        persist(activity, attempt).await?;
        self.engine.remove_volume(&self.volume(Purpose::Identity, name)).await
    }

    pub(super) async fn remove_member(&self, id: &str, on: Option<&str>, activity: &Activity) -> Result<()> {
        activity.passing_detail("leaving etcd");
        let attempt = async || {
            let etcd = self.healthy_etcd(on).await?;
            let members = etcd.members().await?;
            if let (Some(leaving), Some(heir)) = (on, members.iter().find(|member| member.address == etcd.address)) {
                // This spares an election, and fails harmlessly if it is not the leader.
                let _ = self.etcd_on(leaving).hand_leadership_to(&heir.id).await;
            }
            if members.iter().any(|member| member.id == id) { etcd.remove(id).await } else { Ok(()) }
        };
        persist(activity, attempt).await
    }

    pub(super) async fn drain(&self, kube: &Kube, name: &str, how: Drain, activity: &Activity) -> Result<()> {
        activity.passing_detail("draining");
        let cordon =
            Patch::Merge(json!({"metadata": {"annotations": {DRAINING: "true"}}, "spec": {"unschedulable": true}}));
        persist(activity, async || {
            existing(kube.nodes().patch(name, &PatchParams::default(), &cordon).await).doing("cordon the Node")
        })
        .await?;
        let has_kubelet = self.inventory.reports(name);
        let evict = async |pod: &Pod| {
            let title = format!("the pod `{}/{}`", pod.namespace().unwrap_or_default(), pod.name_any());
            if pod.metadata.deletion_timestamp.is_none() {
                existing(api_of(kube, pod).evict(&pod.name_any(), &EvictParams::default()).await)
                    .doing(format_args!("evict {title}"))?;
            }
            expect(!has_kubelet, format!("{title} is still ending"))
        };
        let attempt = async || {
            let pods = pods_on(kube, name).await?;
            let outcomes = join_all(pods.iter().filter(|pod| must_leave(pod, how)).map(evict)).await;
            // A refusal tells more than a pod that is on its way.
            outcomes
                .into_iter()
                .filter_map(Result::err)
                .min_by_key(|error| matches!(error, Error::NotYet(_)))
                .map_or(Ok(()), Err)
        };
        persist(activity, attempt).await
    }
}

fn api_of(kube: &Kube, pod: &Pod) -> Api<Pod> {
    Api::namespaced(kube.client.clone(), &pod.namespace().unwrap_or_default())
}

async fn pods_on(kube: &Kube, node: &str) -> Result<Vec<Pod>> {
    let of_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    Ok(Api::<Pod>::all(kube.client.clone()).list(&of_node).await.doing("list pods")?.items)
}

fn must_leave(pod: &Pod, how: Drain) -> bool {
    // A DaemonSet's pod and a static one belong to their node, and would come straight back.
    let belongs_here = pod.owner_references().iter().any(|owner| ["DaemonSet", "Node"].contains(&owner.kind.as_str()));
    !belongs_here && (how == Drain::ForGood || !pod.owner_references().is_empty())
}
