//! A model of an engine and of etcd, which carries out steps in small moves and can be stopped between any two.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use rkind::model::addressing::{Addresses, Network};
use rkind::model::api::Role;
use rkind::model::desired::Desired;
use rkind::model::inventory::*;
use rkind::model::plan::{self, Policy, Step, Wait};
use serde_json::json;

#[derive(Clone, Default)]
pub struct World {
    /// Unlike an observation, it has the marks of nodes without a container.
    pub truth: Inventory,
    pub members: Vec<Member>,
    pub objects: BTreeMap<String, k8s_openapi::api::core::v1::Node>,
    pub volumes: Vec<BoundVolume>,
    /// How many moves rkind makes before it is killed.
    pub moves_left: usize,
    addresses_given: u32,
}

/// The run ended: it was killed, or waited for what cannot happen.
pub struct Ended;

type Moves = Result<(), Ended>;

impl World {
    fn advance(&mut self) -> Moves {
        self.moves_left = self.moves_left.checked_sub(1).ok_or(Ended)?;
        Ok(())
    }

    fn runs(&self, member: &Member) -> bool {
        self.truth.node_of(member).map(|name| &self.truth.nodes[name]).is_some_and(|node| {
            node.is(State::Running)
                && (!member.learner
                    || node.marks.as_ref().is_some_and(|marks| marks.pending || marks.applied.is_some()))
        })
    }

    pub fn has_quorum(&self) -> bool {
        let voters = || self.members.iter().filter(|member| !member.learner);
        voters().filter(|member| self.runs(member)).count() * 2 > voters().count()
    }

    fn has_api(&self) -> bool {
        self.has_quorum()
            && self.truth.endpoint_holder().is_some_and(|(container, _)| container.state == State::Running)
    }

    fn needs_api(&self) -> Moves {
        if self.has_api() { Ok(()) } else { Err(Ended) }
    }

    pub fn observe(&self) -> Inventory {
        let mut inventory = self.truth.clone();
        inventory.nodes.values_mut().filter(|node| node.container.is_none()).for_each(|node| node.marks = None);
        for node in inventory.nodes.values_mut() {
            node.birth.image =
                node.applied().and_then(|applied| applied.setup.image.clone()).unwrap_or(node.birth.image.clone());
        }
        inventory.record = inventory.record.filter(|_| self.truth.nodes.values().any(|node| node.container.is_some()));
        if inventory.scratch.is_none() {
            let workload =
                || Workload { nodes: self.objects.clone(), volumes: self.volumes.clone(), ..Workload::default() };
            inventory.workload = self.has_api().then(workload);
            let with_health =
                |member: &Member| Member { healthy: self.has_quorum() && self.runs(member), ..member.clone() };
            inventory.etcd = self
                .members
                .iter()
                .any(|member| self.runs(member))
                .then(|| self.members.iter().map(with_health).collect());
        }
        inventory
    }

    pub fn node(&mut self, name: &str) -> &mut Node {
        self.truth.nodes.get_mut(name).unwrap()
    }

    pub fn set_state(&mut self, name: &str, state: State) {
        match self.truth.nodes.get_mut(name) {
            Some(node) => node.container.as_mut().unwrap().state = state,
            None => self.truth.balancer.as_mut().unwrap().container.state = state,
        }
    }

