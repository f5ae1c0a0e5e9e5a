//! The wait until a cluster is usable, and the help that shortens it.

use futures::future::{select_all, try_join_all};
use kube::api::ListParams;

use super::Stage;
use crate::effects::error::Doing;
use crate::effects::node::start_time;
use crate::effects::progress::Activity;
use crate::effects::retry::{expect, persist};
use crate::effects::workload::Kube;
use crate::effects::{Error, Result};
use crate::model::inventory::{Inventory, Workload, ready_condition};
use crate::model::plan::Step;
use crate::model::{addons, status};

impl Stage<'_> {
    /// Returns the workload as it was once nothing was pending.
    pub async fn await_ready(&self, last_stage: &[Step], activity: &Activity) -> Result<Workload> {
        let wait = async {
            let kube = self.kube(activity).await?;
            if !last_stage.contains(&Step::Bootstrap) {
                self.connect_pods(kube, activity).await?;
            }
            let mut inventory = self.inventory.clone();
            // Only a node can ask DNS, which costs more than asking the API.
            let workload = persist(activity, async || self.check_workload(kube, &mut inventory).await).await?;
            if let Some(dns) = workload.dns_address.filter(|_| self.desired.awaited_from_user().is_none()) {
                activity.passing_detail("waiting for DNS");
                let ask = async |name: &str| {
                    let attempt = async || {
                        expect(
                            self.node(name).resolves(dns, &self.identity().foundation, 50).await?,
                            format!("cluster DNS does not answer on `{name}`"),
                        )
                    };
                    persist(activity, attempt).await
                };
                // Asking takes CPU from what is waited for, so the others ask only once the first has its answer.
                ask(&self.desired.first().name).await?;
                try_join_all(self.desired.nodes[1..].iter().map(|node| ask(&node.name))).await?;
            }
            Ok(workload)
        };
        let failures = select_all(self.desired.nodes.iter().map(|node| Box::pin(self.failure_of(&node.name))));
        tokio::select! {
            outcome = wait => outcome,
            (error, ..) = failures => Err(error),
        }
    }

    async fn check_workload(&self, kube: &Kube, inventory: &mut Inventory) -> Result<Workload> {
        let workload = Workload { dns_answers: true, ..kube.observe().await? };
        inventory.workload = Some(workload.clone());
        let pending = status::pending(self.desired, inventory);
        expect(pending.is_empty(), pending.join("; ")).map(|()| workload)
    }

    /// Waits until a changed node reports, and is Ready if it was before.
    pub(super) async fn await_node(&self, kube: &Kube, name: &str, activity: &Activity) -> Result<()> {
        activity.passing_detail("waiting for it to be Ready");
        self.connect_pods(kube, activity).await?;
        let started = start_time(&self.node(name).state().await?);
        let must_be_ready = self.inventory.is_ready(name) && self.desired.foundation.default_cni;
        let attempt = async || {
            let object = kube.nodes().get(name).await.doing("read the Node")?;
            let ready = ready_condition(&object, started)
                .ok_or_else(|| Error::NotYet("the kubelet has not reported".into()))?;
            expect(ready.status == "True" || !must_be_ready, ready.message.as_deref().unwrap_or_default())
        };
        persist(activity, attempt).await
    }

    /// Does for every running node what kindnet would do within ten seconds.
    pub(super) async fn connect_pods(&self, kube: &Kube, activity: &Activity) -> Result<()> {
        if !self.desired.foundation.default_cni || !self.desired.allocates_pod_ranges() {
            return Ok(());
        }
        let is_member = |name: &&String| self.is_founding() || self.inventory.is_up(name);
        let members: Vec<&String> = self.inventory.nodes.keys().filter(is_member).collect();
        let attempt = async || {
            let objects = kube.nodes().list(&ListParams::default()).await.doing("list the Nodes")?.items;
            let ranges_of = |name: &String| {
                objects.iter().find(|object| object.metadata.name.as_ref() == Some(name)).map(addons::pod_ranges)
            };
            let placed = |name: &&String| {
                let ranges = ranges_of(name).filter(|ranges| !ranges.is_empty());
                ranges
                    .map(|ranges| (self.birth(name).addresses, ranges))
                    .ok_or_else(|| Error::NotYet(format!("`{name}` has no range for its pods")))
            };
            members.iter().map(placed).collect::<Result<Vec<_>>>()
        };
        let placed = persist(activity, attempt).await?;
        let connect = async |(index, name): (usize, &&String)| {
            let others = placed.iter().enumerate().filter(|(other, _)| *other != index);
            let routes = others.flat_map(|(_, (addresses, ranges))| {
                ranges
                    .iter()
                    .flat_map(|range| [range.to_string(), addresses.of_family(range.addr().is_ipv6()).to_string()])
            });
            self.connect_node(name, &placed[index].1, routes.collect()).await
        };
        try_join_all(members.iter().enumerate().map(connect)).await.map(drop)
    }

    /// `routes` alternates ranges and their gateways.
    pub(super) async fn connect_node(&self, name: &str, ranges: &[ipnet::IpNet], routes: Vec<String>) -> Result<()> {
        let file = addons::cni_file(ranges);
        let arguments: Vec<&str> = [&file].into_iter().chain(&routes).map(String::as_str).collect();
        self.node(name).await_boot().await?;
        self.node(name)
            .script(include_str!("../scripts/connect-pods.sh"), &arguments, &[])
            .await?
            .checked(name, "connect its pods")
            .map(drop)
    }
}
