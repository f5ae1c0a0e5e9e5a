//! What a `Cluster` resource in a management cluster may ask for, and what it is called on the engine.

use std::net::IpAddr;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::api::{Cluster, ClusterStatus, EngineKind};
use super::manifest::{Dialect, Request};
use super::problem::{Field, Problem, has_errors, one_of};
use super::{names, placement, validate};

/// Stands in for `--allow-data-loss`, for the one generation that it names.
pub const ALLOW_DATA_LOSS: &str = "rkind.dev/allow-data-loss";

/// What the operator's configuration allows.
#[derive(Clone, Debug, Default)]
pub struct Permissions {
    /// Sets apart the clusters of management clusters that share an engine.
    pub instance: Option<String>,
    pub host_paths: Vec<PathBuf>,
    pub engines: Vec<EngineKind>,
}

impl Permissions {
    /// By name and not by UID, so that a management cluster restored from Git finds its clusters again.
    pub fn owner(&self, resource: &Cluster) -> String {
        self.instance
            .iter()
            .cloned()
            .chain([resource.namespace().unwrap_or_default(), resource.name_any()])
            .collect::<Vec<_>>()
            .join("/")
    }

    /// The digest tells `a-b/c` from `a/b-c`, and long names from each other.
    pub fn cluster_name(&self, resource: &Cluster) -> String {
        let readable =
            format!("{}-{}", resource.namespace().unwrap_or_default(), resource.name_any()).replace('.', "-");
        format!("{}-{}", &readable[..readable.len().min(30)], &names::digest(&self.owner(resource))[..8])
    }

    pub fn admit(&self, resource: &Cluster) -> Result<Request, Vec<Problem>> {
        let mut request = Request {
            name: self.cluster_name(resource),
            spec: resource.spec.clone(),
            dialect: Dialect::Manifest,
            owner: Some(self.owner(resource)),
            ..Request::default()
        };
        let mut problems = validate::check(&request);
        problems.extend(self.check_engine(resource).err());
        (request.spec.engine, request.spec.ttl) = Default::default();
        for (index, entry) in request.spec.entries().iter().enumerate() {
            for (position, mount) in
                entry.extra_mounts.iter().enumerate().filter(|(_, mount)| !self.allows(Path::new(&mount.host_path)))
            {
                let (field, message) = (
                    Field::node(index).key("extraMounts").index(position).key("hostPath"),
                    format!("the operator may not mount `{}`", mount.host_path),
                );
                problems.push(field.error(
                    message,
                    "use an absolute path, without `..`, below one of the operator's `allowedHostPaths`",
                ));
            }
        }
        if has_errors(&problems) { Err(problems) } else { Ok(request) }
    }

    pub fn check_engine(&self, resource: &Cluster) -> Result<(), Problem> {
        let kind = resource.spec.engine.kind();
        let refusal = || {
            let allowed = one_of(self.engines.iter().map(EngineKind::to_string));
            let fix = format!("make a resource with {allowed}, or add it to the operator's `engines`");
            Field::at("engine").error(format!("the operator may not use a `{kind}` engine"), fix)
        };
        if self.engines.contains(&kind) { Ok(()) } else { Err(refusal()) }
    }

    fn allows(&self, path: &Path) -> bool {
        path.is_absolute()
            && !path.components().any(|part| part == Component::ParentDir)
            && self.host_paths.iter().any(|allowed| path.starts_with(allowed))
    }
}

pub fn allows_data_loss(resource: &Cluster) -> bool {
    resource.annotations().get(ALLOW_DATA_LOSS).is_some_and(|named| named.parse().ok() == resource.metadata.generation)
}

/// Zero once the resource has outlived its `ttl`; nothing if it is to stay.
pub fn time_left(resource: &Cluster, now: Timestamp) -> Option<Duration> {
    let age = now.duration_since(resource.metadata.creation_timestamp.as_ref()?.0).try_into().unwrap_or_default();
    let is_mortal = !resource.spec.suspend && resource.metadata.deletion_timestamp.is_none();
    placement::ttl(&resource.spec).filter(|_| is_mortal).map(|ttl| ttl.saturating_sub(age))
}

/// Whether the API is published where another machine can reach it. `remote` is the engine's machine.
pub fn is_published(request: &Request, remote: Option<&str>) -> bool {
    let address = request.spec.networking.api_address().parse::<IpAddr>();
    address.is_ok_and(|address| !address.is_loopback() && (!address.is_unspecified() || remote.is_some()))
}

pub fn unreachable() -> Problem {
    let message =
        "the management cluster is not on this cluster's engine and network, so its pods cannot reach the API";
    Field::at("networking.apiServerAddress")
        .error(message, "set it to an address of the engine's host that they can reach")
}

/// Stamps a status with its generation. A condition keeps its time while its truth stays the same.
pub fn stamp(mut status: ClusterStatus, previous: &[Condition], generation: Option<i64>) -> ClusterStatus {
    status.observed_generation = generation;
    for condition in &mut status.conditions {
        condition.observed_generation = generation;
        if let Some(old) =
            previous.iter().find(|old| (&old.type_, &old.status) == (&condition.type_, &condition.status))
        {
            condition.last_transition_time = old.last_transition_time.clone();
        }
    }
    status
}
