//! Makes a container a member of the cluster.

use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::runtime::wait::await_condition;

use super::Stage;
use crate::effects::error::Doing;
use crate::effects::etcd::{Etcd, peer_url};
use crate::effects::progress::Activity;
use crate::effects::retry::persist;
use crate::effects::workload::Kube;
use crate::effects::{Error, Result, observe};
use crate::model::api::Role;
use crate::model::inventory::{Applied, Member};
use crate::model::kubeadm::phases::EtcdPeers;
use crate::model::plan;

impl Stage<'_> {
    pub(super) async fn provision(&self, name: &str, activity: &Activity) -> Result<()> {
        let mut applied = Applied { setup: plan::setup(self.desired, self.inventory, name), etcd: None };
        let role = applied.setup.container.role;
        let runs_etcd = role == Role::ControlPlane && !self.identity().foundation.etcd_directory.is_empty();
        // Everything waits for the API, whose own start leaves a core free for the workers' boot.
        if role == Role::Worker && self.is_founding() {
            self.control_plane_started.wait().await;
        }
        tokio::try_join!(self.boot(name, &applied, activity), self.authority())?;
        let join = async {
            self.supply_add_ons(name, activity).await?;
            if runs_etcd {
                applied.etcd = Some(if self.is_founding() {
                    self.founding_peers()
                } else {
                    self.add_member(name, activity).await?
                });
            }
            self.configure(name, &applied, activity).await?;
            let _ = self.control_plane_started.set(());
            if runs_etcd && !self.is_founding() {
                self.promote_member(name, activity).await?;
            }
            activity.passing_detail("waiting for the API");
            let early = if self.is_founding() { Some(self.early_kube(activity).await?) } else { None };
            let kube = match early {
                Some(kube) if role == Role::Worker => kube,
                _ => self.kube(activity).await?,
            };
            if self.is_founding() && !self.is_standby(name) {
                self.release(name).await?;
            }
            activity.passing_detail("registering");
            self.register(kube, name, activity).await?;
            if self.is_founding() {
                return Ok(());
            }
            if role == Role::ControlPlane {
                self.await_components(name, role, activity).await?;
            }
            self.commit(name).await
        };
        self.guard(name, join).await
    }

    /// Whether the node's controller manager and scheduler are to lose a new cluster's elections.
    pub(super) fn is_standby(&self, name: &str) -> bool {
        self.birth(name).role == Role::ControlPlane && name != self.desired.first().name
    }

    /// On a new cluster, once it is usable.
    pub async fn release_standbys(&self) -> Result<()> {
        let standbys = self.inventory.nodes.keys().filter(|name| self.is_standby(name) && self.inventory.is_up(name));
        futures::future::try_join_all(standbys.map(|name| self.release(name))).await.map(drop)
    }

    async fn release(&self, name: &str) -> Result<()> {
        let output = self.node(name).script(include_str!("../scripts/release.sh"), &[], &[]).await?;
        output.checked(name, "start its components").map(drop)
    }

    pub(super) async fn register(&self, kube: &Kube, name: &str, activity: &Activity) -> Result<()> {
        let Some(node) = self.desired.node(name) else { return Ok(()) };
        // Many nodes that each ask again and again would slow the API that they wait for.
        let registered = await_condition(kube.nodes(), name, |object: Option<&Node>| object.is_some());
        let _ = tokio::time::timeout(std::time::Duration::from_secs(10), Box::pin(registered)).await;
        let attempt = async || {
            let object = kube
                .nodes()
                .get_opt(name)
                .await
                .doing("read the Node")?
                .ok_or_else(|| Error::NotYet("the kubelet has not registered".into()))?;
            match node.registration.patch(&object) {
                Some(patch) => kube
                    .nodes()
                    .patch(name, &PatchParams::default(), &Patch::Merge(patch))
                    .await
                    .doing("label the Node")
                    .map(drop),
                None => Ok(()),
            }
        };
        persist(activity, attempt).await
    }

    pub(super) fn etcd_on<'s>(&'s self, name: &'s str) -> Etcd<'s> {
        Etcd {
            node: self.node(name),
            address: self.birth(name).addresses.of_family(self.identity().foundation.leads_with_ipv6()),
        }
    }

    /// A healthy member, other than the one on `except`.
    pub(super) async fn healthy_etcd(&self, except: Option<&str>) -> Result<Etcd<'_>> {
        let voters = observe::etcd_of(self.engine, self.inventory)
            .filter(|etcd| Some(etcd.node.name) != except && self.inventory.nodes[etcd.node.name].is_provisioned());
        for etcd in voters {
            if etcd.node.await_boot().await.is_ok() && etcd.is_healthy().await {
                return Ok(etcd);
            }
        }
        Err(Error::NotYet("no member of etcd is healthy".into()))
    }

    fn founding_peers(&self) -> EtcdPeers {
        let peers =
            self.inventory.control_planes().map(|(name, _)| format!("{name}={}", peer_url(self.etcd_on(name).address)));
        EtcdPeers { initial_cluster: peers.collect::<Vec<_>>().join(","), ..EtcdPeers::default() }
    }

    async fn add_member(&self, name: &str, activity: &Activity) -> Result<EtcdPeers> {
        activity.passing_detail("joining etcd");
        let address = self.etcd_on(name).address;
        let attempt = async || {
            let etcd = self.healthy_etcd(Some(name)).await?;
            if !etcd.members().await?.iter().any(|member| member.address == address) {
                // Any data here is that of a member that etcd has removed, and would be refused.
                self.node(name)
                    .run(
                        "clear etcd's folder",
                        &["rm", "-rf", &format!("{}/member", self.identity().foundation.etcd_directory)],
                    )
                    .await?;
                etcd.add_learner(address).await?;
            }
            etcd.members().await
        };
        let peer = |member: &Member| {
            format!("{}={}", if member.address == address { name } else { &member.name }, peer_url(member.address))
        };
        let peers: Vec<String> = persist(activity, attempt).await?.iter().map(peer).collect();
        Ok(EtcdPeers { initial_cluster: peers.join(","), existing: true, force_new: false })
    }

    async fn promote_member(&self, name: &str, activity: &Activity) -> Result<()> {
        activity.passing_detail("waiting for etcd to catch up");
        let (address, etcd) =
            (self.etcd_on(name).address, persist(activity, async || self.healthy_etcd(Some(name)).await).await?);
        let attempt =
            async || match etcd.members().await?.iter().find(|member| member.address == address && member.learner) {
                Some(learner) => etcd.promote(&learner.id).await,
                None => Ok(()),
            };
        persist(activity, attempt).await
    }
}
