//! The rules that change the nodes that a cluster has.

use super::{Planner, Verdict, once_healthy, stage};
use crate::model::api::Role;
use crate::model::inventory::{Node, Record};
use crate::model::plan::{Step, quorum, target};

impl Planner<'_> {
    /// The interrupted change may be why the API is down, so this does not wait for it.
    pub(super) fn finish_interrupted_changes(&self) -> Verdict {
        let interrupted =
            self.inventory.control_planes().filter(|(_, node)| is_interrupted(node) || has_expiring_certificates(node));
        // A wait is left to a later rule, since the rules between may be what ends it.
        stage(
            interrupted
                .filter_map(|(name, node)| self.reconfiguration(name, node))
                .find(|step| !matches!(step, Step::Await(_))),
        )
    }

    /// One node at a time, control planes first: two at once could cost the quorum, or every replica
    /// of a workload, and a bad change stops at the first node.
    pub(super) fn reconfigure(&self) -> Verdict {
        let first_of = |role| {
            let mut nodes = self.inventory.nodes.iter().filter(|(name, node)| {
                node.birth.role == role && (self.is_wanted(name) || self.must_give_up_endpoint(name, node))
            });
            nodes.find_map(|(name, node)| self.reconfiguration(name, node))
        };
        let wanted = target::record(self.desired);
        let published = self
            .inventory
            .record
            .as_ref()
            .is_some_and(|record| Record { request: wanted.request.clone(), ..record.clone() } == wanted);
        stage(first_of(Role::ControlPlane).or_else(|| first_of(Role::Worker)).or((!published).then_some(Step::Publish)))
    }

    fn reconfiguration(&self, name: &str, node: &Node) -> Option<Step> {
        let mut changes = target::setup(self.desired, self.inventory, name).changes_from(&node.applied()?.setup);
        if has_expiring_certificates(node) {
            changes.push("certificates".into());
        }
        if changes.is_empty() && is_interrupted(node) {
            changes.push("an interrupted change".into());
        }
        if changes.is_empty()
            && self.inventory.workload.as_ref().is_some_and(|workload| !workload.nodes.contains_key(name))
        {
            changes.push("its Node object is gone".into());
        }
        let obstacles = self
            .member_on(name)
            .map(|member| quorum::before_restarting(self.members(), &member.id))
            .unwrap_or_default();
        (!changes.is_empty()).then(|| once_healthy(obstacles, Step::Reconfigure { node: name.to_owned(), changes }))
    }

    pub(super) fn register(&self) -> Verdict {
        let objects = self.inventory.workload.as_ref().map(|workload| &workload.nodes);
        let outdated = self
            .desired
            .nodes
            .iter()
            .filter(|node| objects.and_then(|all| node.registration.patch(all.get(&node.name)?)).is_some());
        stage(outdated.map(|node| Step::Register(node.name.clone())))
    }

    pub(super) fn record(&self) -> Verdict {
        stage((self.inventory.record != Some(target::record(self.desired))).then_some(Step::Record))
    }

    fn must_give_up_endpoint(&self, name: &str, node: &Node) -> bool {
        node.container.as_ref().is_some_and(|container| container.holds_endpoint)
            && self.needs_new_container(name, node)
    }
}

fn is_interrupted(node: &Node) -> bool {
    let replaced = node
        .applied()
        .zip(node.container.as_ref())
        .is_some_and(|(applied, container)| container.shape != applied.setup.container.digest());
    replaced || node.marks.as_ref().is_some_and(|marks| marks.pending)
}

fn has_expiring_certificates(node: &Node) -> bool {
    node.marks.as_ref().is_some_and(|marks| marks.certificates_expiring)
}
