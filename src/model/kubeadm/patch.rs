//! Users' patches for kubeadm documents, with kind's semantics.

use serde_json::{Map, Value, json};

use super::Documents;
use crate::model::api::TargetedJsonPatch;
use crate::model::problem::{Field, Problem};
use crate::model::version::KubeadmApi;
use crate::model::yaml;

#[derive(Clone, Debug)]
pub struct Patch {
    pub field: Field,
    pub kind: String,
    /// Empty matches any.
    pub api_version: String,
    body: Body,
}

#[derive(Clone, Debug)]
enum Body {
    Merge(Value),
    Json(json_patch::Patch),
}

/// Reads the patches of the cluster or of a node entry, in the order in which they apply.
pub fn parse(parent: &Field, merges: &[String], json: &[TargetedJsonPatch], problems: &mut Vec<Problem>) -> Vec<Patch> {
    let mut patches = Vec::new();
    for (index, text) in merges.iter().enumerate() {
        let field = parent.key("kubeadmConfigPatches").index(index);
        match yaml::values(text) {
            Ok(documents) if documents.iter().all(Value::is_object) => {
                patches.extend(documents.into_iter().map(|body| {
                    let header = |key| body.get(key).and_then(Value::as_str).unwrap_or_default().to_owned();
                    Patch {
                        field: field.clone(),
                        kind: header("kind"),
                        api_version: header("apiVersion"),
                        body: Body::Merge(body),
                    }
                }))
            }
            Ok(_) => problems.push(
                field.error("the patch is not a mapping", "start it with a line such as `kind: ClusterConfiguration`"),
            ),
            Err(error) => problems
                .push(field.error(format!("the patch is not YAML: {error}"), "lines count from the patch's first")),
        }
    }
    for (index, target) in json.iter().enumerate() {
        let field = parent.key("kubeadmConfigPatchesJSON6902").index(index);
        let api_version = if target.group.is_empty() {
            target.version.clone()
        } else {
            format!("{}/{}", target.group, target.version)
        };
        let operations = yaml::values(&target.patch).and_then(|documents| {
            serde_json::from_value(documents.into_iter().next().unwrap_or(json!([]))).map_err(|error| error.to_string())
        });
        match operations {
            Ok(operations) => {
                patches.push(Patch { field, kind: target.kind.clone(), api_version, body: Body::Json(operations) })
            }
            Err(error) => problems.push(
                field
                    .key("patch")
                    .error(format!("not a JSON patch: {error}"), "write a list of `op`, `path` and `value`"),
            ),
        }
    }
    patches
}

impl Patch {
    pub fn matches(&self, document: &Value) -> bool {
        document["kind"] == self.kind.as_str()
            && (self.api_version.is_empty() || document["apiVersion"] == self.api_version.as_str())
    }

    pub fn mentions(&self, word: &str) -> bool {
        match &self.body {
            Body::Merge(patch) => patch.to_string().contains(word),
            Body::Json(operations) => operations.to_string().contains(word),
        }
    }

    pub fn apply(&self, documents: &mut Documents) -> Result<(), Problem> {
        let Some(document) = documents.0.iter_mut().find(|document| self.matches(document)) else { return Ok(()) };
        // kind's documents have this name while they are patched, so patches may state or test it.
        document["metadata"] = json!({"name": "config"});
        match &self.body {
            Body::Merge(patch) => merge(document, patch),
            Body::Json(operations) => json_patch::patch(document, operations).map_err(|error| {
                self.field.error(
                    format!("the patch does not apply: {error}"),
                    "`rkind render` shows the document without this patch",
                )
            })?,
        }
        let has_header = document["kind"] == self.kind.as_str();
        match document.as_object_mut() {
            Some(fields) if has_header => drop(fields.shift_remove("metadata")),
            _ => return Err(self.field.error("the patch removes the document's `kind`", "patch the fields below it")),
        }
        Ok(())
    }
}

/// RFC 7386, except that `certSANs` grow and flags merge by name, in either form.
pub fn merge(document: &mut Value, patch: &Value) {
    let flags_are_lists = document["apiVersion"] == KubeadmApi::V1beta4.to_string();
    merge_value(document, patch, flags_are_lists);
}

fn merge_value(target: &mut Value, patch: &Value, flags_are_lists: bool) {
    let Value::Object(changes) = patch else { return *target = patch.clone() };
    if !target.is_object() {
        *target = Map::new().into();
    }
    for (key, change) in changes {
        match (key.as_str(), change) {
            ("certSANs", Value::Null) => {}
            ("certSANs", Value::Array(names)) => {
                let mut all = target[key].as_array().cloned().unwrap_or_default();
                for name in names {
                    if !all.contains(name) {
                        all.push(name.clone());
                    }
                }
                target[key] = all.into();
            }
            ("extraArgs" | "kubeletExtraArgs", Value::Null) if flags_are_lists => {}
            ("extraArgs" | "kubeletExtraArgs", Value::Array(_) | Value::Object(_)) => {
                merge_flags(&mut target[key], change, flags_are_lists)
            }
            (_, Value::Null) => drop(target.as_object_mut().and_then(|fields| fields.shift_remove(key))),
            _ => merge_value(&mut target[key], change, flags_are_lists),
        }
    }
}

fn flags(arguments: &Value) -> Vec<(String, Value)> {
    match arguments {
        Value::Object(map) => map.clone().into_iter().collect(),
        Value::Array(list) => list
            .iter()
            .map(|flag| (flag["name"].as_str().unwrap_or_default().to_owned(), flag["value"].clone()))
            .collect(),
        _ => Vec::new(),
    }
}

fn merge_flags(target: &mut Value, changes: &Value, as_list: bool) {
    let mut merged = flags(target);
    for (name, value) in flags(changes) {
        // kubeadm takes flags as text only, and `v: 5` can mean nothing else.
        let value = if value.is_number() || value.is_boolean() { value.to_string().into() } else { value };
        match (merged.iter().position(|(existing, _)| *existing == name), value) {
            (Some(index), Value::Null) => drop(merged.remove(index)),
            (Some(index), value) => merged[index].1 = value,
            (None, Value::Null) => {}
            (None, value) => merged.push((name, value)),
        }
    }
    *target = if as_list {
        merged.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    } else {
        merged.into_iter().collect()
    };
}
