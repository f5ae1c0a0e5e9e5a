//! The proxy variables that nodes get.

use super::addressing::Network;
use super::api::Proxy;
use super::desired::Desired;
use super::names;

/// The variables in both letter cases, and a warning if the proxy is out of a node's reach.
/// `variable` reads the environment, which counts only without `stated`.
pub fn environment(
    stated: Option<&Proxy>,
    variable: impl Fn(&str) -> Option<String>,
    desired: &Desired,
    network: &Network,
) -> (Vec<String>, Option<String>) {
    let either_case = |key: &str| match (stated, key) {
        (None, _) => variable(key).or_else(|| variable(&key.to_lowercase())),
        (Some(proxy), "HTTP_PROXY") => proxy.http.clone(),
        (Some(proxy), "HTTPS_PROXY") => proxy.https.clone(),
        (Some(proxy), _) => Some(proxy.no_proxy.join(",")).filter(|list| !list.is_empty()),
    };
    let mut values: Vec<(&str, String)> =
        ["HTTP_PROXY", "HTTPS_PROXY"].into_iter().filter_map(|key| Some((key, either_case(key)?))).collect();
    if values.is_empty() {
        return (Vec::new(), None);
    }
    let warning = values.iter().find(|(_, url)| is_on_loopback(url)).map(|(key, _)| {
        let gateway = network.v4.hosts().next().unwrap_or(network.v4.network());
        format!("`{key}` is on loopback, which in a node is the node itself, so pulls will fail; have the proxy listen on {gateway}, or on `host.docker.internal` with a desktop engine, and name that address")
    });
    let foundation = &desired.foundation;
    let mut direct = vec![network.v4.to_string()];
    direct.extend(network.v6.map(|range| range.to_string()).into_iter().chain(either_case("NO_PROXY")));
    direct.extend([foundation.service_subnet.clone(), foundation.pod_subnet.clone(), names::api_alias(desired.name())]);
    direct.extend(
        desired
            .nodes
            .iter()
            .map(|node| node.name.clone())
            .chain(desired.sidecars.iter().map(|sidecar| sidecar.name.clone())),
    );
    direct.extend([".svc".to_owned(), ".svc.cluster".to_owned(), format!(".svc.{}", foundation.dns_domain)]);
    values.push(("NO_PROXY", direct.join(",")));
    (
        values
            .iter()
            .flat_map(|(key, value)| [format!("{key}={value}"), format!("{}={value}", key.to_lowercase())])
            .collect(),
        warning,
    )
}

fn is_on_loopback(url: &str) -> bool {
    let Some(host) = url.parse::<http::Uri>().ok().and_then(|uri| uri.host().map(str::to_owned)) else { return false };
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}
