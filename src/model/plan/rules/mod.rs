//! The planner's rules, most urgent first. The first that has anything to do makes the stage.

mod changes;
mod contents;
mod data;
mod founding;
mod running;
mod scaling;

use super::{Blocked, Policy, Step, Wait, target};
use crate::model::desired::Desired;
use crate::model::inventory::{Inventory, Member, Node};

type Stage = Result<Vec<Step>, Vec<Blocked>>;

/// The steps to run now. None means that the cluster is as desired.
pub fn next_stage(desired: &Desired, inventory: &Inventory, policy: &Policy) -> Stage {
    let rules = [
        Planner::clear_the_ground,
        Planner::pull_images,
        Planner::rebuild,
        Planner::found,
        Planner::stop,
        Planner::restore_containers,
        Planner::start,
        Planner::serve,
        Planner::recover_etcd,
        Planner::finish_interrupted_changes,
        Planner::await_api,
        Planner::forget_the_lost,
        Planner::protect_volumes,
        Planner::reconfigure,
        Planner::add_nodes,
        Planner::register,
        Planner::remove_nodes,
        Planner::record,
        Planner::load_images,
        Planner::deploy,
    ];
    let planner = Planner { desired, inventory, policy };
    for rule in rules {
        if let Some(steps) = rule(&planner)? {
            return Ok(steps);
        }
    }
    Ok(Vec::new())
}

/// `None` leaves the decision to the next rule.
type Verdict = Result<Option<Vec<Step>>, Vec<Blocked>>;

fn stage(steps: impl IntoIterator<Item = Step>) -> Verdict {
    Ok(Some(Vec::from_iter(steps)).filter(|steps| !steps.is_empty()))
}

/// The step, or a wait for the members that stand in its way.
fn once_healthy(obstacles: Vec<String>, step: Step) -> Step {
    if obstacles.is_empty() { step } else { Step::Await(Wait::Etcd(obstacles)) }
}

struct Planner<'a> {
    desired: &'a Desired,
    inventory: &'a Inventory,
    policy: &'a Policy,
}

impl Planner<'_> {
    fn is_wanted(&self, name: &str) -> bool {
        self.desired.node(name).is_some()
    }

    fn needs_balancer(&self) -> bool {
        !self
            .inventory
            .nodes
            .values()
            .filter_map(|node| node.container.as_ref())
            .any(|container| container.holds_endpoint)
    }

    fn needs_new_container(&self, name: &str, node: &Node) -> bool {
        node.container.as_ref().is_some_and(|container| {
            container.shape != target::setup(self.desired, self.inventory, name).container.digest()
        })
    }

    fn members(&self) -> &[Member] {
        self.inventory.etcd.as_deref().unwrap_or_default()
    }

    fn member_on(&self, name: &str) -> Option<&Member> {
        self.members().iter().find(|member| self.inventory.node_of(member).is_some_and(|node| node == name))
    }

    /// The nodes of the voters that have their data, and the number of all voters.
    fn surviving_voters(&self) -> (Vec<&String>, usize) {
        let voters = || self.members().iter().filter(|member| !member.learner);
        (voters().filter_map(|member| self.inventory.node_of(member)).collect(), voters().count())
    }
}
