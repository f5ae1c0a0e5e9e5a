//! The objects that a new cluster's controllers would make some seconds later, in a form that they adopt.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::addressing;
use super::desired::Desired;
use super::kubeadm::CLUSTER;

/// The ranges that the first node would be given, unless a patch changes how they are handed out.
pub fn first_pod_ranges(desired: &Desired) -> Option<Vec<IpNet>> {
    let flags = desired.first().setup.kubeadm.of(CLUSTER)["controllerManager"].to_string();
    let first = |range: &IpNet| IpNet::new(range.network(), if range.addr().is_ipv4() { 24 } else { 64 }).ok();
    addressing::ranges(&desired.foundation.pod_subnet)
        .iter()
        .map(first)
        .collect::<Option<_>>()
        .filter(|_| !flags.contains("cidr"))
}

/// What kube-proxy's and CoreDNS's pods are not admitted or started without.
pub fn prerequisites(ca_certificate: &str) -> Vec<Value> {
    let class = |name: &str, value: i32, description: &str| json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value, "description": description});
    vec![
        class("system-node-critical", 2_000_001_000, "For system pods that must stay on their node."),
        class("system-cluster-critical", 2_000_000_000, "For system pods that must run somewhere in the cluster."),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kube-root-ca.crt", "namespace": "kube-system"}, "data": {"ca.crt": ca_certificate}}),
    ]
}

fn owned_by(owner: &Value) -> Value {
    let (api_version, kind, metadata) = (&owner["apiVersion"], &owner["kind"], &owner["metadata"]);
    let reference = json!({"apiVersion": api_version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true, "blockOwnerDeletion": true});
    let prefix = format!("{}-", metadata["name"].as_str().unwrap_or_default());
    json!({"generateName": prefix, "namespace": metadata["namespace"], "ownerReferences": [reference]})
}

/// A pod of a DaemonSet or a ReplicaSet, placed on `node`.
pub fn pod(owner: &Value, node: &str) -> Value {
    let mut pod = owner["spec"]["template"].clone();
    json_patch::merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": owned_by(owner), "spec": {"nodeName": node}}),
    );
    // By this label, a DaemonSet counts the pod as up to date.
    if let Some(generation) = owner["metadata"]["annotations"].get("deprecated.daemonset.template.generation") {
        pod["metadata"]["labels"]["pod-template-generation"] = generation.clone();
    }
    pod
}

/// A Deployment takes any ReplicaSet with its template for the current one, whatever the hash.
pub fn replica_set(deployment: &Value) -> Value {
    let spec = &deployment["spec"];
    let hash = &super::names::digest(&spec["template"])[..10];
    let mut set = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": owned_by(deployment), "spec": {"replicas": spec["replicas"], "selector": spec["selector"], "template": spec["template"]}});
    set["spec"]["selector"]["matchLabels"]["pod-template-hash"] = hash.into();
    set["spec"]["template"]["metadata"]["labels"]["pod-template-hash"] = hash.into();
    let name = format!("{}-{hash}", deployment["metadata"]["name"].as_str().unwrap_or_default());
    let labels = set["spec"]["template"]["metadata"]["labels"].clone();
    json_patch::merge(&mut set["metadata"], &json!({"generateName": null, "name": name, "labels": labels}));
    set
}