    /// `seen` is the observation that the stage was planned from.
    pub fn execute(&mut self, step: &Step, desired: &Desired, seen: &Inventory, policy: &Policy) -> Moves {
        self.advance()?;
        match step {
            Step::Pull(_) | Step::Serve(_) | Step::Dismiss(_) | Step::Load(_) | Step::Deploy { .. } | Step::Sweep => {
                unreachable!("the model is of nodes alone")
            }
            Step::Wipe { .. } => {
                self.truth.scratch.get_or_insert_default();
                self.advance()?;
                *self = Self { moves_left: self.moves_left, ..Self::default() };
            }
            Step::Found(names) => {
                self.truth.scratch = Some(policy.run.clone());
                self.advance()?;
                let (network, balancer) =
                    (Network { name: "kind".into(), v4: Default::default(), v6: None }, self.address());
                self.truth.identity = Some(Identity {
                    set: None,
                    foundation: desired.foundation.clone(),
                    network,
                    balancer,
                    api_port: 1,
                    owner: None,
                    founded_by: policy.run.clone(),
                });
                self.reserve(names, desired)?;
            }
            Step::Reserve(names) => self.reserve(names, desired)?,
            Step::Create(name) => self.create(name, desired, seen)?,
            Step::Start(name) => self.set_state(name, State::Running),
            Step::Stop(name) => self.set_state(name, State::Stopped),
            Step::Balance => self.balance(desired),
            Step::RemoveBalancer => self.truth.balancer = None,
            Step::Provision(name) => self.provision(name, desired, seen)?,
            Step::Bootstrap => {
                self.truth.record = Some(plan::record(desired));
                self.advance()?;
                self.truth.scratch = None;
            }
            Step::Await(Wait::Api) => self.needs_api()?,
            Step::Await(Wait::Etcd(_)) => return Err(Ended),
            Step::Reconfigure { node, .. } => {
                let must_keep_quorum =
                    self.has_quorum() && self.members.iter().filter(|member| !member.learner).count() > 2;
                let mut meanwhile = self.clone();
                meanwhile.set_state(node, State::Stopped);
                assert!(!must_keep_quorum || meanwhile.has_quorum(), "restarting {node} costs the quorum");
                self.configure(node, desired, seen)?;
                self.commit(node, desired, seen)?;
            }
            Step::Publish => {
                self.truth.record = Some(Record {
                    request: self.truth.record.clone().unwrap_or_default().request,
                    ..plan::record(desired)
                })
            }
            Step::Record => self.truth.record = Some(plan::record(desired)),
            Step::Register(name) => self.register(name, desired),
            Step::Forget(name) => self.forget(name)?,
            Step::RemoveMember { id, .. } => self.change_members(|members| members.retain(|member| member.id != *id)),
            Step::Recover(name) => {
                let others_with_data = self
                    .members
                    .iter()
                    .filter(|member| !member.learner)
                    .filter_map(|member| self.truth.node_of(member))
                    .any(|other| other != name);
                assert!(!others_with_data, "recovering on {name} drops a member that has its data");
                let own = self.truth.nodes[name].birth.addresses;
                self.members.retain(|member| own.contains(member.address));
            }
            Step::Remove(name) => {
                self.needs_api()?;
                let own = self.truth.nodes[name].birth.addresses;
                if self.truth.nodes[name].birth.role == Role::ControlPlane {
                    self.node(name).marks.as_mut().unwrap().applied = None;
                    self.advance()?;
                    self.change_members(|members| members.retain(|member| !own.contains(member.address)));
                    self.advance()?;
                }
                self.forget(name)?;
            }
        }
        Ok(())
    }

    fn address(&mut self) -> Addresses {
        self.addresses_given += 1;
        Addresses { v4: Ipv4Addr::from(0x0a00_0000 + self.addresses_given), v6: None }
    }

    fn reserve(&mut self, names: &[String], desired: &Desired) -> Moves {
        for name in names {
            let (node, addresses) = (desired.node(name).unwrap(), self.address());
            let birth =
                Birth { name: name.clone(), role: node.role, addresses, image: node.image.clone(), cache: None };
            self.truth.nodes.insert(
                name.clone(),
                Node { birth, has_data: true, has_identity: false, container: None, marks: Some(Marks::default()) },
            );
            self.advance()?;
        }
        self.truth.nodes.values_mut().for_each(|node| node.has_identity |= node.has_data);
        self.truth.has_record_volume = true;
        Ok(())
    }

    fn create(&mut self, name: &str, desired: &Desired, seen: &Inventory) -> Moves {
        self.node(name).container = None;
        self.advance()?;
        let shape = plan::setup(desired, seen, name).container;
        self.node(name).container =
            Some(Container { shape: shape.digest(), holds_endpoint: shape.endpoint.is_some(), ..Container::default() });
        Ok(())
    }

