use kube::CustomResourceExt;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{Cluster, ClusterSpec};

pub const API_VERSION: &str = "rkind.dev/v1alpha1";
pub const KIND_API_VERSION: &str = "kind.x-k8s.io/v1alpha4";

/// The JSON Schema of `spec`, with no references.
pub fn spec_schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<ClusterSpec>().to_value();
    forbid_unknown_fields(&mut schema);
    schema
}

// A CRD may not say this, so the types cannot carry it.
fn forbid_unknown_fields(schema: &mut Value) {
    if let Some(items) = schema.get_mut("items") {
        forbid_unknown_fields(items);
    }
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.values_mut().for_each(forbid_unknown_fields);
        schema["additionalProperties"] = false.into();
    }
}

/// The JSON Schema of a whole manifest, for editors.
pub fn manifest_schema() -> Value {
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "rkind Cluster",
        "type": "object",
        "required": ["apiVersion", "kind"],
        "additionalProperties": false,
        "properties": {
            "apiVersion": {"type": "string", "enum": [API_VERSION]},
            "kind": {"type": "string", "enum": ["Cluster"]},
            "metadata": {
                "type": "object",
                "properties": {"name": {"type": "string", "description": "The cluster's name. The default is `kind`."}},
            },
            "spec": spec_schema(),
            "status": {"type": "object", "description": "Ignored."},
        },
    })
}

/// The CustomResourceDefinition, as `crds/` holds it.
pub fn crd() -> Value {
    let mut crd = json!(Cluster::crd());
    let parts = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    // Flux takes a resource without a status for healthy, even one that the operator has yet to see.
    parts["status"]["default"] = json!({"observedGeneration": -1});
    let spec = &mut parts["spec"];
    for (pointer, rule, message) in RULES {
        let schema = spec.pointer_mut(pointer).expect("the rules are about fields that exist");
        let mut rules = schema["x-kubernetes-validations"].as_array().cloned().unwrap_or_default();
        rules.push(json!({"rule": rule, "message": message}));
        schema["x-kubernetes-validations"] = rules.into();
    }
    // The API server takes a rule only if it can bound its cost.
    spec["properties"]["nodes"]["maxItems"] = crate::model::validate::MAX_NODES.into();
    for list in ["extraPortMappings", "extraMounts"] {
        spec["properties"]["nodes"]["items"]["properties"][list]["maxItems"] = 2000.into();
    }
    crd
}

/// The common mistakes, for the API server to refuse. The operator finds the rest.
const RULES: [(&str, &str, &str); 10] = [
    (
        "",
        "(has(self.engine) && has(self.engine.pod)) == (has(oldSelf.engine) && has(oldSelf.engine.pod))",
        "a cluster cannot move to another engine; make a new resource",
    ),
    (
        "",
        "(has(self.engine) && has(self.engine.remote) ? self.engine.remote.endpoint : '') == (has(oldSelf.engine) && has(oldSelf.engine.remote) ? oldSelf.engine.remote.endpoint : '')",
        "a cluster cannot move to another endpoint; make a new resource",
    ),
    (
        "/properties/engine",
        "!(has(self.pod) && has(self.remote))",
        "`pod` and `remote` both choose the engine; keep one",
    ),
    ("/properties/ttl", "self.matches('^([0-9]+ ?[a-z]+ ?)+$')", "write it like 90m, 8h or 3d"),
    ("", "!(has(self.version) && has(self.image))", "`version` and `image` both choose the node image; keep one"),
    ("/properties/version", "self.matches('^v?1[.][0-9]+([.][0-9]+)?$')", "write it like 1.34 or 1.34.3"),
    (
        "/properties/nodes",
        "size(self) == 0 || self.exists(n, n.role == 'control-plane' && (!has(n.replicas) || n.replicas > 0))",
        "there is no control plane",
    ),
    (
        "/properties/nodes/items",
        "!has(self.replicas) || self.replicas < 2 || !has(self.extraPortMappings) || self.extraPortMappings.all(p, !has(p.hostPort) || p.hostPort < 1)",
        "replicas cannot share a host port; leave `hostPort` out to have one picked",
    ),
    (
        "/properties/nodes/items/properties/extraMounts/items",
        "self.hostPath.startsWith('/') && self.containerPath.startsWith('/')",
        "both paths must be absolute",
    ),
    (
        "/properties/networking",
        "!has(self.podSubnet) || !has(self.serviceSubnet) || self.podSubnet != self.serviceSubnet",
        "pods and Services need ranges that are apart",
    ),
];
