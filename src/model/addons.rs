//! The objects and files that the image's own CNI and storage need.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::yaml;

/// kindnet's objects, from the image's template.
pub fn cni_objects(manifest: &str, pod_subnet: &str, endpoint: &str) -> Result<Vec<Value>, String> {
    let text = manifest.replace("{{ .PodSubnet }}", &Value::from(pod_subnet).to_string());
    let mut objects = yaml::values(&text)?;
    if manifest.contains("would you kindly patch this file") {
        let variables = objects
            .iter_mut()
            .filter_map(|object| object.pointer_mut("/spec/template/spec/containers/0/env")?.as_array_mut());
        variables.for_each(|variables| variables.push(json!({"name": "CONTROL_PLANE_ENDPOINT", "value": endpoint})));
    }
    Ok(objects)
}

/// The file that kindnetd would write, up to ten seconds later. `@MTU@` stands for the node's.
pub fn cni_file(pod_ranges: &[IpNet]) -> String {
    let route = |range: &IpNet| json!({"dst": if range.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
    let ipam = json!({
        "type": "host-local",
        "dataDir": "/run/cni-ipam-state",
        "routes": pod_ranges.iter().map(route).collect::<Vec<_>>(),
        "ranges": pod_ranges.iter().map(|range| json!([{"subnet": range}])).collect::<Vec<_>>(),
    });
    let plugins = json!([
        {"type": "ptp", "ipMasq": false, "mtu": "@MTU@", "ipam": ipam},
        {"type": "portmap", "capabilities": {"portMappings": true}},
    ]);
    json!({"cniVersion": "0.3.1", "name": "kindnet", "plugins": plugins}).to_string()
}

pub fn pod_ranges(node: &k8s_openapi::api::core::v1::Node) -> Vec<IpNet> {
    node.spec.iter().flat_map(|spec| &spec.pod_cidrs).flatten().filter_map(|range| range.parse().ok()).collect()
}

/// From 1.29, `admin.conf` has its rights through this binding.
pub fn administrators(version: &super::version::Version) -> Vec<Value> {
    const GROUP: &str = "kubeadm:cluster-admins";
    const RBAC: &str = "rbac.authorization.k8s.io";
    let binding = json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": GROUP},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": GROUP}],
    });
    Vec::from_iter((version.minor() >= 29).then_some(binding))
}

/// Without any request, kube-proxy gets the CPU last, and on a node that restarts its pods DNS waits for all of them.
pub fn kube_proxy_tuning() -> Value {
    let container = json!({"name": "kube-proxy", "resources": {"requests": {"cpu": "1m"}}});
    json!({"spec": {"template": {"spec": {"containers": [container]}}}})
}
