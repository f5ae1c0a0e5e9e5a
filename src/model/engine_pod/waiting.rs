//! Why an engine's pod does not serve yet.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

/// No failure: the management cluster has yet to run the pod.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Waiting {
    pub reason: &'static str,
    pub message: String,
}

impl Waiting {
    fn of(pod: &str, detail: &str) -> Self {
        Self { reason: "EngineStarting", message: format!("the engine's pod `{pod}` {detail}") }
    }

    pub fn starting(pod: &str) -> Self {
        Self::of(pod, "is starting")
    }

    pub fn replacing(pod: &str) -> Self {
        Self::of(pod, "is being replaced")
    }
}

pub fn obstacle(pod: &Pod) -> Option<Waiting> {
    let (name, status) = (pod.name_any(), pod.status.clone().unwrap_or_default());
    let condition = |kind| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    if pod.metadata.deletion_timestamp.is_some() {
        return Some(Waiting::replacing(&name));
    }
    if let Some(refusal) = condition("PodScheduled").filter(|scheduled| scheduled.status == "False") {
        let why = refusal.message.as_deref().unwrap_or_default();
        return Some(Waiting { reason: "Unschedulable", ..Waiting::of(&name, &format!("cannot be scheduled: {why}")) });
    }
    if condition("Ready").is_some_and(|ready| ready.status == "True") {
        return None;
    }
    let container = status.container_statuses.iter().flatten().next();
    let exit = container.and_then(|container| container.last_state.as_ref()?.terminated.as_ref()?.message.as_ref());
    let waiting = container.and_then(|container| container.state.as_ref()?.waiting.as_ref()?.message.as_ref());
    Some(match exit.and_then(|log| log.lines().last()).or(waiting.map(String::as_str)) {
        Some(why) => Waiting::of(&name, &format!("does not start: {why}")),
        None => Waiting::starting(&name),
    })
}
