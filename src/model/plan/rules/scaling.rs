//! The rules that add and remove nodes.

use super::{Planner, Verdict, once_healthy, stage};
use crate::model::api::Role;
use crate::model::inventory::Member;
use crate::model::plan::{Step, quorum};

impl Planner<'_> {
    /// Workers join together. etcd takes one learner at a time.
    pub(super) fn add_nodes(&self) -> Verdict {
        let unreserved: Vec<String> = self
            .desired
            .nodes
            .iter()
            .map(|node| node.name.clone())
            .filter(|name| !self.inventory.nodes.contains_key(name))
            .collect();
        if !unreserved.is_empty() {
            return stage([Step::Reserve(unreserved)]);
        }
        let outside = |role| {
            self.inventory
                .nodes
                .iter()
                .filter(move |(name, node)| node.birth.role == role && self.is_wanted(name) && !node.is_provisioned())
        };
        let learner =
            self.members().iter().find(|member| member.learner).and_then(|member| self.inventory.node_of(member));
        let control_plane = match learner {
            Some(name) if !self.is_wanted(name) => Some(Step::Remove(name.clone())),
            _ => learner
                .or(outside(Role::ControlPlane).next().map(|(name, _)| name))
                .map(|name| once_healthy(self.etcd_obstacles(quorum::before_adding), Step::Provision(name.clone()))),
        };
        stage(outside(Role::Worker).map(|(name, _)| Step::Provision(name.clone())).chain(control_plane))
    }

    pub(super) fn remove_nodes(&self) -> Verdict {
        // A node that the record lacks is one that an unfinished apply added.
        if self.desired.request.is_recorded {
            return Ok(None);
        }
        let unwanted = |role| {
            self.inventory
                .nodes
                .iter()
                .filter(move |(name, node)| node.birth.role == role && !self.is_wanted(name))
                .map(|(name, _)| name)
        };
        if let Some(steps) = stage(unwanted(Role::Worker).cloned().map(Step::Remove))? {
            return Ok(Some(steps));
        }
        // An unhealthy member goes first, which can only help the quorum.
        let leaving = unwanted(Role::ControlPlane)
            .max_by_key(|name| !self.member_on(name).is_some_and(|member| member.healthy && !member.learner));
        stage(leaving.map(|name| {
            let id = self.member_on(name).map_or("", |member| &member.id);
            once_healthy(
                self.etcd_obstacles(|members| quorum::before_removing(members, id)),
                Step::Remove(name.clone()),
            )
        }))
    }

    /// Membership that could not be read is not safe to change.
    fn etcd_obstacles(&self, check: impl Fn(&[Member]) -> Vec<String>) -> Vec<String> {
        match &self.inventory.etcd {
            Some(members) => check(members),
            None if self.desired.foundation.etcd_directory.is_empty() => Vec::new(),
            None => self
                .inventory
                .control_planes()
                .filter(|(_, node)| node.is_provisioned())
                .map(|(name, _)| name.clone())
                .collect(),
        }
    }
}
