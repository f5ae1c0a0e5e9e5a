//! The operator, installed by its chart in a management cluster.

use serde_json::{Value, json};

use crate::support::{Cluster, Ran, engine, engine_objects, eventually, node_image, run, shape};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/rkind");

fn resource(namespace: &str, mut spec: Value) -> Value {
    spec["image"] = node_image().into();
    json!({"apiVersion": "rkind.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": "dev", "namespace": namespace}, "spec": spec})
}

fn try_create(management: &Cluster, resource: &Value) -> Ran {
    run(&mut management.program("kubectl", "apply -f -"), &resource.to_string())
}

/// Waits for the resource's present generation to have the reason, and returns the message.
#[track_caller]
fn settled(management: &Cluster, namespace: &str, reason: &str) -> String {
    let path = "{.metadata.generation}/{.status.observedGeneration}/{.status.conditions[0].reason}/{.status.conditions[0].message}";
    let has_reason = |line: &str| matches!(line.splitn(4, '/').collect::<Vec<_>>()[..], [wanted, seen, own, _] if wanted == seen && own == reason);
    eventually(
        || management.kubectl(&format!("-n {namespace} get clusters.rkind.dev dev -o jsonpath={path}")),
        has_reason,
    )
}

/// Deletes what the operator made, should the test fail before it does.
struct Leftovers<'a>(&'a Cluster);

impl Drop for Leftovers<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}{}",
                self.0.kubectl("logs deploy/rkind --tail 30").stdout,
                self.0.kubectl("get clusters.rkind.dev -A -o yaml").stdout
            );
            engine(&self.0.expand("pause @-control-plane"));
            let all: Vec<Value> =
                serde_json::from_str(&self.0.rkind("get clusters -o json").stdout).unwrap_or_default();
            for cluster in all
                .iter()
                .filter(|cluster| cluster["owner"].as_str().is_some_and(|owner| owner.starts_with(&self.0.name)))
            {
                self.0.rkind(&format!("delete cluster --force {}", cluster["name"].as_str().unwrap()));
            }
        }
    }
}

/// Lists the nodes of the resource's cluster from a pod, with the Secret.
fn nodes_seen_from_a_pod(management: &Cluster, image: &str) -> usize {
    management.create(&json!([{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "client"}, "spec": {
        "restartPolicy": "Never",
        "containers": [{"name": "client", "image": image, "args": ["--kubeconfig=/secret/value", "get", "nodes", "-o", "name"], "volumeMounts": [{"name": "secret", "mountPath": "/secret"}]}],
        "volumes": [{"name": "secret", "secret": {"secretName": "dev-kubeconfig"}}],
    }}]));
    management.kubectl("wait --for=jsonpath={.status.phase}=Succeeded pod/client --timeout=120s").ok();
    let count = management.kubectl("logs client").ok().lines().filter(|line| line.starts_with("node/")).count();
    management.kubectl("delete pod client").ok();
    count
}

