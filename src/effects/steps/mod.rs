//! Carries out the planner's steps.

mod balancer;
mod bootstrap;
mod configure;
mod container;
mod deploy;
mod head_start;
mod provision;
mod publish;
mod ready;
mod reconfigure;
mod remove;
mod reserve;
mod sidecar;
mod upgrade;

use futures::future::try_join_all;
use tokio::sync::{OnceCell, SetOnce};

use super::engine::Engine;
use super::labels::Purpose;
use super::node::Node;
use super::observe::{self, Observation};
use super::pki::Authority;
use super::progress::{Activity, Progress};
use super::retry::{expect, persist};
use super::workload::{Kube, Server};
use super::{Error, Result, clusters, load, volumes};
use crate::model::desired::{Desired, Images};
use crate::model::inventory::{Birth, Identity, Inventory, State};
use crate::model::names;
use crate::model::plan::{self, Step, Wait};

/// What the steps of one stage share.
pub struct Stage<'a> {
    engine: &'a Engine,
    desired: &'a Desired,
    images: &'a Images,
    inventory: &'a Inventory,
    observed_authority: &'a Authority,
    run: &'a str,
    progress: &'a Progress,
    authority: OnceCell<Authority>,
    kube: OnceCell<Kube>,
    early_kube: OnceCell<Kube>,
    control_plane_started: SetOnce<()>,
    /// One node fills a missing cache, and the others then find it.
    cache_turn: tokio::sync::Mutex<()>,
    /// Those that have been reported. Every node finds the same.
    unknown_fields: tokio::sync::Mutex<std::collections::HashSet<String>>,
}

impl<'a> Stage<'a> {
    pub fn new(
        engine: &'a Engine,
        desired: &'a Desired,
        images: &'a Images,
        observation: &'a Observation,
        run: &'a str,
        progress: &'a Progress,
    ) -> Self {
        let Observation { inventory, authority: observed_authority, .. } = observation;
        Self {
            engine,
            desired,
            images,
            inventory,
            observed_authority,
            run,
            progress,
            authority: OnceCell::new(),
            kube: OnceCell::new(),
            early_kube: OnceCell::new(),
            control_plane_started: SetOnce::new(),
            cache_turn: Default::default(),
            unknown_fields: Default::default(),
        }
    }

    pub async fn execute(&self, steps: &[Step]) -> Result<()> {
        if steps.iter().any(|step| matches!(step, Step::Create(_) | Step::Balance | Step::Serve(_))) {
            self.restore_network().await?;
        }
        let run = async |step: &Step| {
            let activity = self.progress.begin(step);
            self.step(step, &activity).await.map(|()| activity.done())
        };
        try_join_all(steps.iter().map(run)).await?;
        if steps.contains(&Step::Bootstrap) {
            self.finish_founding().await?;
        }
        Ok(())
    }

    async fn step(&self, step: &Step, activity: &Activity) -> Result<()> {
        match step {
            Step::Pull(reference) => self.engine.pull(reference, activity).await,
            Step::Wipe { .. } => clusters::wipe(self.engine, self.cluster()).await.map(drop),
            Step::Found(names) | Step::Reserve(names) => self.reserve(names).await,
            Step::Create(name) => self.create(name, &plan::setup(self.desired, self.inventory, name), false).await,
            Step::Start(name) => self.node(name).start().await,
            Step::Stop(name) => self.node(name).stop().await,
            Step::Balance => self.balance(activity).await,
            Step::RemoveBalancer => self.engine.remove_container(&names::balancer(self.cluster())).await,
            Step::Provision(name) => self.provision(name, activity).await,
            Step::Bootstrap => self.bootstrap(activity).await,
            Step::Await(Wait::Api) => self.guard_control_planes(self.kube(activity)).await.map(drop),
            Step::Await(Wait::Etcd(_)) => self.guard_control_planes(self.await_etcd_change(activity)).await,
            Step::Reconfigure { node, .. } => self.reconfigure(node, activity).await,
            Step::Publish => self.publish(activity).await,
            Step::Register(name) => self.register(self.kube(activity).await?, name, activity).await,
            Step::Forget(name) => self.forget(name, activity).await,
            Step::RemoveMember { id, .. } => self.remove_member(id, None, activity).await,
            Step::Recover(name) => self.recover(name, activity).await,
            Step::Remove(name) => self.remove(name, activity).await,
            Step::Serve(name) => self.serve(name, activity).await,
            Step::Dismiss(name) => self.engine.remove_container(name).await,
            Step::Load(nodes) => self.load(nodes, activity).await,
            Step::Deploy { .. } => self.deploy(activity).await,
            Step::Sweep => volumes::sweep(self.engine, self.cluster()).await,
            Step::Record => self.record(&plan::next_record(self.desired, self.inventory)).await,
        }
    }

