//! The whole plan, on the assumption that every step succeeds.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1 as core;
use serde_json::json;

use super::{Blocked, Policy, Step, Wait, next_stage, target};
use crate::model::addressing::{Addresses, Network};
use crate::model::api::Role;
use crate::model::desired::{Desired, Images};
use crate::model::host::Host;
use crate::model::inventory::{
    Applied, Balancer, Birth, Container, Identity, Inventory, Marks, Member, Node, State, Workload,
};
use crate::model::names;
use crate::model::objects::{Deployed, Ledger};
use crate::model::registration::Registration;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub stages: Vec<Vec<Step>>,
    /// Why the plan cannot be carried out to its end.
    pub blocked: Vec<Blocked>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.stages.is_empty() && self.blocked.is_empty()
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.stages.iter().flatten()
    }
}

pub fn forecast(desired: &Desired, inventory: &Inventory, policy: &Policy) -> Plan {
    let mut future = Future { desired: desired.clone(), inventory: inventory.clone(), run: policy.run.clone() };
    let mut plan = Plan::default();
    // No node takes more than a few stages; the bound only guards against a fault in the rules.
    for _ in 0..32 + 8 * (desired.nodes.len() + inventory.nodes.len()) {
        match next_stage(&future.desired, &future.inventory, policy) {
            Ok(steps) if steps.is_empty() => break,
            Ok(steps) => {
                steps.iter().for_each(|step| future.predict(step));
                plan.stages.push(steps);
            }
            Err(blocked) => {
                plan.blocked = blocked;
                break;
            }
        }
    }
    plan
}

struct Future {
    desired: Desired,
    inventory: Inventory,
    run: String,
}

impl Future {
    fn predict(&mut self, step: &Step) {
        match step {
            Step::Pull(reference) => self.pull(reference),
            Step::Wipe { .. } => self.inventory = Inventory::default(),
            Step::Found(names) => {
                let balancer = Addresses { v4: Ipv4Addr::UNSPECIFIED, v6: None };
                let network = Network { name: String::new(), v4: Default::default(), v6: None };
                self.inventory.identity = Some(Identity {
                    foundation: self.desired.foundation.clone(),
                    network,
                    balancer,
                    api_port: 0,
                    owner: self.desired.request.owner.clone(),
                    founded_by: self.run.clone(),
                    set: self.desired.request.set.clone(),
                });
                self.inventory.scratch = Some(self.run.clone());
                self.reserve(names);
            }
            Step::Reserve(names) => self.reserve(names),
            Step::Create(name) => {
                let is_record_unknown = self.inventory.nodes.values().all(|node| node.container.is_none());
                let marks_unknown = self.inventory.nodes.get(name).is_some_and(|node| node.marks.is_none());
                self.make_container(name, State::Created);
                if marks_unknown {
                    self.mark_applied(name);
                }
                if is_record_unknown {
                    self.inventory.record = Some(target::record(&self.desired));
                }
            }
            Step::Start(name) => self.set_state(name, State::Running),
            Step::Stop(name) => self.set_state(name, State::Stopped),
            Step::Balance => self.balance(),
            Step::RemoveBalancer => self.inventory.balancer = None,
            Step::Provision(name) => {
                self.inventory
                    .lacking_images
                    .extend((!self.desired.request.spec.images.is_empty()).then(|| name.clone()));
                self.configure(name);
            }
            Step::Reconfigure { node: name, .. } => self.configure(name),
            Step::Bootstrap => {
                self.inventory.scratch = None;
                self.inventory.record = Some(target::record(&self.desired));
            }
            Step::Await(wait) => {
                self.recover(wait);
                if *wait == Wait::Api {
                    self.assume_deployed();
                }
            }
            Step::Record => self.inventory.record = Some(target::next_record(&self.desired, &self.inventory)),
            Step::Publish => {
                let wanted = target::record(&self.desired);
                let old_request = self.inventory.record.take().map(|record| record.request);
                self.inventory.record = Some(crate::model::inventory::Record {
                    request: old_request.unwrap_or(wanted.request.clone()),
                    ..wanted
                });
            }
            Step::Serve(name) => {
                let shape = self
                    .desired
                    .sidecars
                    .iter()
                    .find(|sidecar| sidecar.name == *name)
                    .map(names::digest)
                    .unwrap_or_default();
                self.inventory
                    .sidecars
                    .insert(name.clone(), Container { state: State::Running, shape, ..Container::default() });
            }
            Step::Dismiss(name) => drop(self.inventory.sidecars.remove(name)),
            Step::Load(_) => self.inventory.lacking_images.clear(),
            Step::Deploy { .. } => self.assume_deployed(),
            Step::Sweep => self.inventory.has_leftovers = false,
            Step::Register(name) => self.register(name),
            Step::RemoveMember { id, .. } => self.members().retain(|member| member.id != *id),
            Step::Recover(name) => {
                let own = self.inventory.nodes[name].birth.addresses;
                self.members().retain(|member| own.contains(member.address));
                self.members().iter_mut().for_each(|member| member.healthy = true);
            }
            Step::Forget(name) | Step::Remove(name) => {
                if let Some(node) = self.inventory.nodes.remove(name) {
                    self.members().retain(|member| !node.birth.addresses.contains(member.address));
                }
                self.inventory.workload.get_or_insert_default().nodes.remove(name);
            }
        }
    }

    fn pull(&mut self, reference: &str) {
        for node in self.desired.nodes.iter_mut().filter(|node| node.image.reference == reference) {
            node.image.id = reference.to_owned();
            node.setup.container.image = reference.to_owned();
            // Its containerd configuration cannot be known yet, so it is taken as unchanged.
            let applied = self.inventory.nodes.get(&node.name).and_then(Node::applied);
            node.setup.container.containerd =
                applied.map(|applied| applied.setup.container.containerd.clone()).unwrap_or_default();
        }
    }