#[test]
#[ignore = "mounts the lab's socket"]
fn a_resource_becomes_a_cluster_and_follows_it_to_the_end() {
    let socket = std::env::var("DOCKER_HOST").unwrap().replace("unix://", "");
    let management = Cluster::running(
        "manager",
        &json!({"nodes": [{"extraMounts": [{"hostPath": socket, "containerPath": "/var/run/docker.sock"}]}]}),
    );
    let (_leftovers, before) = (Leftovers(&management), engine_objects());
    management.engine(&format!("cp @-control-plane:/usr/bin/kubectl {}", management.path("kubectl").display()));
    let client = management.own_image("client", &[(management.path("kubectl"), "/rkind".into())]);
    management.rkind(&format!("load docker-image -n @ {} {client}", management.own_image("operator", &[]))).ok();
    let group = std::os::unix::fs::MetadataExt::gid(&std::fs::metadata(&socket).unwrap());
    let values = format!("image.repository=localhost/@,image.tag=operator,instance=@,engine.socketGroup={group}");
    let helm = |line: &str| run(&mut management.program("helm", line), "").ok();
    let install = || helm(&format!("upgrade --install --wait rkind {CHART} --set {values}"));
    install();

    for (spec, refusal) in [
        (json!({"version": "1.34"}), "keep one"),
        (shape(0, 1), "no control plane"),
        (json!({"nodse": []}), "unknown field"),
    ] {
        try_create(&management, &resource("default", spec)).fails_with(&[refusal]);
    }
    assert!(management.kubectl("explain clusters.spec.nodes.replicas").ok().contains("How many such nodes"));

    // The operator dies in mid-create, and its successor finishes.
    try_create(&management, &resource("default", json!({}))).ok();
    eventually(
        || management.kubectl("get clusters.rkind.dev dev -o jsonpath={.status.conditions[0].message}"),
        |message| message.starts_with("provision"),
    );
    management.engine("exec @-control-plane pkill -KILL -x rkind");
    management.kubectl("wait --for=condition=Ready clusters.rkind.dev/dev --timeout=200s").ok();
    assert_eq!(management.kubectl("get pods -l app.kubernetes.io/name=rkind -o jsonpath={..restartCount}").ok(), "1");
    assert_eq!(nodes_seen_from_a_pod(&management, &client), 1);
    let name = management.kubectl("get clusters.rkind.dev dev -o jsonpath={.status.clusterName}").ok();
    management.rkind(&format!("delete cluster {name}")).fails_with(&["belongs to the operator's resource"]);
    management
        .rkind(&format!("apply -f cluster.yaml --name {name}"))
        .fails_with(&["belongs to the operator's resource"]);

    // A namesake that cannot run holds up no other.
    management.kubectl("create namespace other").ok();
    try_create(
        &management,
        &resource("other", json!({"nodes": [{"extraMounts": [{"hostPath": "/etc", "containerPath": "/host"}]}]})),
    )
    .ok();
    assert!(settled(&management, "other", "InvalidSpec").contains("may not mount `/etc`"));
    try_create(&management, &resource("other", json!({"networking": {"nodeSubnet": "10.213.78.0/24"}}))).ok();
    assert!(settled(&management, "other", "InvalidSpec").contains("networking.apiServerAddress"));
    assert_ne!(management.kubectl("-n other get clusters.rkind.dev dev -o jsonpath={.status.clusterName}").ok(), name);

    try_create(&management, &resource("default", shape(1, 1))).ok();
    settled(&management, "default", "Converged");
    assert_eq!(nodes_seen_from_a_pod(&management, &client), 2);
    assert!(
        management
            .kubectl("get events --field-selector reason=Changed")
            .ok()
            .contains(&format!("provision {name}-worker"))
    );
    let worker = || engine(&format!("ps -q --filter name={name}-worker"));
    engine(&format!("rm -f {name}-worker")).ok();
    eventually(worker, |id| !id.is_empty());
    settled(&management, "default", "Converged");

    let mut suspended = shape(1, 0);
    suspended["suspend"] = true.into();
    try_create(&management, &resource("default", suspended)).ok();
    settled(&management, "default", "Suspended");
    try_create(&management, &resource("default", shape(1, 1))).ok();
    settled(&management, "default", "Converged");

    // Without the chart, and then with a resource made anew as from Git, it is the same cluster.
    let id = worker().ok();
    helm("uninstall --wait rkind");
    management.kubectl(r#"patch clusters.rkind.dev dev --type merge -p {"metadata":{"finalizers":[]}}"#).ok();
    management.kubectl("delete clusters.rkind.dev dev").ok();
    try_create(&management, &resource("default", shape(1, 1))).ok();
    install();
    settled(&management, "default", "Converged");
    assert_eq!((worker().ok(), nodes_seen_from_a_pod(&management, &client)), (id, 2));

    try_create(&management, &resource("default", json!({"networking": {"podSubnet": "10.50.0.0/16"}}))).ok();
    assert!(settled(&management, "default", "NeedsRebuild").contains("`rkind.dev/allow-data-loss=2`"));
    management.kubectl("annotate clusters.rkind.dev dev rkind.dev/allow-data-loss=2").ok();
    settled(&management, "default", "Converged");
    assert_eq!(nodes_seen_from_a_pod(&management, &client), 1);
    let pod = management.kubectl("get pods -l app.kubernetes.io/name=rkind -o jsonpath={.items[0].metadata.name}").ok();
    assert!(
        management
            .kubectl(&format!("get --raw /api/v1/namespaces/default/pods/{pod}:8080/proxy/metrics"))
            .ok()
            .contains("rkind_engine_up 1")
    );

    management.kubectl("delete clusters.rkind.dev -A --all --timeout=120s").ok();
    eventually(|| management.kubectl("get secrets -o name"), |secrets| !secrets.contains("dev-kubeconfig"));
    assert_eq!(engine_objects(), before);
}
