//! A Node object's labels and taints: rkind's own, beside those that others set.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{NodeEntry, Role, Taint, TaintEffect};
use super::kubeadm::argument;
use super::version::Version;

/// Holds what rkind last set, which is all that it may remove.
const MANAGED: &str = "rkind.dev/managed";
/// Marks a cordon as rkind's, to be lifted if the node is wanted after all.
pub const DRAINING: &str = "rkind.dev/draining";
const CRI_SOCKET: &str = "kubeadm.alpha.kubernetes.io/cri-socket";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

impl Registration {
    /// What kubeadm would set, and what the entry and its patches add. `own` is the node's Init or Join document.
    pub fn new(entry: &NodeEntry, own: &Value, version: &Version, has_workers: bool) -> Self {
        let patched = &own["nodeRegistration"];
        let flag = argument(&patched["kubeletExtraArgs"], "node-labels").unwrap_or_default();
        let pairs = flag.split(',').filter_map(|pair| pair.split_once('='));
        let mut labels: BTreeMap<String, String> =
            pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect();
        let mut taints: Option<Vec<Taint>> = serde_json::from_value(patched["taints"].clone()).unwrap_or_default();

        if entry.role == Role::ControlPlane {
            let role = |name: &str| format!("node-role.kubernetes.io/{name}");
            let (label_roles, taint_roles): (&[&str], &[&str]) = match version.minor() {
                ..24 => (&["master", "control-plane"], &["master"]),
                24 => (&["control-plane"], &["master", "control-plane"]),
                25.. => (&["control-plane"], &["control-plane"]),
            };
            labels.extend(label_roles.iter().map(|name| (role(name), String::new())));
            if has_workers {
                labels.insert("node.kubernetes.io/exclude-from-external-load-balancers".into(), String::new());
                let taint =
                    |name: &&str| Taint { key: role(name), value: String::new(), effect: TaintEffect::NoSchedule };
                taints.get_or_insert_with(|| taint_roles.iter().map(taint).collect());
            }
        }
        labels.extend(entry.labels.clone());
        let mut taints = taints.unwrap_or_default();
        taints.retain(|taint| !entry.taints.iter().any(|own| (&own.key, own.effect) == (&taint.key, taint.effect)));
        taints.extend(entry.taints.iter().cloned());
        Self { labels, taints }
    }

    /// What rkind last set on the node; nothing if the node is not rkind's.
    pub fn recorded_on(node: &core::Node) -> Option<Self> {
        serde_json::from_str(node.metadata.annotations.as_ref()?.get(MANAGED)?).ok()
    }

    /// The merge patch that brings `node` in line, if it is not. It fails if the node has changed since.
    pub fn patch(&self, node: &core::Node) -> Option<Value> {
        let recorded = Self::recorded_on(node);
        let old = recorded.clone().unwrap_or_default();
        let labels = node.metadata.labels.clone().unwrap_or_default();
        let taints = node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
        let is =
            |ours: &Taint, theirs: &core::Taint| ours.key == theirs.key && ours.effect.to_string() == theirs.effect;
        let has_taint = |ours: &Taint| {
            taints.iter().any(|theirs| is(ours, theirs) && theirs.value.as_deref().unwrap_or_default() == ours.value)
        };
        let draining = node.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(DRAINING));
        let has_labels = self.labels.iter().all(|(key, value)| labels.get(key) == Some(value));
        if recorded.as_ref() == Some(self) && has_labels && self.taints.iter().all(has_taint) && !draining {
            return None;
        }

        let removed = old.labels.keys().map(|key| (key, Value::Null));
        let labels: Value = removed.chain(self.labels.iter().map(|(key, value)| (key, json!(value)))).collect();
        let others = taints.iter().filter(|theirs| !old.taints.iter().chain(&self.taints).any(|ours| is(ours, theirs)));
        let taints: Value =
            others.map(|taint| json!(taint)).chain(self.taints.iter().map(|taint| json!(taint))).collect();
        let annotations = json!({MANAGED: json!(self).to_string(), DRAINING: null, CRI_SOCKET: "unix:///run/containerd/containerd.sock"});
        let mut patch = json!({
            "metadata": {"resourceVersion": node.metadata.resource_version, "labels": labels, "annotations": annotations},
            "spec": {"taints": taints},
        });
        if draining {
            patch["spec"]["unschedulable"] = Value::Null;
        }
        Some(patch)
    }
}