    fn balance(&mut self, desired: &Desired) {
        let holds_port = |node: &Node| node.is(State::Running) && node.container.as_ref().unwrap().holds_endpoint;
        assert!(!self.truth.nodes.values().any(holds_port), "the load balancer's port is taken");
        let container =
            Container { state: State::Running, shape: plan::balancer_shape(desired), ..Container::default() };
        self.truth.balancer = Some(Balancer { container, config: plan::balancer_config(desired, &self.truth) });
    }

    fn configure(&mut self, name: &str, desired: &Desired, seen: &Inventory) -> Moves {
        let shape = plan::setup(desired, seen, name).container;
        if self.node(name).container.as_ref().is_none_or(|container| container.shape != shape.digest()) {
            if shape.endpoint.is_some() {
                self.truth.balancer = None;
                self.advance()?;
            }
            self.create(name, desired, seen)?;
            self.advance()?;
            if shape.role == Role::ControlPlane && shape.endpoint.is_none() && self.truth.balancer.is_none() {
                self.balance(desired);
            }
        }
        self.set_state(name, State::Running);
        self.advance()?;
        let marks = self.node(name).marks.as_mut().unwrap();
        (marks.pending, marks.certificates_expiring) = (true, false);
        self.advance()
    }

    fn commit(&mut self, name: &str, desired: &Desired, seen: &Inventory) -> Moves {
        if seen.workload.is_some() {
            self.needs_api()?;
        }
        if seen.workload.is_some() || seen.scratch.is_some() {
            self.register(name, desired);
        }
        self.advance()?;
        self.node(name).marks = Some(Marks {
            applied: Some(Applied { setup: plan::setup(desired, seen, name), etcd: None }),
            ..Marks::default()
        });
        Ok(())
    }

    fn provision(&mut self, name: &str, desired: &Desired, seen: &Inventory) -> Moves {
        let birth = self.node(name).birth.clone();
        let member = Member {
            id: birth.addresses.v4.to_string(),
            name: name.into(),
            address: birth.addresses.v4.into(),
            learner: true,
            healthy: false,
        };
        let joins = birth.role == Role::ControlPlane && seen.scratch.is_none();
        if joins && !self.members.iter().any(|other| other.id == member.id) {
            assert!(!self.members.iter().any(|other| other.learner), "etcd takes one learner at a time");
            self.change_members(|members| members.push(member.clone()));
            self.advance()?;
        }
        self.configure(name, desired, seen)?;
        if joins {
            self.change_members(|members| {
                members.iter_mut().filter(|other| other.id == member.id).for_each(|other| other.learner = false)
            });
        } else if birth.role == Role::ControlPlane {
            self.members.push(Member { learner: false, ..member });
        }
        self.commit(name, desired, seen)
    }

    fn change_members(&mut self, change: impl FnOnce(&mut Vec<Member>)) {
        assert!(self.has_quorum(), "etcd has no quorum to change its members with");
        change(&mut self.members);
        assert!(self.has_quorum(), "the change of members cost the quorum");
    }

    fn register(&mut self, name: &str, desired: &Desired) {
        let object = self.objects.entry(name.to_owned()).or_default();
        let mut value = json!(object);
        json_patch::merge(
            &mut value,
            &desired.node(name).and_then(|node| node.registration.patch(object)).unwrap_or(json!({})),
        );
        *object = serde_json::from_value(value).unwrap();
    }

    fn forget(&mut self, name: &str) -> Moves {
        self.truth.nodes.entry(name.into()).and_modify(|node| node.container = None);
        self.advance()?;
        self.truth.nodes.entry(name.into()).and_modify(|node| node.has_data = false);
        self.advance()?;
        self.needs_api()?;
        self.objects.remove(name);
        self.advance()?;
        self.truth.nodes.remove(name);
        Ok(())
    }
}
