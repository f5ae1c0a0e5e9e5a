//! The loop: observe, plan, run one stage, and again, until the plan is empty and the cluster is Ready.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::engine::Engine;
use super::observe::{self, Observation};
use super::progress::{Event, Progress};
use super::steps::Stage;
use super::{Error, Result, lease, now, preflight, random_id};
use crate::model::api::{ClusterStatus, Role};
use crate::model::desired::{Desired, Images};
use crate::model::manifest::Request;
use crate::model::plan::{self, Plan, Policy, Step};
use crate::model::problem::{Problem, has_errors};
use crate::model::{placement, status};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Options {
    pub allow_data_loss: bool,
    pub timeout: Duration,
    /// A limit on the last wait alone, as kind's `--wait` is.
    pub ready_within: Option<Duration>,
    /// Insists on a new cluster, and names the run that founds it.
    pub fresh: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { allow_data_loss: false, timeout: DEFAULT_TIMEOUT, ready_within: None, fresh: None }
    }
}

/// A cluster as it is, as it should be, and the way from one to the other.
pub struct Assessment {
    pub observation: Observation,
    pub desired: Desired,
    pub plan: Plan,
    pub warnings: Vec<Problem>,
}

impl Assessment {
    pub fn status(&self) -> ClusterStatus {
        let endpoint = self.observation.server.as_ref().map(|server| server.url.clone());
        status::status(&self.desired, &self.observation.inventory, &self.plan, endpoint, &Time(now()))
    }

    /// Completes the observation, for a status.
    pub async fn with_dns(mut self, engine: &Engine) -> Self {
        if self.plan.is_empty() {
            observe::ask_dns(engine, &mut self.observation.inventory).await;
        }
        self
    }

    fn is_settled(&self) -> bool {
        self.plan.is_empty()
            && (self.desired.request.spec.stopped
                || status::pending(&self.desired, &self.observation.inventory).is_empty())
    }
}

pub struct Outcome {
    pub assessment: Assessment,
    /// What this run did.
    pub steps: Vec<Step>,
}

/// Changes nothing.
pub async fn assess(engine: &Engine, request: &Request, allow_data_loss: bool) -> Result<Assessment> {
    Run::new(engine, request, &Options { allow_data_loss, ..Options::default() }).assess().await
}

/// Returns once the cluster is as requested and usable. Dropping the future is safe at any moment.
pub async fn apply(engine: &Engine, request: &Request, options: &Options, progress: &Progress) -> Result<Outcome> {
    let work = async {
        let mut run = Run::new(engine, request, options);
        let assessment = run.assess().await?.with_dns(engine).await;
        assessment.warnings.iter().for_each(|warning| progress.report(Event::Problem(warning.clone())));
        let is_locked = assessment.observation.inventory.is_locked;
        if assessment.is_settled() && !is_locked {
            return Ok(Outcome { assessment, steps: Vec::new() });
        }
        let outcome = lease::hold(
            engine,
            &lease::cluster_key(&request.name),
            &request.name,
            progress,
            run.converge(options, progress),
        )
        .await?;
        if is_locked {
            lease::clear_stale(engine, &request.name, progress).await?;
        }
        Ok(outcome)
    };
    within(options.timeout, progress, Box::pin(work)).await
}

/// Unlike a plain timeout, it can still say what the work was waiting for.
pub(super) async fn within<T>(
    limit: Duration,
    progress: &Progress,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut work = Box::pin(work);
    match tokio::time::timeout(limit, &mut work).await {
        Ok(outcome) => outcome,
        Err(_) => Err(Error::Timeout { after: limit, pending: progress.pending() }),
    }
}

struct Run<'a> {
    engine: &'a Engine,
    request: &'a Request,
    policy: Policy,
    images: Images,
}

impl<'a> Run<'a> {
    fn new(engine: &'a Engine, request: &'a Request, options: &Options) -> Self {
        let run = options.fresh.clone().unwrap_or_else(random_id);
        Self {
            engine,
            request,
            policy: Policy { allow_data_loss: options.allow_data_loss, run, fresh: options.fresh.is_some() },
            images: Images::new(),
        }
    }

    async fn assess(&mut self) -> Result<Assessment> {
        let refused = placement::left_to_the_operator(&self.request.spec);
        if !refused.is_empty() {
            return Err(Error::Invalid(refused));
        }
        let wants_etcd = self.request.spec.count(Role::ControlPlane) > 1;
        let mut observation = Box::pin(observe::observe(self.engine, &self.request.name, wants_etcd)).await?;
        observe::loaded_images(self.engine, self.request, &mut observation.inventory).await?;
        observe::images(self.engine, self.request, &observation.inventory, &mut self.images).await?;
        let (desired, problems) =
            Desired::new(self.request, &self.engine.host, &self.images, &observation.inventory, None);
        if has_errors(&problems) {
            return Err(Error::Invalid(problems));
        }
        let plan = plan::forecast(&desired, &observation.inventory, &self.policy);
        Ok(Assessment { observation, desired, plan, warnings: problems })
    }

    async fn converge(mut self, options: &Options, progress: &Progress) -> Result<Outcome> {
        let (mut done, mut is_checked) = (Vec::<Vec<Step>>::new(), false);
        // An upgrade through several minors takes the same steps for each.
        let mut tries = HashMap::<String, u32>::new();
        loop {
            let mut assessment = self.assess().await?;
            let Assessment { observation, desired, plan, .. } = &assessment;
            // Nothing is begun that is known not to end.
            if !plan.blocked.is_empty() {
                return Err(Error::Blocked(plan.blocked.clone()));
            }
            let stage = Stage::new(self.engine, desired, &self.images, observation, &self.policy.run, progress);
            let Some(steps) = plan.stages.first() else {
                if !desired.request.spec.stopped {
                    let activity = progress.begin("wait until the cluster is usable");
                    let workload = within(
                        options.ready_within.unwrap_or(options.timeout),
                        progress,
                        Box::pin(stage.await_ready(done.last().map_or(&[], Vec::as_slice), &activity)),
                    )
                    .await?;
                    if done.iter().flatten().any(|step| *step == Step::Bootstrap) {
                        stage.release_standbys().await?;
                    }
                    activity.done();
                    assessment.observation.inventory.workload = Some(workload);
                }
                return Ok(Outcome { assessment, steps: done.concat() });
            };
            if !is_checked && !matches!(steps[0], Step::Pull(_)) && !desired.first().image.id.is_empty() {
                Box::pin(preflight::check(self.engine, desired, &observation.inventory, plan, progress)).await?;
                is_checked = true;
                let returns = |name: &&str| {
                    observation
                        .inventory
                        .nodes
                        .get(*name)
                        .is_some_and(|node| node.container.is_none() && node.is_provisioned())
                };
                let created = steps
                    .iter()
                    .filter_map(|step| if let Step::Create(name) = step { Some(name.as_str()) } else { None });
                created.filter(returns).for_each(|name| {
                    progress.report(Event::Note(format!("`{name}` has no container, and returns from its volumes")))
                });
            }
            let tries = tries.entry(format!("{} {steps:?}", desired.first().image.reference)).or_default();
            *tries += 1;
            if !matches!(steps[0], Step::Await(_)) && *tries > 5 {
                return Err(Error::failed(
                    format!("something keeps undoing the step `{}`", steps[0]),
                    "stop what else changes this cluster, and apply again",
                ));
            }
            Box::pin(stage.execute(steps)).await?;
            done.push(steps.clone());
        }
    }
}
