//! The names of a cluster's nodes and engine objects.

use std::collections::HashMap;

use super::api::{ClusterSpec, Role};

/// The field that problems with the cluster's name are reported against.
pub const NAME_FIELD: &str = "name";
pub const SHARED_NETWORK: &str = "kind";
const BALANCER_SUFFIX: &str = "external-load-balancer";
const API_ALIAS_SUFFIX: &str = "apiserver";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeName {
    pub name: String,
    pub role: Role,
    /// The index in [`ClusterSpec::entries`].
    pub entry: usize,
}

/// Names the nodes as kind does: the second of a role, or of a name, gets the suffix 2.
pub fn nodes(cluster: &str, spec: &ClusterSpec) -> Vec<NodeName> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    let mut nodes = Vec::new();
    for (index, entry) in spec.entries().iter().enumerate() {
        let stem = entry.name.clone().unwrap_or_else(|| entry.role.to_string());
        let count = counts.entry(stem.clone()).or_default();
        for _ in 0..entry.count() {
            *count += 1;
            let suffix = if *count == 1 { String::new() } else { count.to_string() };
            nodes.push(NodeName { name: format!("{cluster}-{stem}{suffix}"), role: entry.role, entry: index });
        }
    }
    nodes
}

pub fn balancer(cluster: &str) -> String {
    format!("{cluster}-{BALANCER_SUFFIX}")
}

pub fn registry(cluster: &str) -> String {
    format!("{cluster}-registry")
}

/// The network alias of whichever container serves the API, so that one control plane can become three.
pub fn api_alias(cluster: &str) -> String {
    format!("{cluster}-{API_ALIAS_SUFFIX}")
}

pub fn api_endpoint(cluster: &str) -> String {
    format!("{}:6443", api_alias(cluster))
}

/// The network of a cluster that has a `nodeSubnet`.
pub fn own_network(cluster: &str) -> String {
    format!("rkind-{cluster}")
}

pub fn context(cluster: &str) -> String {
    format!("kind-{cluster}")
}

/// A short digest that stands for `value` in a label or a record.
pub fn digest(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_vec(value).expect("the model's types have text keys");
    hex::encode(&aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &json).as_ref()[..12])
}

pub fn is_dns_label(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

pub fn is_dns_subdomain(text: &str) -> bool {
    text.split('.').all(is_dns_label)
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("a", text));
    prefix.len() <= 253 && is_dns_subdomain(prefix) && !name.is_empty() && is_label_value(name)
}

fn is_word(text: &str, is_edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(is_edge) && text.ends_with(is_edge) && text.chars().all(|c| is_edge(c) || inner.contains(c))
}
