//! An engine in a pod for each resource.

use serde_json::json;

use crate::support::management::Management;
use crate::support::{engine, eventually, free_port, node_image, pod_image, shape};

const ENGINE_IMAGE: &str = "rkind-lab/engine:1";
const ENGINE_PODS: &str = "pods -l app.kubernetes.io/name=rkind-engine";

/// Serves the node image to engine pods, and returns the registry's address.
fn serve_node_image(management: &Management, port: u16) -> String {
    let pushed = format!("localhost:{port}/node:v1.34.3");
    for line in [format!("tag {} {pushed}", node_image()), format!("push {pushed}"), format!("rmi {pushed}")] {
        engine(&line).ok();
    }
    management.engine("inspect -f {{range(.NetworkSettings.Networks)}}{{.IPAddress}}{{end}} @-registry") + ":5000"
}

fn runs_a_pod(management: &Management, namespace: &str, name: &str) {
    let lookup = "nslookup -type=a kubernetes.default.svc.cluster.local";
    management
        .through_secret(namespace, &format!("run {name} --image {} --restart OnFailure -- {lookup}", pod_image()));
    management.through_secret(
        namespace,
        &format!("wait --for=jsonpath={{.status.phase}}=Succeeded pod/{name} --timeout=200s"),
    );
}

#[test]
fn two_clusters_run_in_pods_on_two_workers() {
    let port = free_port();
    let management = Management::running(
        "host",
        &json!({"nodes": shape(1, 2)["nodes"], "registry": {"port": port}, "images": [ENGINE_IMAGE]}),
    );
    let registry = serve_node_image(&management, port);
    management.install(&format!(
        "engines={{pod}},enginePods.image={ENGINE_IMAGE},enginePods.args={{--insecure-registry={registry}}}"
    ));
    assert_eq!(management.kubectl("get deployment rkind -o jsonpath={..volumes}").ok(), "");

    let engines = json!({"matchLabels": {"app.kubernetes.io/name": "rkind-engine"}});
    let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": engines, "namespaceSelector": {}});
    let pod = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}});
    let spec = json!({"image": format!("{registry}/node:v1.34.3"), "engine": {"pod": pod}});
    for namespace in ["a", "b"] {
        management.try_create(namespace, spec.clone()).ok();
    }
    for namespace in ["a", "b"] {
        management.settled(namespace, "Converged");
        runs_a_pod(&management, namespace, "first");
    }
    let of_engines =
        |path: &str| management.kubectl(&format!("get {ENGINE_PODS} -A -o jsonpath={{.items[*].{path}}}")).ok();
    let (nodes, addresses) = (of_engines("spec.nodeName"), of_engines("status.podIP"));
    std::assert_matches!(nodes.split_once(' '), Some((first, second)) if first != second);
    let name = format!("rkind-{}", management.status("a", "clusterName").ok());
    let server = management.through_secret("a", "config view -o jsonpath={..server}{..tls-server-name}");
    assert_eq!(server, format!("https://{name}.a.svc:6443"));
    let ranges = management.through_secret("a", "get nodes,services -o jsonpath={..podCIDR},{..clusterIP}");
    assert!(ranges.split(',').all(|range| !range.is_empty() && !range.starts_with("10.")), "{ranges}");

    // An engine answers the keys that were made for it, and nothing else.
    for key in ["crt", "key"] {
        let text = management.kubectl(&format!("-n a get secret {name} -o jsonpath={{.data.tls\\.{key}}}")).ok();
        management.engine(&format!("exec @-control-plane -- echo {text} | base64 -d >/run/a.{key}"));
    }
    let answers = |options: &str| {
        let curl = format!("exec @-control-plane curl -sfk -m 10 {options}/version");
        engine(&management.expand(&curl)).stdout.contains("ApiVersion")
    };
    let ((a, b), keys) = (addresses.split_once(' ').unwrap(), "--cert /run/a.crt --key /run/a.key");
    assert!(answers(&format!("{keys} https://{a}:2376")));
    for refused in
        [format!("https://{a}:2376"), format!("{keys} https://{b}:2376"), format!("{a}:2376"), format!("{a}:2375")]
    {
        assert!(!answers(&refused), "{refused}");
    }

    management.through_secret("a", "create configmap kept --from-literal=word=intact");
    management.kubectl(&format!("-n a delete {ENGINE_PODS} --wait=false")).ok();
    management.settled("a", "EngineStarting");
    management.settled("a", "Converged");
    assert_eq!(management.through_secret("a", "get configmap kept -o jsonpath={.data.word}"), "intact");
    runs_a_pod(&management, "a", "second");

    // More nodes need a larger pod. A claim that cannot shrink stalls the edit.
    let mut grown = spec.clone();
    grown["nodes"] = shape(1, 1)["nodes"].clone();
    management.try_create("a", grown.clone()).ok();
    management.settled("a", "Converged");
    assert_eq!(
        (of_engines("spec.containers[0].resources.requests.memory"), management.count_nodes("a")),
        ("1152Mi 896Mi".into(), 2)
    );
    grown["engine"]["pod"]["storage"] = "2Gi".into();
    management.try_create("a", grown).ok();
    assert!(management.settled("a", "InvalidSpec").contains("the PersistentVolumeClaim"));
    let usage = management.kubectl(&format!(
        "-n b exec {}-0 -- du -smx /var/lib/docker",
        management.kubectl("-n b get statefulset -o jsonpath={..serviceName}").ok()
    ));
    println!("an engine's claim, in MiB: {}", usage.stdout);

    management.try_create("a", json!({"engine": null})).fails_with(&["cannot move"]);
    management.try_create("plain", json!({})).ok();
    assert!(management.settled("plain", "InvalidSpec").contains("may not use a `default` engine"));
    management.kubectl("create namespace full").ok();
    management.kubectl("-n full create quota none --hard=pods=0").ok();
    management.try_create("full", spec.clone()).ok();
    assert!(management.settled("full", "EngineRefused").contains("exceeded quota"));

    // Both workers have an engine, so a third has nowhere to go; and then its time is up.
    let mut forgotten = spec;
    forgotten["ttl"] = "30s".into();
    management.try_create("late", forgotten).ok();
    assert!(management.settled("late", "Unschedulable").contains("didn't match pod anti-affinity rules"));
    eventually(|| management.kubectl("-n late get clusters.rkind.dev -o name"), str::is_empty);

    management.kubectl("delete clusters.rkind.dev -A --all --wait=false").ok();
    eventually(|| management.kubectl("get clusters.rkind.dev,persistentvolumes -A -o name"), str::is_empty);
    let made =
        "get statefulsets,services,persistentvolumeclaims,secrets -A -l app.kubernetes.io/managed-by=rkind -o name";
    eventually(|| management.kubectl(made), str::is_empty);
    assert_eq!(of_engines("metadata.name"), "");
}
