//! The rules for what a cluster comes with: registries, images and manifests.

use super::{Planner, Verdict, stage};
use crate::model::inventory::State;
use crate::model::objects::Ledger;
use crate::model::plan::{Blocked, Step};

impl Planner<'_> {
    pub(super) fn serve(&self) -> Verdict {
        let (wanted, present) = (&self.desired.sidecars, &self.inventory.sidecars);
        let unwanted = present.keys().filter(|name| wanted.iter().all(|sidecar| sidecar.name != **name));
        let down = wanted.iter().filter(|sidecar| {
            !present
                .get(&sidecar.name)
                .is_some_and(|container| container.state == State::Running && self.desired.accepts(sidecar, container))
        });
        stage(unwanted.cloned().map(Step::Dismiss).chain(down.map(|sidecar| Step::Serve(sidecar.name.clone()))))
    }

    pub(super) fn load_images(&self) -> Verdict {
        let lacking: Vec<String> =
            self.inventory.lacking_images.iter().filter(|name| self.desired.node(name).is_some()).cloned().collect();
        stage((!lacking.is_empty()).then_some(Step::Load(lacking)))
    }

    pub(super) fn deploy(&self) -> Verdict {
        let (Some(objects), Some(workload)) = (&self.desired.objects, &self.inventory.workload) else {
            return Ok(None);
        };
        let ledger = &workload.deployed.ledger;
        let outdated: Vec<_> = ledger.outdated(objects).map(|entry| &entry.key).collect();
        let refusals: Vec<Blocked> = outdated
            .iter()
            .filter(|key| {
                !self.policy.allow_data_loss
                    && (key.holds_data()
                        || workload.deployed.claim_owners.contains(&(key.kind.clone(), key.name.clone())))
            })
            .map(|key| Blocked::Pruning(key.to_string()))
            .collect();
        if !refusals.is_empty() {
            return Err(refusals);
        }
        let is_due = workload.deployed.drifted || !outdated.is_empty() || ledger.digest != Ledger::digest_of(objects);
        stage(is_due.then(|| Step::Deploy { pruned: outdated.iter().map(ToString::to_string).collect() }))
    }
}
