use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EngineSpec {
    /// A Docker or Podman on another machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote: Option<RemoteEngine>,
    /// An engine for this cluster alone, in a pod that the management cluster schedules.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod: Option<Box<EnginePod>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemoteEngine {
    /// Its address, as `tcp://HOST:PORT`.
    #[schemars(length(max = 300))]
    pub endpoint: String,
    /// A Secret in the resource's namespace, with `ca.crt`, `tls.crt` and `tls.key`.
    pub tls_secret: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnginePod {
    /// The size of the claim that holds the images and the nodes' data. The default is `20Gi`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage: Option<Quantity>,
    /// The claim's class. The default is the management cluster's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage_class_name: Option<String>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_selector: BTreeMap<String, String>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerations: Vec<Verbatim>,
    /// As in a pod. Engine pods have the label `app.kubernetes.io/name: rkind-engine`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinity: Option<Verbatim>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub topology_spread_constraints: Vec<Verbatim>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority_class_name: Option<String>,
}

/// Passed on as it is, for the management cluster's API to check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Verbatim(#[schemars(schema_with = "any_object")] pub Value);

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    Default,
    Remote,
    Pod,
}

impl EngineSpec {
    pub fn kind(&self) -> EngineKind {
        match self {
            Self { pod: Some(_), .. } => EngineKind::Pod,
            Self { remote: Some(_), .. } => EngineKind::Remote,
            _ => EngineKind::Default,
        }
    }
}
