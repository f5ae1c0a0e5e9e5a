//! The rules that stop a cluster, and bring back what has stopped or gone.

use std::collections::BTreeSet;

use super::{Planner, Verdict, once_healthy, stage};
use crate::model::api::Role;
use crate::model::inventory::{Node, State};
use crate::model::names;
use crate::model::plan::{Step, Wait, quorum, target};
use crate::model::registration::Registration;

impl Planner<'_> {
    /// Other changes wait until the cluster runs again.
    pub(super) fn stop(&self) -> Verdict {
        if !self.desired.request.spec.stopped {
            return Ok(None);
        }
        let is_up = |state| matches!(state, State::Running | State::Paused);
        let nodes = self
            .inventory
            .nodes
            .iter()
            .filter(|(_, node)| node.container.as_ref().is_some_and(|container| is_up(container.state)));
        let balancer = self
            .inventory
            .balancer
            .iter()
            .filter(|balancer| is_up(balancer.container.state))
            .map(|_| names::balancer(self.desired.name()));
        let sidecars = self
            .inventory
            .sidecars
            .iter()
            .filter(|(_, container)| is_up(container.state))
            .map(|(name, _)| name.clone());
        let can_record =
            self.inventory.nodes.get(&self.desired.first().name).is_some_and(|node| node.container.is_some());
        let set = self.inventory.record.as_ref().map(|record| &record.request.set);
        let record = (can_record && set.is_some_and(|set| *set != self.desired.request.set)).then_some(Step::Record);
        let stops = nodes.map(|(name, _)| name.clone()).chain(balancer).chain(sidecars).map(Step::Stop);
        Ok(Some(record.map_or(stops.collect(), |step| vec![step])))
    }

    pub(super) fn restore_containers(&self) -> Verdict {
        let kept = || {
            self.inventory
                .nodes
                .iter()
                .filter(|(name, node)| node.has_data && (self.is_wanted(name) || node.birth.role == Role::ControlPlane))
        };
        if !self.inventory.has_record_volume || kept().any(|(_, node)| !node.has_identity) {
            return stage([Step::Reserve(Vec::new())]);
        }
        let missing = kept().filter(|(name, node)| {
            node.container.is_none() || node.is(State::Created) && self.needs_new_container(name, node)
        });
        stage(missing.map(|(name, _)| Step::Create(name.clone())))
    }

    pub(super) fn start(&self) -> Verdict {
        // It must give up the port before the control plane can take it.
        if self.inventory.balancer.is_some() && !self.needs_balancer() {
            return stage([Step::RemoveBalancer]);
        }
        // A control plane that is only half joined may already count towards the quorum.
        let should_run = |name: &str, node: &Node| {
            node.birth.role == Role::ControlPlane || self.is_wanted(name) && node.is_provisioned()
        };
        let down = self
            .inventory
            .nodes
            .iter()
            .filter(|(name, node)| node.has_data && should_run(name, node) && !node.is(State::Running));
        let balanced = self.inventory.balancer.as_ref().is_some_and(|balancer| {
            balancer.container.state == State::Running
                && balancer.container.shape == target::balancer_shape(self.desired)
                && balancer.config == target::balancer_config(self.desired, self.inventory)
        });
        stage(
            down.map(|(name, _)| Step::Start(name.clone()))
                .chain((self.needs_balancer() && !balanced).then_some(Step::Balance)),
        )
    }

    pub(super) fn recover_etcd(&self) -> Verdict {
        let (left, members) = self.surviving_voters();
        stage(left.first().filter(|_| left.len() == 1 && members > 1).map(|name| Step::Recover((*name).clone())))
    }

    pub(super) fn await_api(&self) -> Verdict {
        stage(self.inventory.workload.is_none().then_some(Step::Await(Wait::Api)))
    }

    pub(super) fn forget_the_lost(&self) -> Verdict {
        if let Some(stale) = self.members().iter().find(|member| self.inventory.node_of(member).is_none()) {
            let step = Step::RemoveMember { id: stale.id.clone(), name: stale.name.clone() };
            return stage([once_healthy(quorum::before_removing(self.members(), &stale.id), step)]);
        }
        let objects = self.inventory.workload.iter().flat_map(|workload| &workload.nodes);
        let ours = objects
            .filter(|(name, object)| self.is_wanted(name) || Registration::recorded_on(object).is_some())
            .map(|(name, _)| name);
        let lost = ours
            .chain(self.inventory.nodes.keys())
            .filter(|name| !self.inventory.nodes.get(*name).is_some_and(|node| node.has_data));
        stage(lost.cloned().collect::<BTreeSet<_>>().into_iter().map(Step::Forget))
    }
}
