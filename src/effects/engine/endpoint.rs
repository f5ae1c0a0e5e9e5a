//! Finds the engine's endpoint as the `docker` and `podman` commands do.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;

use super::ClientKeys;
use crate::effects::error::Doing;
use crate::effects::{Error, Result, random_id};

/// How long the engine may take to begin an answer. Creating a container can copy a gigabyte.
const TIMEOUT_SECONDS: u64 = 120;

pub struct Endpoint {
    url: String,
    /// What chose it, for messages.
    source: String,
    tls: Option<ClientKeys>,
    ssh_key: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

fn read_json(path: &Path) -> Value {
    std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

fn is_installed(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
}

fn plain(url: String, source: &str) -> Endpoint {
    Endpoint { url, source: source.to_owned(), tls: None, ssh_key: None }
}

fn with_keys_in(folder: Option<PathBuf>, endpoint: Endpoint) -> Result<Endpoint> {
    let folder = folder.filter(|_| !endpoint.url.starts_with("unix:") && !endpoint.url.starts_with("ssh:"));
    Ok(Endpoint { tls: folder.as_deref().map(ClientKeys::read).transpose()?, ..endpoint })
}

/// What the user has chosen is never passed over for a default.
pub fn find() -> Result<Endpoint> {
    let choice = variable("RKIND_ENGINE").or_else(|| variable("KIND_EXPERIMENTAL_PROVIDER"));
    let (docker, podman) = match choice.as_deref() {
        None => (true, true),
        Some("docker") => (true, false),
        Some("podman") => (false, true),
        Some(other) => {
            return Err(Error::failed(
                format!("rkind cannot use the engine `{other}`"),
                "set `RKIND_ENGINE` to `docker` or `podman`",
            ));
        }
    };
    let runtime = variable("XDG_RUNTIME_DIR").map(PathBuf::from);
    // Root's engines are the system's.
    let user_socket =
        |name| runtime.as_ref().filter(|folder| !folder.ends_with("user/0")).map(|folder| folder.join(name));
    let docker_sockets =
        [Some("/var/run/docker.sock".into()), user_socket("docker.sock"), Some(home().join(".docker/run/docker.sock"))];
    let podman_socket = user_socket("podman/podman.sock");
    let turn_on = if podman_socket.is_some() {
        "systemctl --user enable --now podman.socket"
    } else {
        "sudo systemctl enable --now podman.socket"
    };
    let podman_socket = podman_socket.unwrap_or("/run/podman/podman.sock".into());
    let existing =
        |socket: &PathBuf| socket.exists().then(|| plain(format!("unix://{}", socket.display()), "the default socket"));

    let mut endpoint = if docker { chosen_for_docker()? } else { None };
    if endpoint.is_none() && podman {
        endpoint = chosen_for_podman()?;
    }
    let endpoint = endpoint
        .or_else(|| docker_sockets.iter().flatten().filter(|_| docker).find_map(existing))
        .or_else(|| podman.then(|| existing(&podman_socket).or_else(|| podman_connection(None)))?);
    endpoint.ok_or_else(|| match podman && is_installed("podman") {
        true => Error::failed(
            format!("Podman is installed, but its socket `{}` is off", podman_socket.display()),
            format!("run `{turn_on}`"),
        ),
        false => Error::failed(
            "no container engine was found",
            "start Docker or Podman, or point `DOCKER_HOST` or `CONTAINER_HOST` at one",
        ),
    })
}

fn chosen_for_docker() -> Result<Option<Endpoint>> {
    let config = variable("DOCKER_CONFIG").map_or(home().join(".docker"), PathBuf::from);
    if let Some(url) = variable("DOCKER_HOST") {
        let tls = variable("DOCKER_TLS_VERIFY")
            .or_else(|| variable("DOCKER_TLS"))
            .map(|_| variable("DOCKER_CERT_PATH").map_or(config, PathBuf::from));
        return with_keys_in(tls, plain(url, "`DOCKER_HOST`")).map(Some);
    }
    let current = || read_json(&config.join("config.json"))["currentContext"].as_str().map(str::to_owned);
    let Some(name) = variable("DOCKER_CONTEXT").or_else(current).filter(|name| name != "default" && !name.is_empty())
    else {
        return Ok(None);
    };
    let id = hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, name.as_bytes()));
    let context = read_json(&config.join("contexts/meta").join(&id).join("meta.json"));
    let url = context["Endpoints"]["docker"]["Host"].as_str();
    let url = url.ok_or_else(|| {
        Error::failed(format!("the Docker context `{name}` does not exist"), "choose one from `docker context ls`")
    })?;
    let tls = Some(config.join("contexts/tls").join(id).join("docker")).filter(|folder| folder.exists());
    with_keys_in(tls, plain(url.to_owned(), &format!("the Docker context `{name}`"))).map(Some)
}

