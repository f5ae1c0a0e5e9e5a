//! The rules that refuse to lose data.

use super::{Planner, Verdict, stage};
use crate::model::api::Role;
use crate::model::inventory::{BoundVolume, Node, State};
use crate::model::plan::{Blocked, Step, quorum};
use crate::model::setup::Immutable;
use crate::model::version::Version;

impl Planner<'_> {
    pub(super) fn rebuild(&self) -> Verdict {
        let Some(identity) = self.inventory.identity.as_ref().filter(|_| self.inventory.scratch.is_none()) else {
            return Ok(None);
        };
        let mut changes = self.desired.foundation.changes_from(&identity.foundation);
        for (wanted, node) in
            self.desired.nodes.iter().filter_map(|wanted| Some((wanted, self.inventory.nodes.get(&wanted.name)?)))
        {
            let (old, new) = (&node.birth.image, &wanted.image);
            if node.birth.role != wanted.role {
                let (from, to) = (node.birth.role.to_string(), wanted.role.to_string());
                changes.push(Immutable {
                    field: format!("the role of {}", wanted.name),
                    from,
                    to,
                    because: "a node keeps its role for life",
                });
            } else if let Some(because) = upgrade_refusal(wanted.role, &old.version, &new.version) {
                let (from, to) = (old.version.to_string(), new.version.to_string());
                changes.push(Immutable { field: format!("the version of {}", wanted.name), from, to, because });
            }
        }
        let mut reasons: Vec<Blocked> = changes.into_iter().map(Blocked::Immutable).collect();
        reasons.extend(self.lost_data());
        reasons.extend(self.etcd_at_stake());
        match reasons.first() {
            Some(reason) if self.policy.allow_data_loss => stage([Step::Wipe { because: reason.to_string() }]),
            Some(_) => Err(reasons),
            None => Ok(None),
        }
    }

    fn lost_data(&self) -> Option<Blocked> {
        let mut copies = self.inventory.control_planes().filter(|(_, node)| node.is_provisioned()).peekable();
        if copies.peek().is_none() {
            return Some(Blocked::DataGone("no control plane has both of its volumes".into()));
        }
        let lost_with_container = |node: &Node| {
            let setup = &node.applied()?.setup;
            let folder = if node.is(State::Created) {
                setup.etcd_outside_volumes()
            } else {
                setup.volatile_etcd().filter(|_| node.is(State::Stopped))
            };
            folder.map(str::to_owned)
        };
        if let Some(folders) = copies.map(|(_, node)| lost_with_container(node)).collect::<Option<Vec<_>>>() {
            return Some(Blocked::DataGone(format!("it was in `{}`, outside the node's volumes", folders[0])));
        }
        let (left, members) = self.surviving_voters();
        (left.len() > 1 && left.len() < quorum::majority(members))
            .then_some(Blocked::QuorumLost { left: left.len(), members })
    }

    fn etcd_at_stake(&self) -> Option<Blocked> {
        if self.desired.request.spec.stopped {
            return self.inventory.lost_by_stopping();
        }
        self.inventory
            .control_planes()
            .filter(|(name, node)| !node.is(State::Created) && self.needs_new_container(name, node))
            .find_map(|(name, node)| {
                let path = node.applied()?.setup.etcd_outside_volumes()?.to_owned();
                Some(Blocked::OutsideVolumes {
                    action: "replacing the container of",
                    node: name.clone(),
                    what: "etcd's data".into(),
                    path,
                })
            })
    }

    pub(super) fn protect_volumes(&self) -> Verdict {
        let mut reasons = Vec::new();
        for (name, node) in self.inventory.nodes.iter().filter(|_| !self.policy.allow_data_loss) {
            let volumes = self.inventory.workload.iter().flat_map(|workload| &workload.volumes);
            for BoundVolume { claim, path, .. } in
                volumes.filter(|volume| volume.node.as_ref().is_none_or(|holder| holder == name))
            {
                // Without a container, a node's mounts are unknown and its volumes are not.
                let shape = node.applied().map(|applied| &applied.setup.container);
                if !self.is_wanted(name) && node.is_provisioned() && !shape.is_some_and(|shape| shape.is_on_host(path))
                {
                    reasons.push(Blocked::BoundVolume { node: name.clone(), claim: claim.clone() });
                } else if self.needs_new_container(name, node) && shape.is_some_and(|shape| !shape.keeps(path)) {
                    let what = format!("the volume of the claim `{claim}`");
                    reasons.push(Blocked::OutsideVolumes {
                        action: "replacing the container of",
                        node: name.clone(),
                        what,
                        path: path.clone(),
                    });
                }
            }
        }
        if reasons.is_empty() { Ok(None) } else { Err(reasons) }
    }
}

fn upgrade_refusal(role: Role, from: &Version, to: &Version) -> Option<&'static str> {
    if to.is_before(&from.to_string()) {
        return Some("Kubernetes cannot be downgraded");
    }
    (role == Role::ControlPlane && to.minor() > from.minor() + 1)
        .then_some("a control plane goes up one minor at a time; name each image in turn, or use `version`")
}
