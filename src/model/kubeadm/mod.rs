//! A node's kubeadm documents: rendered, patched, and rearranged for the phases that rkind runs.

pub mod patch;
pub mod phases;
pub mod render;
pub mod retired;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::yaml;

pub const CLUSTER: &str = "ClusterConfiguration";
pub const INIT: &str = "InitConfiguration";
pub const JOIN: &str = "JoinConfiguration";
pub const KUBELET: &str = "KubeletConfiguration";
pub const KUBE_PROXY: &str = "KubeProxyConfiguration";

/// Stand-ins for what is known only once the cluster exists. They keep documents comparable and
/// free of secrets, and are valid, so that kubeadm accepts what `render` prints.
pub mod placeholder {
    pub const IPV4: &str = "192.0.2.254";
    pub const IPV6: &str = "2001:db8::fe";
    pub const TOKEN: &str = "000000.0000000000000000";
    pub const CA_HASH: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Documents(pub Vec<Value>);

impl Documents {
    /// Null when there is no such document.
    pub fn of(&self, kind: &str) -> &Value {
        self.0.iter().find(|document| document["kind"] == kind).unwrap_or(&Value::Null)
    }

    pub fn text(&self, kind: &str, pointer: &str) -> Option<&str> {
        self.of(kind).pointer(pointer)?.as_str()
    }

    pub fn to_yaml(&self) -> String {
        self.0.iter().map(yaml::to_string).collect::<Vec<_>>().join("---\n")
    }

    /// Replaces each placeholder that is a whole value, or a whole item of a comma-joined one.
    pub fn bind(&self, bindings: &[(&str, String)]) -> Self {
        fn visit(value: &mut Value, bindings: &[(&str, String)]) {
            match value {
                Value::String(text) => {
                    let bound =
                        |part| bindings.iter().find(|(from, _)| *from == part).map_or(part, |(_, to)| to.as_str());
                    *text = text.split(',').map(bound).collect::<Vec<_>>().join(",");
                }
                Value::Array(items) => items.iter_mut().for_each(|item| visit(item, bindings)),
                Value::Object(fields) => fields.values_mut().for_each(|field| visit(field, bindings)),
                _ => {}
            }
        }
        let mut bound = self.clone();
        bound.0.iter_mut().for_each(|document| visit(document, bindings));
        bound
    }
}

/// A flag's value in `extraArgs` of either form.
pub fn argument<'a>(arguments: &'a Value, name: &str) -> Option<&'a str> {
    match arguments {
        Value::Array(list) => list.iter().rfind(|flag| flag["name"] == name)?["value"].as_str(),
        map => map[name].as_str(),
    }
}
