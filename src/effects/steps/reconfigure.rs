//! Changes a node that is part of the cluster, and puts it back if it does not come up.

use std::time::Duration;

use super::Stage;
use crate::effects::progress::Activity;
use crate::effects::retry::{expect, persist};
use crate::effects::{Error, Result};
use crate::model::api::Role;
use crate::model::inventory::Applied;
use crate::model::kubeadm::phases::EtcdPeers;
use crate::model::plan;

/// For a component that neither answers nor exits.
const PATIENCE: Duration = Duration::from_secs(180);

impl Stage<'_> {
    fn applied(&self, name: &str) -> &Applied {
        self.inventory.nodes[name].applied().expect("the planner changes only provisioned nodes")
    }

    pub(super) async fn reconfigure(&self, name: &str, activity: &Activity) -> Result<()> {
        let old = self.applied(name);
        let new = Applied { setup: plan::setup(self.desired, self.inventory, name), etcd: old.etcd.clone() };
        if let Some(image) = new.setup.image.as_ref().filter(|image| image.id != old.setup.container.image) {
            self.prepare_upgrade(name, image, activity).await?;
        }
        // With peers, etcd keeps to the old format until every member has been upgraded.
        let keeps_etcd = old.setup.container.endpoint.is_some()
            && old.etcd.is_some()
            && new.setup.container.image != old.setup.container.image;
        let outcome =
            tokio::time::timeout(PATIENCE, Box::pin(self.change(name, &new, keeps_etcd.then_some("keep"), activity)))
                .await;
        match outcome.unwrap_or_else(|_| Err(Error::Timeout { after: PATIENCE, pending: self.progress.pending() })) {
            Err(cause) if new != *old && !cause.is_engine_silence() => {
                activity.passing_detail("rolling back");
                Box::pin(self.change(name, old, keeps_etcd.then_some("restore"), activity)).await?;
                Err(Error::RolledBack { subject: format!("`{name}`"), cause: cause.into() })
            }
            outcome => outcome,
        }
    }

    /// Makes etcd on this node forget its peers. The flag that does so must not outlast this step.
    pub(super) async fn recover(&self, name: &str, activity: &Activity) -> Result<()> {
        let old = self.applied(name);
        let forced = Applied {
            etcd: Some(EtcdPeers { force_new: true, ..old.etcd.clone().unwrap_or_default() }),
            ..old.clone()
        };
        self.configure(name, &forced, activity).await?;
        let is_healthy = async || expect(self.etcd_on(name).is_healthy().await, "etcd is not healthy");
        self.guard(name, persist(activity, is_healthy)).await?;
        Box::pin(self.change(name, old, None, activity)).await
    }

    async fn change(&self, name: &str, applied: &Applied, etcd_copy: Option<&str>, activity: &Activity) -> Result<()> {
        self.boot(name, applied, activity).await?;
        if let Some(verb) = etcd_copy {
            self.etcd_copy(name, verb).await?;
        }
        self.configure(name, applied, activity).await?;
        let verify = async {
            self.await_components(name, applied.setup.container.role, activity).await?;
            // With other control planes still to renew, the API may be down for their sake.
            if self.inventory.workload.is_some() {
                let kube = self.connect(activity).await?;
                self.register(&kube, name, activity).await?;
                self.await_node(&kube, name, activity).await?;
            }
            Ok(())
        };
        self.guard(name, verify).await?;
        self.commit(name).await?;
        if etcd_copy.is_some() { self.etcd_copy(name, "drop").await } else { Ok(()) }
    }

    async fn etcd_copy(&self, name: &str, verb: &str) -> Result<()> {
        let arguments = [verb, &self.identity().foundation.etcd_directory];
        let output = self.node(name).script(include_str!("../scripts/etcd-copy.sh"), &arguments, &[]).await?;
        output.checked(name, &format!("{verb} a copy of etcd's data")).map(drop)
    }

    pub(super) async fn await_components(&self, name: &str, role: Role, activity: &Activity) -> Result<()> {
        activity.passing_detail("waiting for its components");
        let needs_peers = self.inventory.workload.is_none() && self.inventory.control_planes().count() > 1;
        let scope = if role == Role::Worker || needs_peers { "kubelet" } else { "all" };
        let attempt = async || {
            let output = self.node(name).script(include_str!("../scripts/healthy.sh"), &[scope], &[]).await?;
            expect(output.code == 0, output.stdout.trim())
        };
        persist(activity, attempt).await
    }
}
