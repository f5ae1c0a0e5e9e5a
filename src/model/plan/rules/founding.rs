//! The rules for a cluster that does not exist yet.

use std::collections::BTreeSet;

use super::{Planner, Verdict, stage};
use crate::model::plan::{Blocked, Step};

impl Planner<'_> {
    pub(super) fn clear_the_ground(&self) -> Verdict {
        if let Some(refusal) = self.inventory.refusal_of(self.desired.name(), self.desired.request.owner.as_deref()) {
            return Err(vec![refusal]);
        }
        if self.inventory.has_leftovers {
            return stage([Step::Sweep]);
        }
        if self.policy.fresh
            && self.inventory.identity.as_ref().is_some_and(|identity| identity.founded_by != self.policy.run)
        {
            return match self.inventory.containers().next() {
                Some(_) => Err(vec![Blocked::Exists(self.desired.name().to_owned())]),
                None => {
                    stage([Step::Wipe { because: "only volumes are left of an earlier cluster of this name".into() }])
                }
            };
        }
        let abandoned = self.inventory.scratch.as_ref().is_some_and(|run| *run != self.policy.run);
        stage(abandoned.then(|| Step::Wipe { because: "an earlier run left it half made or half deleted".into() }))
    }

    pub(super) fn pull_images(&self) -> Verdict {
        let missing = self.desired.nodes.iter().filter(|node| node.image.id.is_empty());
        stage(missing.map(|node| node.image.reference.clone()).collect::<BTreeSet<_>>().into_iter().map(Step::Pull))
    }

    /// A new cluster's nodes, etcd members included, all start together.
    pub(super) fn found(&self) -> Verdict {
        let names = || self.desired.nodes.iter().map(|node| node.name.clone());
        if self.inventory.identity.is_none() {
            return stage([Step::Found(names().collect())]);
        }
        if self.inventory.scratch.is_none() {
            return Ok(None);
        }
        if let Some(steps) = self.restore_containers()? {
            return Ok(Some(steps));
        }
        stage(
            self.needs_balancer()
                .then_some(Step::Balance)
                .into_iter()
                .chain(names().map(Step::Provision))
                .chain([Step::Bootstrap]),
        )
    }
}
