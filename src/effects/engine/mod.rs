//! One client for Docker and Podman.

mod containers;
mod ending;
mod endpoint;
mod files;
mod images;
mod tls;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bollard::Docker;
use bollard::models::{SystemInfo, SystemVersion, Volume, VolumeCreateRequest};
use bollard::query_parameters::{EventsOptions, ListVolumesOptions, RemoveVolumeOptions};
use futures::{Stream, StreamExt};
use tokio::task::JoinHandle;

pub use self::containers::{Output, belongs_to, container_name};
pub use self::files::{Files, archive};
pub use self::tls::ClientKeys;
use super::error::Doing;
use super::labels::Labels;
use super::{Error, Result};
use crate::model::host::{Flavor, Host};

const LONGEST_SILENCE: Duration = Duration::from_secs(45);

#[derive(Clone)]
pub struct Engine {
    pub(super) docker: Docker,
    pub host: Host,
    /// The user chose it, so it may be told the user's registry logins.
    is_users: bool,
    tidying: Arc<Mutex<Vec<JoinHandle<()>>>>,
    _tunnel: Arc<Option<endpoint::Tunnel>>,
}

impl Engine {
    /// Finds the engine as its own CLI would.
    pub async fn connect() -> Result<Self> {
        Self::greet(endpoint::find()?).await
    }

    pub async fn connect_with_keys(url: &str, keys: &ClientKeys) -> Result<Self> {
        Ok(Self { is_users: false, ..Self::greet(endpoint::Endpoint::of_resource(url, keys)).await? })
    }

    #[cfg(test)]
    pub(super) fn at(socket: &std::path::Path) -> Self {
        let docker = Docker::connect_with_unix(socket.to_str().unwrap(), 10, bollard::API_DEFAULT_VERSION).unwrap();
        Self { docker, host: Host::default(), is_users: true, tidying: Arc::default(), _tunnel: Arc::default() }
    }

    async fn greet(endpoint: endpoint::Endpoint) -> Result<Self> {
        let unreachable = |cause: String| {
            Error::failed(format!("no engine answers at {}: {cause}", endpoint.describe()), endpoint.fix(&cause))
        };
        let greet = async {
            let (docker, tunnel) = endpoint.open().await?;
            let docker = docker.negotiate_version().await.doing("connect")?;
            let (version, info) = tokio::try_join!(docker.version(), docker.info()).doing("connect")?;
            let host = describe_host(&docker, version, info, endpoint.remote_host());
            Ok::<_, Error>(Self { docker, host, is_users: true, tidying: Arc::default(), _tunnel: Arc::new(tunnel) })
        };
        match tokio::time::timeout(LONGEST_SILENCE, greet).await {
            Ok(greeting) => greeting.map_err(|error| unreachable(error.cause())),
            Err(_) => Err(unreachable("it accepts connections and says nothing".into())),
        }
    }

    pub async fn ping(&self) -> Result<()> {
        self.docker.ping().await.doing("reach the engine").map(drop)
    }

