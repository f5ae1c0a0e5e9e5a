//! The objects that rkind keeps applied in a cluster: their identity, their order and their health.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::names;

pub const MANAGER: &str = "rkind";

/// An object, whatever API version it is written in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    pub group: String,
    pub kind: String,
    /// `default` where none is written, which an object outside namespaces ignores.
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(object: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        Some(Self {
            group: object["apiVersion"].as_str()?.rsplit_once('/').map_or("", |(group, _)| group).to_owned(),
            kind: text(&object["kind"])?,
            namespace: text(&object["metadata"]["namespace"]).unwrap_or("default".into()),
            name: text(&object["metadata"]["name"])?,
        })
    }

    /// Deleting it deletes data too.
    pub fn holds_data(&self) -> bool {
        ["Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"]
            .contains(&self.kind.as_str())
    }

    /// Objects of one rank are applied together, after those that they may need.
    pub fn rank(&self) -> u8 {
        match self.kind.as_str() {
            "Namespace" | "CustomResourceDefinition" => 0,
            "Deployment" | "DaemonSet" | "StatefulSet" | "ReplicaSet" | "Job" | "CronJob" | "Pod" => 2,
            // These would turn requests away until their servers run.
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" | "APIService" => 3,
            _ if self.group.contains('.') && !self.group.ends_with(".k8s.io") => 4,
            _ => 1,
        }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.namespace.as_str() {
            "default" => write!(f, "{} `{}`", self.kind, self.name),
            namespace => write!(f, "{} `{namespace}/{}`", self.kind, self.name),
        }
    }
}

/// What was last applied. The cluster keeps it in a ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// Of all the objects as written; empty while they are being applied.
    pub digest: String,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub key: Key,
    /// Its path in the API.
    pub path: String,
    /// A digest of which fields rkind owns. Whoever changes one of them takes it over.
    pub fields: String,
    /// It was there before rkind applied it, so rkind never deletes it.
    pub adopted: bool,
}

impl Entry {
    /// Outside namespaces, a stray `metadata.namespace` makes no other object.
    pub fn is_for(&self, key: &Key) -> bool {
        let (own, is_namespaced) = (&self.key, self.path.contains(&format!("/namespaces/{}/", self.key.namespace)));
        (&own.name, &own.kind, &own.group) == (&key.name, &key.kind, &key.group)
            && (!is_namespaced || own.namespace == key.namespace)
    }
}

/// The ledger, and how its objects were found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deployed {
    pub ledger: Ledger,
    /// One has been deleted or changed.
    pub drifted: bool,
    pub unready: Vec<String>,
    /// The kinds and names of what owns a volume claim, which would go with it.
    pub claim_owners: Vec<(String, String)>,
}

impl Ledger {
    pub fn digest_of(objects: &[Value]) -> String {
        if objects.is_empty() { String::new() } else { names::digest(&objects) }
    }

    /// The entries to delete, since they are no longer among `objects`.
    pub fn outdated(&self, objects: &[Value]) -> impl Iterator<Item = &Entry> {
        let wanted: Vec<Key> = objects.iter().filter_map(Key::of).collect();
        self.entries.iter().filter(move |entry| !entry.adopted && !wanted.iter().any(|key| entry.is_for(key)))
    }
}

/// The items of a `List`, or else the document itself.
pub fn flatten(mut document: Value) -> Vec<Value> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match document.get_mut("items") {
        Some(Value::Array(items)) if is_list => std::mem::take(items),
        _ => vec![document],
    }
}

pub fn owned_fields(object: &Value) -> String {
    let managers = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let mut own = managers.filter(|entry| entry["manager"] == MANAGER && entry["operation"] == "Apply");
    names::digest(&own.next().map(|entry| &entry["fieldsV1"]))
}

/// Why the object is not ready, for the kinds that say so.
pub fn unready(object: &Value) -> Option<String> {
    let (status, count) = (&object["status"], |value: &Value| value.as_i64().unwrap_or(0));
    let holds = |kind: &str| {
        status["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|condition| condition["type"] == kind && condition["status"] == "True")
    };
    let rollout = |wanted: &Value, ready: &str, updated: &str| {
        let is_current = count(&status["observedGeneration"]) >= count(&object["metadata"]["generation"]);
        let is_by_hand = object["spec"]["updateStrategy"]["type"] == "OnDelete";
        let old = if is_by_hand { 0 } else { count(&status["replicas"]).max(count(wanted)) - count(&status[updated]) };
        let ready = (count(&status[ready]) - old).max(0);
        (!is_current || ready < count(wanted)).then(|| format!("has {ready} of {} pods ready", count(wanted)))
    };
    match (object["apiVersion"].as_str()?, object["kind"].as_str()?) {
        ("apps/v1", "Deployment" | "StatefulSet") => {
            rollout(&object["spec"]["replicas"], "readyReplicas", "updatedReplicas")
        }
        ("apps/v1", "DaemonSet") => rollout(&status["desiredNumberScheduled"], "numberReady", "updatedNumberScheduled"),
        ("batch/v1", "Job") if object["spec"]["suspend"] != true => {
            (!holds("Complete")).then(|| "has not completed".into())
        }
        ("v1", "Pod") => (!holds("Ready") && status["phase"] != "Succeeded").then(|| "is not Ready".into()),
        (_, "CustomResourceDefinition") => (!holds("Established")).then(|| "is not established".into()),
        _ => None,
    }
}

/// A CNI is the one thing that must run on every node before pods have a network.
pub fn include_a_cni(objects: &[Value]) -> bool {
    let is_cni = |pod: &Value| pod["hostNetwork"] == true && pod["volumes"].to_string().contains("/etc/cni");
    objects.iter().any(|object| object["kind"] == "DaemonSet" && is_cni(&object["spec"]["template"]["spec"]))
}
