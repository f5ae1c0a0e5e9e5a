//! A cluster's status, and what "Ready" means.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::api::{ClusterStatus, NodeStatus};
use super::desired::{Desired, UserPart};
use super::inventory::{Inventory, State};
use super::plan::Plan;

/// What keeps the cluster from being usable. Nothing means Ready.
pub fn pending(desired: &Desired, inventory: &Inventory) -> Vec<String> {
    let Some(workload) = &inventory.workload else { return vec!["the API does not answer".into()] };
    let awaited = desired.awaited_from_user();
    let mut pending = Vec::new();
    for node in &desired.nodes {
        match inventory.ready_condition(&node.name) {
            _ if !inventory.nodes.get(&node.name).is_some_and(|node| node.is(State::Running)) => {
                pending.push(format!("`{}` is not running", node.name))
            }
            None => pending.push(format!("the kubelet of `{}` has not reported", node.name)),
            Some(ready) if ready.status != "True" && (awaited != Some(UserPart::Cni) || ready.status == "Unknown") => {
                pending.push(format!("`{}` is not Ready: {}", node.name, ready.message.as_deref().unwrap_or_default()));
            }
            Some(_) => {}
        }
    }
    pending.extend(workload.deployed.unready.iter().cloned());
    if !workload.accepts_pods {
        pending.push("pods cannot be created: the default service account is missing".into());
    }
    if awaited.is_none() && workload.dns_address.is_some() && !workload.dns_answers {
        pending.push("cluster DNS does not answer".into());
    }
    pending
}

/// What Ready leaves out for this cluster.
pub fn caveat(desired: &Desired) -> Option<&'static str> {
    Some(match desired.awaited_from_user()? {
        UserPart::Cni => "nodes become Ready and DNS answers once you install a CNI",
        UserPart::ServiceProxy => "Services and DNS work once you install a replacement for kube-proxy",
        UserPart::CloudProvider => "pods are scheduled and DNS answers once you run a cloud provider",
    })
}

pub fn status(
    desired: &Desired,
    inventory: &Inventory,
    plan: &Plan,
    endpoint: Option<String>,
    now: &Time,
) -> ClusterStatus {
    let is_down = !inventory.containers().any(|container| container.state == State::Running);
    let pending = pending(desired, inventory);
    let conditions = if let Some(blocked) = plan.blocked.first() {
        conditions(Phase::Stalled, blocked.reason(), &format!("{blocked}; {}", blocked.fix()), now)
    } else if is_down && inventory.containers().next().is_some() {
        conditions(Phase::Stopped, "Stopped", "the nodes are stopped", now)
    } else if let Some(step) = plan.steps().next() {
        conditions(Phase::Reconciling, "Progressing", &format!("next: {step}"), now)
    } else if !pending.is_empty() {
        conditions(Phase::Reconciling, "Starting", &pending.join("; "), now)
    } else {
        conditions(Phase::Ready, "Converged", caveat(desired).unwrap_or("all nodes are Ready and DNS answers"), now)
    };
    let nodes = inventory.nodes.iter().map(|(name, node)| NodeStatus {
        name: name.clone(),
        role: node.birth.role,
        ready: inventory.is_ready(name),
        state: node.container.as_ref().map_or("missing".into(), |container| container.state.to_string()),
        version: node.birth.image.version.to_string(),
        address: node.birth.addresses.of_family(desired.foundation.leads_with_ipv6()).to_string(),
    });
    ClusterStatus {
        observed_generation: None,
        cluster_name: None,
        engine: None,
        endpoint,
        derived: Some(desired.derived.clone()),
        nodes: nodes.collect(),
        conditions,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Ready,
    Stopped,
    Reconciling,
    Stalled,
}

/// `Reconciling` and `Stalled` are present only while true, as kstatus expects.
pub fn conditions(phase: Phase, reason: &str, message: &str, now: &Time) -> Vec<Condition> {
    let condition = |kind: &str, holds: bool| Condition {
        type_: kind.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        last_transition_time: now.clone(),
        observed_generation: None,
    };
    let detail = match phase {
        Phase::Reconciling => Some(condition("Reconciling", true)),
        Phase::Stalled => Some(condition("Stalled", true)),
        Phase::Ready | Phase::Stopped => None,
    };
    [condition("Ready", phase == Phase::Ready)].into_iter().chain(detail).collect()
}