    /// Returns once the engine has stopped answering. Streams have no deadline of their own, since they may be quiet.
    pub async fn silence(&self) -> Error {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            if tokio::time::timeout(LONGEST_SILENCE, self.ping()).await.is_err() {
                let message = format!("the engine has not answered for {} s", LONGEST_SILENCE.as_secs());
                return Error::failed(message, "restart it, and run the command again");
            }
        }
    }

    /// Runs a clean-up beside other work, or after that work was dropped.
    pub(super) fn tidy(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut tidying = self.tidying.lock().unwrap_or_else(PoisonError::into_inner);
        tidying.retain(|task| !task.is_finished());
        tidying.push(tokio::spawn(work));
    }

    pub fn sharing_clean_ups_with(&self, other: &Self) -> Self {
        Self { tidying: other.tidying.clone(), ..self.clone() }
    }

    /// Waits a short while for clean-ups. Call it before the process ends.
    pub async fn settle(&self) {
        let tidying = std::mem::take(&mut *self.tidying.lock().unwrap_or_else(PoisonError::into_inner));
        let _ = tokio::time::timeout(Duration::from_secs(5), futures::future::join_all(tidying)).await;
    }

    /// The volumes with a label, given as `key` or `key=value`.
    pub(super) async fn volumes(&self, label: &str) -> Result<Vec<Volume>> {
        let options = ListVolumesOptions { filters: Some(filter("label", label)) };
        Ok(self.docker.list_volumes(Some(options)).await.doing("list volumes")?.volumes.unwrap_or_default())
    }

    /// A volume that exists is returned as it is, with its own labels.
    pub(super) async fn create_volume(&self, name: &str, labels: Labels) -> Result<Volume> {
        let request = VolumeCreateRequest { name: Some(name.to_owned()), labels: Some(labels), ..Default::default() };
        match self.docker.create_volume(request).await {
            Ok(volume) => Ok(volume),
            // Podman refuses the loser of a race.
            Err(error) => self
                .docker
                .inspect_volume(name)
                .await
                .map_err(|_| error)
                .doing(format_args!("create the volume `{name}`")),
        }
    }

    pub(super) async fn remove_volume(&self, name: &str) -> Result<()> {
        found(
            self.docker
                .remove_volume(name, None::<RemoveVolumeOptions>)
                .await
                .doing(format_args!("remove the volume `{name}`")),
        )
        .map(drop)
    }

    /// Names the cluster of each node that stops, pauses or goes. It is a hint to look again, no more.
    pub fn disturbances(&self, since: k8s_openapi::jiff::Timestamp) -> impl Stream<Item = Result<String>> + use<> {
        let mut filters = filter("label", super::labels::SHAPE);
        filters.extend(filter("type", "container"));
        filters.insert("event".into(), ["die", "died", "pause", "destroy", "remove"].map(String::from).into());
        self.docker
            .events(Some(EventsOptions {
                filters: Some(filters),
                since: Some(format!("{}.{:09}", since.as_second(), since.subsec_nanosecond())),
                until: None,
            }))
            .map(|event| {
                let labels = event.doing("follow the engine's events")?.actor.and_then(|actor| actor.attributes);
                Ok(labels.and_then(|mut labels| labels.remove(super::labels::CLUSTER)).unwrap_or_default())
            })
    }
}

pub(super) fn filter(key: &str, value: &str) -> HashMap<String, Vec<String>> {
    HashMap::from([(key.to_owned(), vec![value.to_owned()])])
}

/// Turns the engine's "no such object", and no other failure, into an absence.
pub(super) fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.engine_status() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

fn describe_host(docker: &Docker, version: SystemVersion, info: SystemInfo, remote: Option<String>) -> Host {
    let is_podman = version.components.iter().flatten().any(|component| component.name == "Podman Engine");
    let has_option =
        |name: &str| info.security_options.iter().flatten().any(|option| option.split(',').any(|part| part == name));
    let backing =
        info.driver_status.iter().flatten().filter(|pair| pair.first().is_some_and(|key| key == "Backing Filesystem"));
    let mut storage = backing.filter_map(|pair| pair.get(1)).chain(&info.driver);
    let api = docker.client_version();
    Host {
        flavor: if is_podman { Flavor::Podman } else { Flavor::Docker },
        version: version.version.unwrap_or_default(),
        api_version: (api.major_version, api.minor_version),
        remote,
        rootless: has_option("name=rootless"),
        remaps_users: has_option("name=userns"),
        cgroup_v1: info.cgroup_version.is_some_and(|version| version.to_string() == "1"),
        cgroup_driver: info.cgroup_driver.map(|driver| driver.to_string()).unwrap_or_default(),
        needs_device_mapper: storage
            .any(|name| ["btrfs", "zfs", "xfs", "devicemapper"].contains(&name.to_lowercase().as_str())),
        kernel: info.kernel_version.clone().unwrap_or_default(),
        architecture: version.arch.unwrap_or_default(),
        cpus: info.ncpu.unwrap_or(0).unsigned_abs(),
        memory: info.mem_total.unwrap_or(0).unsigned_abs(),
    }
}
