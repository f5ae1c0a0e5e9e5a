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
    json!(Cluster::crd())
}
