//! `engine` and `ttl`: where a resource's cluster runs and for how long, which only the operator decides.

use std::time::Duration;

use super::api::{ClusterSpec, EngineKind, RemoteEngine};
use super::engine_pod::{API_PORT, ENGINE_PORT};
use super::problem::{Field, Problem};
use super::{names, quantity};

pub fn ttl(spec: &ClusterSpec) -> Option<Duration> {
    humantime::parse_duration(spec.ttl.as_ref()?).ok().filter(|ttl| !ttl.is_zero())
}

pub fn check(spec: &ClusterSpec) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut refuse = |is_wrong: bool, field: &str, message: &str, fix: &str| {
        problems.extend(is_wrong.then(|| Field::at(field).error(message, fix)));
    };
    refuse(spec.ttl.is_some() && ttl(spec).is_none(), "ttl", "this is no length of time", "write it like `8h` or `3d`");
    if let Some(RemoteEngine { endpoint, tls_secret }) = &spec.engine.remote {
        let has_parts = |uri: http::Uri| uri.scheme_str() == Some("tcp") && uri.port().is_some() && uri.path() == "/";
        let is_address = endpoint.parse().is_ok_and(has_parts) && !endpoint.contains('@');
        refuse(spec.engine.pod.is_some(), "engine", "`pod` and `remote` both choose the engine", "keep one of them");
        refuse(!is_address, "engine.remote.endpoint", "this is no engine's address", "write it like `tcp://HOST:2376`");
        let is_name = names::is_dns_subdomain(tls_secret);
        refuse(!is_name, "engine.remote.tlsSecret", "this is no Secret's name", "name one in the resource's namespace");
    }
    if let Some(pod) = &spec.engine.pod {
        let (networking, published) = (&spec.networking, "in a pod, a Service publishes the API");
        let is_odd = pod.storage.as_ref().is_some_and(|size| quantity::bytes(size) < Some(1 << 30));
        refuse(is_odd, "engine.pod.storage", "this is no size of 1 GiB or more", "write it like `20Gi`");
        refuse(networking.api_server_address.is_some(), "networking.apiServerAddress", published, "remove it");
        let mut mappings = spec.entries().iter().flat_map(|entry| &entry.extra_port_mappings);
        let clashes = mappings.any(|mapping| [API_PORT, ENGINE_PORT].map(i32::from).contains(&mapping.host_port));
        refuse(clashes, "nodes", "in a pod, the host ports 2376 and 6443 are taken", "choose another `hostPort`");
        refuse(networking.api_server_port != 0, "networking.apiServerPort", published, "remove it");
    }
    problems
}

/// The operator takes both fields out of what it passes to the loop.
pub fn left_to_the_operator(spec: &ClusterSpec) -> Vec<Problem> {
    let fields = [
        (spec.engine.kind() != EngineKind::Default, "engine", "remove it, and choose the engine with `DOCKER_HOST`"),
        (spec.ttl.is_some(), "ttl", "remove it, and delete the cluster with `rkind delete`"),
    ];
    let set = fields.into_iter().filter(|(is_set, ..)| *is_set);
    set.map(|(_, field, fix)| Field::at(field).error("only the operator can act on this", fix)).collect()
}
