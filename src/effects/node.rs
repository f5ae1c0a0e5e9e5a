//! A running node: commands in it, its boot, and its failures.

use std::time::Duration;

use bollard::models::{ContainerState, ContainerStateStatusEnum as Status};
use futures::TryStreamExt;

use super::engine::{Engine, Output};
use super::{Error, Result, now};

/// rkind's own files in a node, within its identity volume.
pub const MARKS: &str = "/etc/kubernetes/rkind";
pub const APPLIED: &str = "applied.json";
/// Becomes [`APPLIED`] once the change has proved itself.
pub const PENDING: &str = "pending.json";
pub const PKI: &str = "/etc/kubernetes/pki";
pub const KUBELET_PKI: &str = "/var/lib/kubelet/pki";
pub const RECORD_MOUNT: &str = "/kind/record";
pub const RECORD: &str = "/kind/record/record.json";
pub const KUBEADM_CONFIG: &str = "/kind/kubeadm.conf";
pub const HOLD_KUBELET: &str = "/kind/hold-kubelet";
/// A unit of rkind's writes this to the console once systemd runs.
pub const BOOTED: &str = "rkind: booted";

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub engine: &'a Engine,
    pub name: &'a str,
}

/// When the container last started, in seconds since the epoch.
pub fn start_time(state: &ContainerState) -> i64 {
    state
        .started_at
        .as_deref()
        .and_then(|time| time.parse::<k8s_openapi::jiff::Timestamp>().ok())
        .map_or(0, |time| time.as_second())
}

impl Node<'_> {
    pub async fn run(&self, action: &str, command: &[&str]) -> Result<String> {
        self.engine.exec(self.name, command, &[]).await?.checked(self.name, action)
    }

    /// Users' text reaches a script as arguments or input, never as part of it.
    pub async fn script(&self, script: &str, arguments: &[&str], stdin: &[u8]) -> Result<Output> {
        self.engine.exec(self.name, &[&["bash", "-c", script, "rkind"], arguments].concat(), stdin).await
    }

    pub async fn state(&self) -> Result<ContainerState> {
        Ok(self.engine.inspect(self.name).await?.state.unwrap_or_default())
    }

    pub async fn start(&self) -> Result<()> {
        match self.state().await?.status {
            Some(Status::PAUSED) => self.engine.unpause_container(self.name).await,
            Some(Status::RUNNING) => Ok(()),
            _ => self.engine.start_container(self.name).await,
        }
    }

    pub async fn stop(&self) -> Result<()> {
        if self.state().await?.status == Some(Status::PAUSED) {
            self.engine.unpause_container(self.name).await?;
        }
        self.engine.stop_container(self.name).await
    }

    /// On cgroup v2, a command that is run before this returns can break the node.
    pub async fn await_boot(&self) -> Result<()> {
        if self.survives_boot().await? { Ok(()) } else { Err(self.death().await?) }
    }

    /// Like [`Self::await_boot`], but it only looks.
    pub async fn survives_boot(&self) -> Result<bool> {
        let started = start_time(&self.state().await?);
        // The line may have left the log since.
        if now().as_second() - started > 600 {
            return Ok(true);
        }
        let (mut log, mut tail) = (std::pin::pin!(self.engine.follow_log(self.name, started)), String::new());
        let booted = async {
            while let Some(chunk) = log.try_next().await? {
                tail = tail.split_off(tail.rfind('\n').unwrap_or(0)) + &chunk.to_string();
                if tail.contains(BOOTED) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        // Podman does not always end the log of a container that has exited.
        let exited = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if !self.runs_since(started).await? {
                    return Ok(false);
                }
            }
        };
        tokio::select! {
            outcome = booted => outcome,
            outcome = exited => outcome,
        }
    }

    async fn runs_since(&self, started: i64) -> Result<bool> {
        let state = self.state().await?;
        Ok(matches!(state.status, Some(Status::RUNNING | Status::PAUSED)) && start_time(&state) == started)
    }

    /// Stops the container, which its restart policy would otherwise start for ever.
    async fn death(&self) -> Result<Error> {
        let mut code = self.state().await?.exit_code.unwrap_or(0);
        for _ in 0..20 {
            let state = self.state().await?;
            if state.status != Some(Status::RUNNING) {
                code = state.exit_code.unwrap_or(code);
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let log = self.engine.log(self.name, "30").await?;
        self.engine.stop_container(self.name).await?;
        Ok(Error::Died { node: self.name.to_owned(), code, log })
    }

    /// Returns only if the container exits or a component keeps failing. It first looks when `calm` has passed.
    pub async fn failure(&self, calm: Duration) -> Error {
        let watch = async {
            tokio::time::sleep(calm).await;
            self.await_boot().await?;
            let started = start_time(&self.state().await?);
            loop {
                let began = tokio::time::Instant::now();
                if !self.runs_since(started).await? {
                    return self.death().await;
                }
                let report = self
                    .script(include_str!("scripts/crashes.sh"), &[], &[])
                    .await
                    .map(|output| output.stdout)
                    .unwrap_or_default();
                if let Some((component, log)) = report.split_once('\n') {
                    return Ok(Error::Crashing {
                        node: self.name.to_owned(),
                        component: component.to_owned(),
                        log: log.to_owned(),
                    });
                }
                // On a slow host, looking must not take the CPU from what is looked at.
                tokio::time::sleep(Duration::from_secs(3).max(began.elapsed() * 15)).await;
            }
        };
        watch.await.unwrap_or_else(|error| error)
    }

    /// Asks cluster DNS for a name up to `tries` times, a tenth of a second or two apart.
    pub async fn resolves(
        &self,
        dns: std::net::IpAddr,
        foundation: &crate::model::setup::Foundation,
        tries: u32,
    ) -> Result<bool> {
        let api = foundation
            .api_service_address()
            .map(|address| address.to_string())
            .filter(|_| tries > 1)
            .unwrap_or_default();
        let arguments = [&dns.to_string(), foundation.dns_domain.as_str(), &tries.to_string(), &api];
        Ok(self.script(include_str!("scripts/resolve.sh"), &arguments, &[]).await?.code == 0)
    }
}
