//! Stopping and removing containers, those that a kill does not end included.

use std::time::Duration;

use bollard::models::HostConfig;
use bollard::query_parameters::{RemoveContainerOptions, StopContainerOptions};
use tokio::time::{Instant, sleep, timeout};

use super::{Engine, found};
use crate::effects::error::Doing;
use crate::effects::{Result, labels};
use crate::model::host::Flavor;

const GRACE_SECONDS: i32 = 5;
/// Longer than a stop takes, and shorter than the ten seconds for which Docker awaits a kill.
const OVERDUE: Duration = Duration::from_secs(GRACE_SECONDS as u64 + 3);
const LONGEST_REMOVAL: Duration = Duration::from_secs(120);

impl Engine {
    pub(crate) async fn stop_container(&self, name: &str) -> Result<()> {
        self.end(name, || self.ask_to_stop(name)).await
    }

    pub(crate) async fn remove_container(&self, name: &str) -> Result<()> {
        self.end(name, || self.ask_to_remove(name)).await
    }

    /// On cgroup v1 a frozen process outlives a kill, and runc freezes each pod's container for a moment as it
    /// starts. A node that is killed in that moment cannot exit until it is thawed from outside.
    async fn end<F: Future<Output = Result<()>>>(&self, name: &str, ask: impl Fn() -> F) -> Result<()> {
        if self.host.cgroup_v1 {
            if let Ok(outcome) = timeout(OVERDUE, ask()).await {
                return outcome;
            }
            match Box::pin(self.thaw(name)).await {
                Err(error) if error.is_engine_silence() => return Err(error),
                // The container may only have been slow, and be gone by now.
                _ => {}
            }
        }
        ask().await
    }

    async fn thaw(&self, name: &str) -> Result<()> {
        let container = self.inspect(name).await?;
        let cluster = container.config.and_then(|config| config.labels?.remove(labels::KIND_CLUSTER));
        let (Some(cluster), Some(id), Some(image)) = (cluster, container.id, container.image) else { return Ok(()) };
        let binds = vec!["/sys/fs/cgroup/freezer:/freezer".into()];
        let host_config = HostConfig { network_mode: Some("none".into()), ..self.privileged_host_config(binds) };
        let command = ["sh", "-c", include_str!("../scripts/thaw.sh"), "thaw", &id];
        self.helper(&cluster, &image, &command, host_config).await?.run().await.map(drop)
    }

    async fn ask_to_stop(&self, name: &str) -> Result<()> {
        let options = StopContainerOptions { t: Some(GRACE_SECONDS), ..Default::default() };
        found(self.docker.stop_container(name, Some(options)).await.doing(format_args!("stop `{name}`")))?;
        // Docker answers before its list of containers has the exit. An inspection waits for that.
        found(self.inspect(name).await).map(drop)
    }

    async fn ask_to_remove(&self, name: &str) -> Result<()> {
        if self.host.flavor == Flavor::Podman {
            // Podman's forced removal first waits for an orderly stop.
            let _ = self.docker.kill_container(name, None).await;
        }
        let (options, began) = (RemoveContainerOptions { force: true, v: true, ..Default::default() }, Instant::now());
        loop {
            match found(
                self.docker.remove_container(name, Some(options.clone())).await.doing(format!("remove `{name}`")),
            ) {
                // An earlier request is still at work.
                Err(error)
                    if error.to_string().contains("already in progress") && began.elapsed() < LONGEST_REMOVAL =>
                {
                    sleep(Duration::from_millis(100)).await
                }
                other => return other.map(drop),
            }
        }
    }
}
