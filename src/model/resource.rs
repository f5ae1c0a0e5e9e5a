//! What a `Cluster` resource in a management cluster may ask for, and what it is called on the engine.

use std::net::IpAddr;
use std::path::{Component, Path, PathBuf};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use super::api::{Cluster, ClusterStatus};
use super::manifest::{Dialect, Request};
use super::problem::{Field, Problem, has_errors};
use super::{names, validate};

/// Stands in for `--allow-data-loss`, for the one generation that it names.
pub const ALLOW_DATA_LOSS: &str = "rkind.dev/allow-data-loss";

/// What the operator's configuration allows.
#[derive(Clone, Debug, Default)]
pub struct Permissions {
    /// Sets apart the clusters of management clusters that share an engine.
    pub instance: Option<String>,
    pub host_paths: Vec<PathBuf>,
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
        let request = Request {
            name: self.cluster_name(resource),
            spec: resource.spec.clone(),
            dialect: Dialect::Manifest,
            owner: Some(self.owner(resource)),
            ..Request::default()
        };
        let mut problems = validate::check(&request);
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

    fn allows(&self, path: &Path) -> bool {
        path.is_absolute()
            && !path.components().any(|part| part == Component::ParentDir)
            && self.host_paths.iter().any(|allowed| path.starts_with(allowed))
    }
}

pub fn allows_data_loss(resource: &Cluster) -> bool {
    resource.annotations().get(ALLOW_DATA_LOSS).is_some_and(|named| named.parse().ok() == resource.metadata.generation)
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
