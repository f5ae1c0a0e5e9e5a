//! Containers, and commands in them.

use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, ContainerSummary, ExecConfig, HostConfig,
    HostConfigCgroupnsModeEnum, HostConfigLogConfig,
};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, KillContainerOptions, ListContainersOptions, LogsOptions,
    RenameContainerOptions,
};
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use tokio::io::AsyncWriteExt;

use super::{Engine, filter};
use crate::effects::error::Doing;
use crate::effects::labels::{self, Purpose};
use crate::effects::{Error, Result, random_id};
use crate::model::host::Flavor;

#[derive(Debug, Default)]
pub struct Output {
    pub code: i64,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output, or an error that shows what the command printed.
    pub fn checked(self, node: &str, action: &str) -> Result<String> {
        let Self { code, stdout, stderr } = self;
        if code == 0 {
            Ok(stdout)
        } else {
            Err(Error::Command { node: node.to_owned(), action: action.to_owned(), code, output: stdout + &stderr })
        }
    }

    async fn collect(
        mut stream: impl Stream<Item = Result<LogOutput, bollard::errors::Error>> + Unpin,
    ) -> Result<Self, bollard::errors::Error> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        while let Some(chunk) = stream.try_next().await? {
            if matches!(chunk, LogOutput::StdErr { .. }) { &mut stderr } else { &mut stdout }
                .extend(chunk.into_bytes());
        }
        Ok(Self {
            code: 0,
            stdout: String::from_utf8_lossy_owned(stdout),
            stderr: String::from_utf8_lossy_owned(stderr),
        })
    }
}

pub fn container_name(container: &ContainerSummary) -> &str {
    container.names.iter().flatten().next().map_or("", |name| name.trim_start_matches('/'))
}

pub fn belongs_to(container: &ContainerSummary, cluster: &str) -> bool {
    container.labels.as_ref().and_then(|all| all.get(labels::CLUSTER)).is_some_and(|name| name == cluster)
}

/// A container that is removed when this is dropped.
pub struct Helper {
    engine: Engine,
    pub name: String,
}

impl Drop for Helper {
    fn drop(&mut self) {
        let (engine, name) = (self.engine.clone(), self.name.clone());
        self.engine.tidy(async move { drop(engine.remove_container(&name).await) });
    }
}

impl Engine {
    /// The containers with a label, given as `key` or `key=value`; or all of them.
    pub(crate) async fn containers(&self, label: Option<&str>) -> Result<Vec<ContainerSummary>> {
        let options = ListContainersOptions {
            all: true,
            filters: label.map(|label| filter("label", label)),
            ..Default::default()
        };
        self.docker.list_containers(Some(options)).await.doing("list containers")
    }

    /// rkind's containers that mount the volume.
    pub(crate) async fn users_of(&self, volume: &str) -> Result<Vec<String>> {
        let mounts_it = |container: &&ContainerSummary| {
            container.mounts.iter().flatten().any(|mount| mount.name.as_deref() == Some(volume))
        };
        Ok(self
            .containers(Some(labels::FORMAT))
            .await?
            .iter()
            .filter(mounts_it)
            .map(|container| container_name(container).to_owned())
            .collect())
    }

    /// Removes a volume, and first any helper of a killed run that still has it.
    pub(crate) async fn remove_with_users(&self, volume: &str) -> Result<()> {
        for helper in self.users_of(volume).await?.iter().filter(|user| user.ends_with(&Purpose::Helper.to_string())) {
            self.remove_container(helper).await?;
        }
        self.remove_volume(volume).await
    }

    pub(crate) async fn pause_container(&self, name: &str) -> Result<()> {
        self.docker.pause_container(name).await.doing(format!("pause `{name}`"))
    }

    pub(crate) async fn inspect(&self, container: &str) -> Result<ContainerInspectResponse> {
        self.docker.inspect_container(container, None).await.doing(format_args!("inspect `{container}`"))
    }

    pub(crate) async fn create_container(&self, name: &str, body: ContainerCreateBody) -> Result<()> {
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        self.docker
            .create_container(Some(options), body)
            .await
            .doing(format_args!("create the container `{name}`"))
            .map(drop)
    }

    pub(crate) async fn start_container(&self, name: &str) -> Result<()> {
        self.docker.start_container(name, None).await.doing(format_args!("start `{name}`")).map(drop)
    }

    pub(crate) async fn rename_container(&self, from: &str, to: &str) -> Result<()> {
        self.docker
            .rename_container(from, RenameContainerOptions { name: to.to_owned() })
            .await
            .doing(format_args!("name the container `{to}`"))
    }

    pub(crate) async fn signal_container(&self, name: &str, signal: &str) -> Result<()> {
        self.docker
            .kill_container(name, Some(KillContainerOptions { signal: signal.to_owned() }))
            .await
            .doing(format_args!("signal `{name}`"))
    }

    pub(crate) async fn unpause_container(&self, name: &str) -> Result<()> {
        self.docker.unpause_container(name).await.doing(format!("unpause `{name}`"))
    }

    /// The container's output since a time, until the container exits.
    pub(crate) fn follow_log(&self, name: &str, since: i64) -> impl Stream<Item = Result<LogOutput>> + use<> {
        let options = LogsOptions { follow: true, stdout: true, stderr: true, since: since as _, ..Default::default() };
        let action = format!("read the log of `{name}`");
        self.docker.logs(name, Some(options)).map(move |chunk| chunk.doing(&action))
    }

