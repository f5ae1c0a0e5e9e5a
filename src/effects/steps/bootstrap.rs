//! The objects that a new cluster starts with.

use futures::FutureExt;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::Stage;
use crate::effects::error::Doing;
use crate::effects::labels::Purpose;
use crate::effects::node::KUBEADM_CONFIG;
use crate::effects::progress::Activity;
use crate::effects::retry::persist;
use crate::effects::workload::{Kube, existing};
use crate::effects::{Error, Result};
use crate::model::kubeadm::phases;
use crate::model::{addons, names, plan, yaml};

impl Stage<'_> {
    pub(super) async fn bootstrap(&self, activity: &Activity) -> Result<()> {
        activity.passing_detail("waiting for the API");
        let kube = self.early_kube(activity).await?;
        activity.passing_detail("creating their objects");
        // What a pod's first look-up needs comes first.
        let prepared = async { drop(self.prepare_head_start(kube).await) }.shared();
        tokio::try_join!(
            self.install_kube_proxy(kube, prepared.clone(), activity),
            self.install_dns(kube, prepared, activity)
        )?;
        let objects = self.add_ons()?;
        tokio::try_join!(
            self.phase("upload-config/all", activity),
            self.phase("bootstrap-token", activity),
            create_all(kube, objects, activity),
            self.start_coredns(kube, activity).map(|_| Ok(()))
        )?;
        activity.passing_detail("waiting for the controllers");
        let kube = self.kube(activity).await?;
        self.guard(&self.desired.first().name, self.connect_pods(kube, activity)).await
    }

    /// The objects that come with the first control plane's image.
    fn add_ons(&self) -> Result<Vec<Value>> {
        let (foundation, image) = (&self.desired.foundation, &self.desired.first().image);
        let facts = &self.images[&image.reference];
        let cni = if foundation.default_cni { facts.cni_manifest.as_str() } else { "" };
        let cni = addons::cni_objects(cni, &foundation.pod_subnet, &names::api_endpoint(self.cluster()));
        let all = cni.and_then(|cni| {
            Ok([addons::administrators(&image.version), cni, yaml::values(&facts.storage_manifest)?].concat())
        });
        all.map_err(|why| {
            Error::failed(format!("cannot read a manifest in the node image: {why}"), "use a kind node image")
        })
    }

    pub(super) async fn upgrade_add_ons(&self, kube: &Kube, activity: &Activity) -> Result<()> {
        activity.passing_detail("upgrading the add-ons");
        // This phase also makes the roles that a newer kubeadm's certificates rely on.
        self.phase("bootstrap-token", activity).await?;
        self.install_dns(kube, async {}, activity).await?;
        super::deploy::apply_all(kube, &self.add_ons()?, activity).await
    }

    /// From here on, the cluster may hold something of value.
    pub(super) async fn finish_founding(&self) -> Result<()> {
        self.record(&plan::record(self.desired)).await?;
        self.engine.remove_volume(&Purpose::Scratch.name(&[self.cluster()])).await
    }

    /// Runs a phase of `kubeadm init` that talks to the API, unless the configuration skips it.
    pub(super) async fn phase(&self, phase: &str, activity: &Activity) -> Result<()> {
        let first = self.desired.first();
        if phases::skips(&first.setup.kubeadm, phase)
            || phase == "addon/kube-proxy" && !self.desired.foundation.has_kube_proxy()
        {
            return Ok(());
        }
        // From 1.29, `admin.conf` has its rights by a role that a new cluster may not have yet.
        let credentials = if first.image.version.minor() < 29 {
            "/etc/kubernetes/admin.conf"
        } else {
            "/etc/kubernetes/super-admin.conf"
        };
        let command: Vec<&str> = ["env", "GOGC=off", "kubeadm", "init", "phase"]
            .into_iter()
            .chain(phase.split('/'))
            .chain(["--config", KUBEADM_CONFIG, "--kubeconfig", credentials])
            .collect();
        let mut tries = 0;
        let attempt =
            async || match self.node(&first.name).run(&format!("run kubeadm's phase `{phase}`"), &command).await {
                // The API may be ready at one control plane and not yet at the next. The output may hold the token.
                Err(Error::Command { .. }) if tries < 4 => {
                    tries += 1;
                    tokio::time::sleep(std::time::Duration::from_millis(250 << tries)).await;
                    Err(Error::NotYet(format!("trying kubeadm's phase `{phase}` again")))
                }
                Err(Error::Command { node, action, code, output }) => Ok(Err(Error::Command {
                    node,
                    action,
                    code,
                    output: output.replace(&self.authority().await?.token(), "<token>"),
                })),
                outcome => Ok(outcome.map(drop)),
            };
        persist(activity, attempt).await?
    }

    async fn install_kube_proxy(&self, kube: &Kube, prepared: impl Future, activity: &Activity) -> Result<()> {
        tokio::join!(self.phase("addon/kube-proxy", activity), prepared).0?;
        let _ = self.start_kube_proxy(kube).await;
        Ok(())
    }

    async fn install_dns(&self, kube: &Kube, prepared: impl Future, activity: &Activity) -> Result<()> {
        tokio::join!(self.phase("addon/coredns", activity), prepared).0?;
        // CoreDNS fails its first probe, and the next would come ten seconds later.
        let probe = json!({"spec": {"template": {"spec": {"containers": [{"name": "coredns", "readinessProbe": {"periodSeconds": 1}}]}}}});
        let (deployments, probe) = (kube.system::<Deployment>(), Patch::Strategic(probe));
        let tune = async || {
            existing(deployments.patch("coredns", &PatchParams::default(), &probe).await).doing("tune CoreDNS")
        };
        persist(activity, tune).await.map(drop)
    }
}

/// In order, since a workload that lacks its service account backs off.
async fn create_all(kube: &Kube, objects: Vec<Value>, activity: &Activity) -> Result<()> {
    for round in super::deploy::in_rounds(&objects) {
        let create =
            async |(_, object): (_, &Value)| persist(activity, async || kube.create(object.clone()).await).await;
        try_join_all(round.into_iter().map(create)).await?;
    }
    Ok(())
}
