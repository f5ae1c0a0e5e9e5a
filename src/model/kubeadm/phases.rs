//! The configuration that a node runs kubeadm's local phases with.
//!
//! Every node runs `kubeadm init phase`, with its own registration, and none runs `kubeadm join`.
//! No node then waits for another, and one procedure serves to create a node and to change it.

use serde_json::{Value, json};

use super::patch::merge;
use super::{CLUSTER, Documents, INIT, JOIN, KUBELET, argument};
use crate::model::version::KubeadmApi;

/// How a control plane's etcd finds its peers when it starts with no data.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct EtcdPeers {
    /// `name=url` pairs, comma-joined.
    pub initial_cluster: String,
    pub existing: bool,
    /// Drop every other member, and keep the data.
    pub force_new: bool,
}

/// The document that describes this node: the first control plane's is Init, any other's Join.
pub fn own_document(documents: &Documents, first: bool) -> &Value {
    documents.of(if first { INIT } else { JOIN })
}

pub fn configuration(
    documents: &Documents,
    first: bool,
    sole_control_plane: bool,
    etcd: Option<&EtcdPeers>,
) -> Documents {
    let mut cluster = documents.of(CLUSTER).clone();
    tune(&mut cluster, sole_control_plane);
    if let Some(peers) = etcd.filter(|_| !has_external_etcd(documents)) {
        // As a flag, or as a variable, beside which etcd refuses the flag.
        let settings = cluster["etcd"].to_string().to_lowercase().replace('_', "-");
        let is_set = |flag| settings.contains(flag);
        // A lone member waits out an election at every start, though it has nobody to hear from.
        if sole_control_plane && !is_set("election-timeout") && !is_set("heartbeat-interval") {
            let flags = json!({"election-timeout": "200", "heartbeat-interval": "40"});
            merge(&mut cluster, &json!({"etcd": {"local": {"extraArgs": flags}}}));
        }
        let flags = json!({
            "initial-cluster": peers.initial_cluster,
            "initial-cluster-state": if peers.existing { "existing" } else { "new" },
            "force-new-cluster": peers.force_new.then_some("true"),
        });
        merge(&mut cluster, &json!({"etcd": {"local": {"extraArgs": flags}}}));
    }

    let mut init = documents.of(INIT).clone();
    if !first {
        let join = documents.of(JOIN);
        let local_endpoint = join.pointer("/controlPlane/localAPIEndpoint");
        for (key, value) in [
            ("nodeRegistration", join.get("nodeRegistration")),
            ("patches", join.get("patches")),
            ("localAPIEndpoint", local_endpoint),
        ] {
            if let Some(value) = value {
                init[key] = value.clone();
            }
        }
    }
    Documents(vec![cluster, init, documents.of(KUBELET).clone()])
}

pub fn has_external_etcd(documents: &Documents) -> bool {
    documents.of(CLUSTER).pointer("/etcd/external").is_some()
}

pub fn etcd_directory(documents: &Documents) -> &str {
    documents.text(CLUSTER, "/etcd/local/dataDir").unwrap_or("/var/lib/etcd")
}

/// Whether `skipPhases` names the phase, such as `addon/coredns`, or its parent.
pub fn skips(documents: &Documents, phase: &str) -> bool {
    let mut skipped = documents.of(INIT)["skipPhases"].as_array().into_iter().flatten().filter_map(Value::as_str);
    skipped.any(|name| name == phase || phase.split('/').next() == Some(name))
}

/// The fields that kubeadm has passed over, by its warnings.
pub fn unknown_fields(warnings: &str) -> impl Iterator<Item = &str> {
    warnings.split("unknown field \"").skip(1).filter_map(|rest| rest.split('"').next())
}

/// Sets what makes a cluster start sooner, wherever no patch has set it.
fn tune(cluster: &mut Value, sole_control_plane: bool) {
    if cluster["apiVersion"] == KubeadmApi::V1beta4.to_string() {
        if cluster["encryptionAlgorithm"].is_null() {
            cluster["encryptionAlgorithm"] = "ECDSA-P256".into();
        }
    } else if cluster["featureGates"]["PublicKeysECDSA"].is_null() {
        merge(cluster, &json!({"featureGates": {"PublicKeysECDSA": true}}));
    }
    let mut flags = vec![("controllerManager", "kube-api-qps", "200"), ("controllerManager", "kube-api-burst", "300")];
    if sole_control_plane {
        // There is nobody to compete with, and after a restart each would wait out its own old lease.
        flags.extend([("controllerManager", "leader-elect", "false"), ("scheduler", "leader-elect", "false")]);
    }
    for (component, flag, value) in flags {
        if argument(&cluster[component]["extraArgs"], flag).is_none() {
            merge(cluster, &json!({component: {"extraArgs": {flag: value}}}));
        }
    }
}
