//! What is stored once for the whole cluster: kubeadm's configuration, kube-proxy's, and the record.

use std::time::Duration;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use kube::api::{ListParams, LogParams, Patch, PatchParams};
use serde_json::json;

use super::Stage;
use crate::effects::engine::{Files, archive};
use crate::effects::error::Doing;
use crate::effects::node::{KUBEADM_CONFIG, MARKS, RECORD};
use crate::effects::progress::Activity;
use crate::effects::retry::{expect, persist};
use crate::effects::workload::Kube;
use crate::effects::{Error, Result, labels, now, random_id};
use crate::model::inventory::Record;
use crate::model::{addons, plan};

const PROXY: &str = "kube-proxy";
/// Changing this annotation of the pod template restarts the pods.
const ROLL: &str = "rkind.dev/roll";
/// kube-proxy has no probes. One that refuses its configuration has exited by then, and been reported.
const PROVEN_AFTER: Duration = Duration::from_secs(5);

impl Stage<'_> {
    pub(super) async fn record(&self, record: &Record) -> Result<()> {
        self.engine
            .write_files(&self.desired.first().name, &Files::from([(RECORD.to_owned(), labels::to_json(record))]))
            .await
    }

    pub(super) async fn publish(&self, activity: &Activity) -> Result<()> {
        let (first, kube) = (self.desired.first(), self.kube(activity).await?);
        let text = self.bind(&first.name, &first.setup.kubeadm, self.authority().await?).to_yaml();
        let files = Files::from([(KUBEADM_CONFIG.to_owned(), text.clone()), (format!("{MARKS}/kubeadm.conf"), text)]);
        self.engine
            .exec(&first.name, &["tar", "-C", "/", "-x"], &archive(&files, 0o600))
            .await?
            .checked(&first.name, "write kubeadm's configuration")?;

        let (wanted, old) = (plan::record(self.desired), self.inventory.record.clone());
        let is_upgraded =
            old.as_ref().is_some_and(|old| old.image.as_ref().is_some_and(|image| image.id != first.image.id));
        for name in self.inventory.nodes.keys().filter(|name| is_upgraded && self.inventory.is_up(name)) {
            self.supply_add_ons(name, activity).await?;
        }
        if self.desired.foundation.has_kube_proxy()
            && old.as_ref().is_none_or(|old| old.kube_proxy != wanted.kube_proxy)
        {
            // Until the change has proved itself, the record matches no configuration.
            self.record(&Record { kube_proxy: String::new(), ..old.clone().unwrap_or(wanted.clone()) }).await?;
            let outcome = self.change_kube_proxy(kube, activity).await;
            if let (Err(Error::RolledBack { .. }), Some(old)) = (&outcome, &old) {
                self.record(old).await?;
            }
            outcome?;
        }
        if is_upgraded {
            self.upgrade_add_ons(kube, activity).await?;
        }
        self.phase("upload-config/all", activity).await?;
        self.record(&Record { request: old.map_or(wanted.request.clone(), |old| old.request), ..wanted }).await
    }

    async fn change_kube_proxy(&self, kube: &Kube, activity: &Activity) -> Result<()> {
        let maps = kube.system::<ConfigMap>();
        let before =
            persist(activity, async || maps.get_opt(PROXY).await.doing("read kube-proxy's configuration")).await?;
        self.phase("addon/kube-proxy", activity).await?;
        match (roll(kube, activity).await, before) {
            (Err(cause @ Error::Crashing { .. }), Some(before)) => {
                let restore = Patch::Merge(json!({"data": before.data}));
                persist(activity, async || {
                    maps.patch(PROXY, &PatchParams::default(), &restore)
                        .await
                        .doing("restore kube-proxy's configuration")
                })
                .await?;
                roll(kube, activity).await?;
                Err(Error::RolledBack { subject: PROXY.into(), cause: cause.into() })
            }
            (outcome, _) => outcome,
        }
    }
}

async fn roll(kube: &Kube, activity: &Activity) -> Result<()> {
    activity.passing_detail("restarting kube-proxy");
    let (sets, pods, mark) = (kube.system::<DaemonSet>(), kube.system::<Pod>(), random_id());
    let mut restart = addons::kube_proxy_tuning();
    restart["spec"]["template"]["metadata"] = json!({"annotations": {ROLL: mark}});
    let restart = Patch::Strategic(restart);
    persist(activity, async || sets.patch(PROXY, &PatchParams::default(), &restart).await.doing("restart kube-proxy"))
        .await?;
    let attempt = async || {
        let listed =
            pods.list(&ListParams::default().labels("k8s-app=kube-proxy")).await.doing("list kube-proxy's pods")?;
        let mut proven = 0;
        for pod in listed.iter().filter(|pod| pod.annotations().get(ROLL) == Some(&mark)) {
            let Some(status) = pod.status.as_ref().and_then(|status| status.container_statuses.as_ref()?.first())
            else {
                continue;
            };
            if status.restart_count > 0 || status.state.as_ref().is_some_and(|state| state.terminated.is_some()) {
                let log = pods
                    .logs(&pod.name_any(), &LogParams { tail_lines: Some(3), ..LogParams::default() })
                    .await
                    .unwrap_or_default();
                let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default();
                return Err(Error::Crashing { node, component: PROXY.into(), log });
            }
            let started = status.state.as_ref().and_then(|state| state.running.as_ref()?.started_at.clone());
            proven += i32::from(started.is_some_and(|started| started.0 + PROVEN_AFTER < now()));
        }
        let wanted =
            sets.get(PROXY).await.doing("read kube-proxy")?.status.unwrap_or_default().desired_number_scheduled;
        expect(proven >= wanted, format!("kube-proxy runs on {proven} of {wanted} nodes"))
    };
    persist(activity, attempt).await
}