    fn assume_deployed(&mut self) {
        let ledger = Ledger {
            digest: Ledger::digest_of(self.desired.objects.as_deref().unwrap_or_default()),
            entries: Vec::new(),
        };
        self.inventory.workload.get_or_insert_default().deployed = Deployed { ledger, ..Deployed::default() };
    }

    fn members(&mut self) -> &mut Vec<Member> {
        self.inventory.etcd.get_or_insert_default()
    }

    fn reserve(&mut self, names: &[String]) {
        self.inventory.has_record_volume = true;
        for node in self.inventory.nodes.values_mut().filter(|node| node.has_data && !node.has_identity) {
            (node.has_identity, node.marks) = (true, Some(Marks::default()));
        }
        for (index, node) in self.desired.nodes.iter().enumerate().filter(|(_, node)| names.contains(&node.name)) {
            let addresses = Addresses { v4: Ipv4Addr::from(index as u32 + 1), v6: None };
            let birth =
                Birth { name: node.name.clone(), role: node.role, addresses, image: node.image.clone(), cache: None };
            self.inventory.nodes.insert(
                node.name.clone(),
                Node { birth, has_data: true, has_identity: true, container: None, marks: Some(Marks::default()) },
            );
        }
    }

    fn make_container(&mut self, name: &str, state: State) {
        let shape = target::setup(&self.desired, &self.inventory, name).container;
        let container = Container {
            state,
            shape: shape.digest(),
            holds_endpoint: shape.endpoint.is_some(),
            ..Container::default()
        };
        self.inventory.nodes.entry(name.to_owned()).and_modify(|node| node.container = Some(container));
    }

    fn mark_applied(&mut self, name: &str) {
        let applied = Applied { setup: target::setup(&self.desired, &self.inventory, name), etcd: None };
        self.inventory
            .nodes
            .entry(name.to_owned())
            .and_modify(|node| node.marks = Some(Marks { applied: Some(applied), ..Marks::default() }));
    }

    fn set_state(&mut self, name: &str, state: State) {
        let container = match self.inventory.nodes.get_mut(name) {
            Some(node) => node.container.as_mut(),
            None => self.inventory.sidecars.get_mut(name).or(self
                .inventory
                .balancer
                .as_mut()
                .map(|balancer| &mut balancer.container)),
        };
        container.into_iter().for_each(|container| container.state = state);
    }

    fn balance(&mut self) {
        let container =
            Container { state: State::Running, shape: target::balancer_shape(&self.desired), ..Container::default() };
        self.inventory.balancer =
            Some(Balancer { container, config: target::balancer_config(&self.desired, &self.inventory) });
    }

    fn configure(&mut self, name: &str) {
        let held_endpoint =
            self.inventory.nodes[name].container.as_ref().is_some_and(|container| container.holds_endpoint);
        self.make_container(name, State::Running);
        self.mark_applied(name);
        match self.inventory.nodes[name].container.as_ref().is_some_and(|container| container.holds_endpoint) {
            true => self.inventory.balancer = None,
            false if held_endpoint => self.balance(),
            false => {}
        }
        if self.inventory.workload.is_none() {
            self.recover(&Wait::Api);
        }
        self.register(name);
        if self.inventory.nodes[name].birth.role == Role::ControlPlane {
            self.join_etcd(name);
        }
    }

    fn join_etcd(&mut self, name: &str) {
        let addresses = self.inventory.nodes[name].birth.addresses;
        self.members().retain(|member| !addresses.contains(member.address));
        self.members().push(Member {
            id: name.to_owned(),
            name: name.to_owned(),
            address: addresses.v4.into(),
            learner: false,
            healthy: true,
        });
    }

    fn register(&mut self, name: &str) {
        self.register_as(name, self.desired.node(name).map(|node| node.registration.clone()));
    }

    fn register_as(&mut self, name: &str, registration: Option<Registration>) {
        let mut object = json!({});
        if let Some(patch) = registration.and_then(|registration| registration.patch(&core::Node::default())) {
            json_patch::merge(&mut object, &patch);
        }
        let workload = self.inventory.workload.get_or_insert_default();
        workload.nodes.insert(name.to_owned(), serde_json::from_value(object).unwrap_or_default());
    }

    /// What could not be seen is taken to be as it was last applied.
    fn recover(&mut self, wait: &Wait) {
        let version = Some(&self.desired.first().image.version);
        let recorded =
            self.inventory.record.as_ref().map(|record| {
                Desired::new(&record.request, &Host::default(), &Images::new(), &self.inventory, version).0
            });
        let before = recorded.unwrap_or_else(|| self.desired.clone());
        let provisioned = self.inventory.nodes.iter().filter(|(_, node)| node.is_provisioned());
        for (name, role) in provisioned.map(|(name, node)| (name.clone(), node.birth.role)).collect::<Vec<_>>() {
            if *wait == Wait::Api {
                self.register_as(&name, before.node(&name).map(|node| node.registration.clone()));
            }
            if role == Role::ControlPlane {
                self.join_etcd(&name);
            }
        }
        let has_node: Vec<bool> =
            self.inventory.etcd.iter().flatten().map(|member| self.inventory.node_of(member).is_some()).collect();
        self.members().iter_mut().zip(has_node).for_each(|(member, has_node)| member.healthy = has_node);
        self.inventory.workload.get_or_insert_with(Workload::default);
    }
}
