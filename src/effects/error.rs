use std::time::Duration;

use crate::model::diagnosis::Finding;
use crate::model::plan::Blocked;
use crate::model::problem::Problem;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", lines(.0))]
    Invalid(Vec<Problem>),
    #[error("{}", lines(.0))]
    Blocked(Vec<Blocked>),
    #[error("this host cannot run the cluster\n{}", lines(.0))]
    Host(Vec<Finding>),
    #[error("cannot {action}: {}", engine_message(.source))]
    Engine { action: String, source: Box<bollard::errors::Error> },
    #[error("cannot {action}: {}", api_message(.source))]
    Api { action: String, source: Box<kube::Error> },
    #[error("cannot {action}: {source}")]
    Io { action: String, source: std::io::Error },
    #[error("cannot {action} on `{node}` (exit code {code})\n{}", indented(.output))]
    Command { node: String, action: String, code: i64, output: String },
    #[error("the node `{node}` exited with code {code}\n{}", indented(.log))]
    Died { node: String, code: i64, log: String },
    #[error("{component} on `{node}` keeps failing\n{}", indented(.log))]
    Crashing { node: String, component: String, log: String },
    #[error("the change to {subject} was rolled back: {cause}")]
    RolledBack { subject: String, cause: Box<Error> },
    #[error("timed out after {}; still pending:\n{}", humantime::format_duration(*.after), indented(&.pending.join("\n")))]
    Timeout { after: Duration, pending: Vec<String> },
    /// What a wait is still waiting for.
    #[error("{0}")]
    NotYet(String),
    #[error("{message}")]
    Failed { message: String, fix: String },
}

impl Error {
    pub fn failed(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Failed { message: message.into(), fix: fix.into() }
    }

    pub fn fix(&self) -> Option<String> {
        let fix = match self {
            Self::Failed { fix, .. } => fix,
            Self::Blocked(reasons) => reasons.first()?.fix(),
            Self::RolledBack { .. } => {
                "correct the manifest and apply it again; nodes that changed before this one keep the change, and an upgrade of theirs is undone only by restoring a snapshot"
            }
            Self::Timeout { .. } => "apply again to carry on, with a longer `--timeout` if the host is slow",
            Self::Invalid(_) | Self::Host(_) | Self::NotYet(_) => return None,
            Self::Died { log, .. } => {
                known_cause(log).unwrap_or("check that the image is a kind node image, and run `rkind doctor`")
            }
            Self::Crashing { log, .. } => {
                known_cause(log).unwrap_or("check the patches and feature gates that reach this component")
            }
            Self::Engine { source, .. } if is_unreachable(source) => "start the engine, and run the command again",
            Self::Engine { .. } | Self::Api { .. } | Self::Io { .. } | Self::Command { .. } => {
                known_cause(&self.to_string())?
            }
        };
        Some(fix.to_owned()).filter(|fix| !fix.is_empty())
    }

    /// What went wrong, without what was being done.
    pub(super) fn cause(&self) -> String {
        match self {
            Self::Engine { source, .. } if is_unreachable(source) => root_cause(source),
            Self::Engine { source, .. } => engine_message(source),
            other => other.to_string(),
        }
    }

    /// Whether the same attempt may succeed once the cluster has caught up.
    pub(super) fn may_pass(&self) -> bool {
        match self {
            Self::Api { source, .. } => {
                !matches!(&**source, kube::Error::Api(status) if [400, 422].contains(&status.code))
            }
            other => matches!(other, Self::NotYet(_)),
        }
    }

    /// The engine gave no answer, so nothing is known of what was asked of it.
    pub(super) fn is_engine_silence(&self) -> bool {
        matches!(self, Self::Engine { .. }) && self.engine_status().is_none()
    }

    /// The status of the engine's answer, if it gave one.
    pub(super) fn engine_status(&self) -> Option<u16> {
        let Self::Engine { source, .. } = self else { return None };
        match **source {
            bollard::errors::Error::DockerResponseServerError { status_code, .. } => Some(status_code),
            _ => None,
        }
    }
}

fn known_cause(text: &str) -> Option<&'static str> {
    const CAUSES: [(&str, &str); 9] = [
        (
            "`mirrors` cannot be set when",
            "move the patch of `registry.mirrors` to `registries`, which suits every containerd",
        ),
        ("no space left on device", "free some space on the engine's disk, then apply again"),
        ("too many open files", "raise `fs.inotify.max_user_instances`; `rkind doctor` says to what"),
        ("needs to be delegated", "delegate the controller; `rkind doctor` says where it is lost"),
        ("exec format error", "use an image for this machine's architecture"),
        ("address already in use", "stop what holds the host port, or choose another"),
        ("port is already allocated", "stop what holds the host port, or choose another"),
        ("is not a shared mount", "run `mount --make-rshared` on the host path's mount, or remove `propagation`"),
        ("unrecognized feature gate", "remove the gate: this Kubernetes version does not have it"),
    ];
    let text = text.to_lowercase();
    CAUSES.iter().find(|(sign, _)| text.contains(sign)).map(|(_, fix)| *fix)
}

fn lines<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join("\n")
}

/// The last lines of some output, set off from the message.
fn indented(text: &str) -> String {
    let all: Vec<&str> = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    all[all.len().saturating_sub(12)..].iter().map(|line| format!("  | {line}")).collect::<Vec<_>>().join("\n")
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

fn engine_message(error: &bollard::errors::Error) -> String {
    use bollard::errors::Error::{DockerResponseServerError, DockerStreamError, RequestTimeoutError};
    match error {
        DockerResponseServerError { message, .. } | DockerStreamError { error: message } => message.trim().to_owned(),
        RequestTimeoutError => "the engine did not answer in time".into(),
        other if is_unreachable(other) => format!("the engine is out of reach: {}", root_cause(other)),
        other => root_cause(other),
    }
}

fn is_unreachable(error: &bollard::errors::Error) -> bool {
    use bollard::errors::Error::{HyperLegacyError, HyperResponseError};
    matches!(error, HyperLegacyError { .. } | HyperResponseError { .. })
}

fn api_message(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => root_cause(other),
    }
}

/// Says what was being done when a library call failed.
pub(crate) trait Doing<T> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T>;
}

impl<T> Doing<T> for Result<T, bollard::errors::Error> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T> {
        self.map_err(|source| Error::Engine { action: action.to_string(), source: source.into() })
    }
}

impl<T> Doing<T> for Result<T, kube::Error> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T> {
        self.map_err(|source| Error::Api { action: action.to_string(), source: source.into() })
    }
}

impl<T> Doing<T> for Result<T, std::io::Error> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T> {
        self.map_err(|source| Error::Io { action: action.to_string(), source })
    }
}