    /// The last `lines` of its output, or `all`.
    pub(crate) async fn log(&self, name: &str, lines: &str) -> Result<String> {
        let options = LogsOptions { stdout: true, stderr: true, tail: lines.into(), ..Default::default() };
        let output = Output::collect(self.docker.logs(name, Some(options)))
            .await
            .doing(format_args!("read the log of `{name}`"))?;
        Ok(output.stdout + &output.stderr)
    }

    pub(crate) async fn exec(&self, container: &str, command: &[&str], stdin: &[u8]) -> Result<Output> {
        let input = (!stdin.is_empty()).then(|| futures::stream::iter([Bytes::copy_from_slice(stdin)]));
        self.exec_streaming(container, command, input).await
    }

    pub(crate) async fn exec_streaming(
        &self,
        container: &str,
        command: &[&str],
        stdin: Option<impl Stream<Item = Bytes>>,
    ) -> Result<Output> {
        let action = format!("run a command in `{container}`");
        let config = ExecConfig {
            cmd: Some(command.iter().map(|word| (*word).to_owned()).collect()),
            attach_stdin: Some(stdin.is_some()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            privileged: Some(true),
            ..Default::default()
        };
        let id = self.docker.create_exec(container, config).await.doing(&action)?.id;
        let StartExecResults::Attached { output, mut input } =
            self.docker.start_exec(&id, None).await.doing(&action)?
        else {
            return Err(Error::failed(format!("cannot {action}: the engine detached"), ""));
        };
        // A command that fails early closes its input, and its output says why.
        let feed = async {
            if let Some(chunks) = stdin {
                let mut chunks = std::pin::pin!(chunks);
                while let Some(chunk) = chunks.next().await {
                    input.write_all(&chunk).await.ok()?;
                }
                input.shutdown().await.ok()?;
            }
            Some(())
        };
        let output = tokio::select! {
            output = Output::collect(output) => output.doing(&action)?,
            never = feed.then(|_| std::future::pending()) => never,
        };
        loop {
            let state = self.docker.inspect_exec(&id).await.doing(&action)?;
            if state.running != Some(true) {
                return Ok(Output { code: state.exit_code.unwrap_or(-1), ..output });
            }
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    }

    /// What every container of rkind's needs, whatever the engine's defaults are.
    pub(crate) fn base_host_config(&self) -> HostConfig {
        // rkind reads the log, and the default driver may not keep one.
        let driver = if self.host.flavor == Flavor::Podman { "k8s-file" } else { "json-file" };
        HostConfig {
            log_config: Some(HostConfigLogConfig { typ: Some(driver.into()), config: None }),
            cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),
            // systemd must be process 1.
            init: Some(false),
            // Privileged containers cannot be remapped.
            userns_mode: self.host.remaps_users.then(|| "host".into()),
            ..Default::default()
        }
    }

    /// What lets a container run containers.
    pub(crate) fn privileged_host_config(&self, mut binds: Vec<String>) -> HostConfig {
        binds.push("/lib/modules:/lib/modules:ro".into());
        HostConfig {
            privileged: Some(true),
            security_opt: (self.host.flavor == Flavor::Docker)
                .then(|| vec!["seccomp=unconfined".into(), "apparmor=unconfined".into()]),
            // Podman's default of 2048 starves a node at about a hundred pods.
            pids_limit: Some(-1),
            tmpfs: Some([("/tmp".into(), String::new()), ("/run".into(), String::new())].into()),
            binds: Some(binds),
            ..self.base_host_config()
        }
    }

    /// Podman mounts volumes `nosuid,nodev`, under which pods cannot run, and Docker refuses the words that undo that.
    pub(crate) fn volume_bind(&self, volume: &str, path: &str, options: &[&str]) -> String {
        let permissive: &[&str] = if self.host.flavor == Flavor::Podman { &["suid", "exec", "dev"] } else { &[] };
        format!("{volume}:{path}:{}", [options, permissive].concat().join(",")).trim_end_matches(':').to_owned()
    }

    /// Creates a container that runs `script` in place of the image's entrypoint, and is removed with the cluster at the latest.
    pub(crate) async fn helper(
        &self,
        cluster: &str,
        image: &str,
        command: &[&str],
        host_config: HostConfig,
    ) -> Result<Helper> {
        let helper = Helper { engine: self.clone(), name: Purpose::Helper.name(&[cluster, &random_id()]) };
        let body = ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(command.iter().map(|word| (*word).to_owned()).collect()),
            cmd: Some(Vec::new()),
            labels: Some(Purpose::Helper.labels(&[(labels::CLUSTER, cluster)])),
            host_config: Some(host_config),
            ..Default::default()
        };
        self.create_container(&helper.name, body).await?;
        Ok(helper)
    }
}

impl Helper {
    pub async fn run(&self) -> Result<Output> {
        let (docker, action) = (&self.engine.docker, "run a helper container");
        // Not from its log, which a full disk would leave empty.
        let options = AttachContainerOptions { stream: true, stdout: true, stderr: true, ..Default::default() };
        let attached = docker.attach_container(&self.name, Some(options)).await.doing(action)?;
        self.engine.start_container(&self.name).await?;
        let output = Output::collect(attached.output).await.doing(action)?;
        let code = match docker.wait_container(&self.name, None).next().await {
            Some(Err(bollard::errors::Error::DockerContainerWaitError { code, .. })) => code,
            other => other.transpose().doing(action)?.map_or(-1, |exit| exit.status_code),
        };
        Ok(Output { code, ..output })
    }
}