fn chosen_for_podman() -> Result<Option<Endpoint>> {
    if let Some(url) = variable("CONTAINER_HOST") {
        return Ok(Some(Endpoint { ssh_key: variable("CONTAINER_SSHKEY"), ..plain(url, "`CONTAINER_HOST`") }));
    }
    let missing = |name: &str| {
        Error::failed(
            format!("the Podman connection `{name}` does not exist"),
            "choose one from `podman system connection list`",
        )
    };
    variable("CONTAINER_CONNECTION")
        .map(|name| podman_connection(Some(&name)).ok_or_else(|| missing(&name)))
        .transpose()
}

/// `podman machine` registers itself as the default connection.
fn podman_connection(name: Option<&str>) -> Option<Endpoint> {
    let config = variable("XDG_CONFIG_HOME").map_or(home().join(".config"), PathBuf::from);
    let connections = &read_json(&config.join("containers/podman-connections.json"))["Connection"];
    let name = name.or(connections["Default"].as_str())?;
    let connection = &connections["Connections"][name];
    let ssh_key = connection["Identity"].as_str().map(str::to_owned);
    Some(Endpoint {
        ssh_key,
        ..plain(connection["URI"].as_str()?.to_owned(), &format!("the Podman connection `{name}`"))
    })
}

impl Endpoint {
    pub fn of_resource(url: &str, keys: &ClientKeys) -> Self {
        Self { tls: Some(keys.clone()), ..plain(url.to_owned(), "`spec.engine`") }
    }

    pub fn describe(&self) -> String {
        format!("`{}`, from {}", self.url, self.source)
    }

    pub fn fix(&self, cause: &str) -> &'static str {
        if cause.contains("Permission denied") {
            "add your user to the socket's group, or use a rootless engine"
        } else if ["ertificate", "PEM"].iter().any(|word| cause.contains(word)) {
            "check the CA, the certificate and the key"
        } else {
            "start the engine, or point rkind at another"
        }
    }

    pub fn remote_host(&self) -> Option<String> {
        let uri: http::Uri = self.url.parse().ok()?;
        let host = uri.host()?.trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
        (!is_local && uri.scheme_str() != Some("unix")).then(|| host.to_owned())
    }

    pub async fn open(&self) -> Result<(Docker, Option<Tunnel>)> {
        let (url, version) = (self.url.as_str(), API_DEFAULT_VERSION);
        let mut tunnel = None;
        let docker = match (url.split_once("://").unwrap_or(("tcp", url)), &self.tls) {
            (("unix", path), _) => Docker::connect_with_unix(path, TIMEOUT_SECONDS, version),
            (("ssh", place), _) => match place.find('/').filter(|slash| slash + 1 < place.len()) {
                Some(slash) => {
                    let opened =
                        tunnel.insert(Tunnel::open(&place[..slash], &place[slash..], self.ssh_key.as_deref()).await?);
                    Docker::connect_with_unix(&opened.socket.to_string_lossy(), TIMEOUT_SECONDS, version)
                }
                None => Docker::connect_with_ssh(url, TIMEOUT_SECONDS, version, self.ssh_key.clone()),
            },
            ((_, authority), Some(keys)) => Ok(keys.connect(authority, TIMEOUT_SECONDS)?),
            (_, None) => Docker::connect_with_http(url, TIMEOUT_SECONDS, version),
        };
        Ok((docker.doing("connect")?, tunnel))
    }
}

/// Forwards a socket over ssh, which is how Podman's `ssh://host/socket` addresses work.
pub struct Tunnel {
    socket: PathBuf,
    ssh: tokio::process::Child,
}

impl Tunnel {
    async fn open(authority: &str, remote_socket: &str, key: Option<&str>) -> Result<Self> {
        let socket = std::env::temp_dir().join(format!("rkind-{}.sock", random_id()));
        let mut command = tokio::process::Command::new("ssh");
        command
            .args(["-o", "BatchMode=yes", "-o", "ExitOnForwardFailure=yes", "-L"])
            .arg(format!("{}:{remote_socket}", socket.display()));
        command.args(key.iter().flat_map(|key| ["-i", key]));
        // `cat` ends when rkind does, however that comes about, and the tunnel with it.
        command
            .arg(format!("ssh://{authority}"))
            .arg("cat")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .kill_on_drop(true);
        let mut tunnel = Self { ssh: command.spawn().doing("run `ssh`")?, socket };
        while !tunnel.socket.exists() {
            if let Some(status) = tunnel.ssh.try_wait().doing("run `ssh`")? {
                return Err(Error::failed(format!("`ssh` ended with {status}"), ""));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(tunnel)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.socket);
    }
}
