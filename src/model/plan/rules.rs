//! The planner's rules, most urgent first. The first that has anything to do makes the stage.

use std::collections::BTreeSet;

use super::{Blocked, Policy, Step, Wait, quorum, target};
use crate::model::api::Role;
use crate::model::desired::Desired;
use crate::model::inventory::{BoundVolume, Inventory, Member, Node, Record, State};
use crate::model::names;
use crate::model::registration::Registration;
use crate::model::setup::Immutable;
use crate::model::version::Version;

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
pub(super) type Verdict = Result<Option<Vec<Step>>, Vec<Blocked>>;

pub(super) fn stage(steps: impl IntoIterator<Item = Step>) -> Verdict {
    Ok(Some(Vec::from_iter(steps)).filter(|steps| !steps.is_empty()))
}

/// The step, or a wait for the members that stand in its way.
fn once_healthy(obstacles: Vec<String>, step: Step) -> Step {
    if obstacles.is_empty() { step } else { Step::Await(Wait::Etcd(obstacles)) }
}

pub(super) struct Planner<'a> {
    pub desired: &'a Desired,
    pub inventory: &'a Inventory,
    pub policy: &'a Policy,
}

impl Planner<'_> {
    fn clear_the_ground(&self) -> Verdict {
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

    fn pull_images(&self) -> Verdict {
        let missing = self.desired.nodes.iter().filter(|node| node.image.id.is_empty());
        stage(missing.map(|node| node.image.reference.clone()).collect::<BTreeSet<_>>().into_iter().map(Step::Pull))
    }

    fn rebuild(&self) -> Verdict {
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

    /// A new cluster's nodes, etcd members included, all start together.
    fn found(&self) -> Verdict {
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

    /// Other changes wait until the cluster runs again.
    fn stop(&self) -> Verdict {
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
        Ok(Some(nodes.map(|(name, _)| name.clone()).chain(balancer).chain(sidecars).map(Step::Stop).collect()))
    }

    fn restore_containers(&self) -> Verdict {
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

    fn start(&self) -> Verdict {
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

    fn recover_etcd(&self) -> Verdict {
        let (left, members) = self.surviving_voters();
        stage(left.first().filter(|_| left.len() == 1 && members > 1).map(|name| Step::Recover((*name).clone())))
    }

    /// The interrupted change may be why the API is down, so this does not wait for it.
    fn finish_interrupted_changes(&self) -> Verdict {
        let interrupted =
            self.inventory.control_planes().filter(|(_, node)| is_interrupted(node) || has_expiring_certificates(node));
        // A wait is left to a later rule, since the rules between may be what ends it.
        stage(
            interrupted
                .filter_map(|(name, node)| self.reconfiguration(name, node))
                .find(|step| !matches!(step, Step::Await(_))),
        )
    }

    fn await_api(&self) -> Verdict {
        stage(self.inventory.workload.is_none().then_some(Step::Await(Wait::Api)))
    }

    fn forget_the_lost(&self) -> Verdict {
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

    fn protect_volumes(&self) -> Verdict {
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

    /// One node at a time, control planes first: two at once could cost the quorum, or every replica
    /// of a workload, and a bad change stops at the first node.
    fn reconfigure(&self) -> Verdict {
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

    /// Workers join together. etcd takes one learner at a time.
    fn add_nodes(&self) -> Verdict {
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

    fn register(&self) -> Verdict {
        let objects = self.inventory.workload.as_ref().map(|workload| &workload.nodes);
        let outdated = self
            .desired
            .nodes
            .iter()
            .filter(|node| objects.and_then(|all| node.registration.patch(all.get(&node.name)?)).is_some());
        stage(outdated.map(|node| Step::Register(node.name.clone())))
    }

    fn remove_nodes(&self) -> Verdict {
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

    fn record(&self) -> Verdict {
        stage((self.inventory.record != Some(target::record(self.desired))).then_some(Step::Record))
    }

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

    fn must_give_up_endpoint(&self, name: &str, node: &Node) -> bool {
        node.container.as_ref().is_some_and(|container| container.holds_endpoint)
            && self.needs_new_container(name, node)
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

    /// The nodes of the voters that have their data, and the number of all voters.
    fn surviving_voters(&self) -> (Vec<&String>, usize) {
        let voters = || self.members().iter().filter(|member| !member.learner);
        (voters().filter_map(|member| self.inventory.node_of(member)).collect(), voters().count())
    }
}

fn upgrade_refusal(role: Role, from: &Version, to: &Version) -> Option<&'static str> {
    if to.is_before(&from.to_string()) {
        return Some("Kubernetes cannot be downgraded");
    }
    (role == Role::ControlPlane && to.minor() > from.minor() + 1)
        .then_some("a control plane goes up one minor at a time; name each image in turn, or use `version`")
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