    fn cluster(&self) -> &str {
        self.desired.name()
    }

    fn node(&self, name: &'a str) -> Node<'a> {
        Node { engine: self.engine, name }
    }

    fn birth(&self, name: &str) -> &Birth {
        &self.inventory.nodes[name].birth
    }

    fn identity(&self) -> &Identity {
        self.inventory.identity.as_ref().expect("the planner founds a cluster before any other step")
    }

    fn is_founding(&self) -> bool {
        self.inventory.scratch.is_some()
    }

    fn volume(&self, purpose: Purpose, node: &str) -> String {
        volumes::name(purpose, self.cluster(), Some(node), self.inventory.generation)
    }

    async fn load(&self, nodes: &[String], activity: &Activity) -> Result<()> {
        let references = &self.desired.request.spec.images;
        try_join_all(references.iter().map(|reference| self.engine.fetch(reference, activity))).await?;
        load::images(self.engine, references, nodes, &Progress::new(drop)).await
    }

    async fn authority(&self) -> Result<&Authority> {
        let make = async || {
            let observed = self.observed_authority.clone();
            let authority = if self.is_founding() { observed.complete_in_background().await? } else { observed };
            let unusable = || {
                Error::failed(
                    "no control plane has the key of the cluster's CA",
                    "mount `ca.key` beside `ca.crt`, or mount neither",
                )
            };
            if authority.can_sign() { Ok(authority) } else { Err(unusable()) }
        };
        self.authority.get_or_try_init(make).await
    }

    /// A client, once the API is ready.
    async fn kube(&self, activity: &Activity) -> Result<&Kube> {
        self.kube.get_or_try_init(|| self.connect(activity)).await
    }

    async fn connect(&self, activity: &Activity) -> Result<Kube> {
        let kube = self.client(activity).await?;
        persist(activity, async || kube.check_ready().await).await?;
        Ok(kube)
    }

    /// Looks for the endpoint afresh, since a step may just have moved it.
    async fn client(&self, activity: &Activity) -> Result<Kube> {
        let locate = async || {
            let server = Server::locate(&self.engine.host, &observe::objects(self.engine, self.cluster()).await?).await;
            server.ok_or_else(|| Error::NotYet("the container that publishes the API is not running".into()))
        };
        let server = persist(activity, locate).await?;
        server.check_route().await?;
        Kube::connect(&server, self.authority().await?)
    }

    /// Any change lets the planner decide again.
    async fn await_etcd_change(&self, activity: &Activity) -> Result<()> {
        let changed = async || {
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            expect(
                observe::members(self.engine, self.inventory).await != self.inventory.etcd,
                "its members are as they were",
            )
        };
        persist(activity, changed).await
    }

    /// A healthy start is over before a node is looked at, and has had the CPU to itself.
    async fn failure_of(&self, name: &str) -> Error {
        let starting = self.inventory.nodes.keys().filter(|name| !self.inventory.is_ready(name)).count() as u64;
        self.node(name).failure(std::time::Duration::from_secs((6 + 2 * starting).clamp(8, 30))).await
    }

    /// Runs `work`, unless the node fails first.
    fn guard<T>(&self, name: &str, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        let work = Box::pin(work);
        async move {
            tokio::select! {
                outcome = work => outcome,
                error = Box::pin(self.failure_of(name)) => Err(error),
            }
        }
    }

    /// Runs `work`, unless every control plane fails first.
    async fn guard_control_planes<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let running =
            self.inventory.control_planes().filter(|(_, node)| node.is(State::Running) && node.is_provisioned());
        let failures = futures::future::join_all(running.map(|(name, _)| self.failure_of(name)));
        tokio::select! {
            outcome = work => outcome,
            Some(error) = async { failures.await.into_iter().next() } => Err(error),
        }
    }
}
