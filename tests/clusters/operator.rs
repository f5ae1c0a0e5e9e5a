//! The operator, installed by its chart in a management cluster.

use serde_json::json;

use crate::support::management::{Management, resource};
use crate::support::{Cluster, engine, engine_objects, eventually, run, shape};

#[test]
#[ignore = "mounts the lab's socket"]
fn a_resource_becomes_a_cluster_and_follows_it_to_the_end() {
    let socket = std::env::var("DOCKER_HOST").unwrap().replace("unix://", "");
    let mounts = json!([{"hostPath": socket, "containerPath": "/var/run/docker.sock"}]);
    let management = Management::running("manager", &json!({"nodes": [{"extraMounts": mounts}]}));
    let (before, group) = (engine_objects(), std::os::unix::fs::MetadataExt::gid(&std::fs::metadata(&socket).unwrap()));
    let install = || management.install(&format!("engine.socketGroup={group}"));
    install();

    let fresh = run(
        &mut management.program("kubectl", "create --dry-run=server -o jsonpath={.status} -f -"),
        &resource("default", json!({})).to_string(),
    );
    assert_eq!(fresh.ok(), r#"{"observedGeneration":-1}"#);
    let port = json!([{"containerPort": 80, "hostPort": 80}]);
    for (spec, refusal) in [
        (json!({"image": null, "version": "latest"}), "like 1.34"),
        (json!({"nodes": [{"replicas": 3, "extraPortMappings": port}]}), "cannot share a host port"),
        (json!({"nodes": [{"extraMounts": [{"hostPath": "a", "containerPath": "/a"}]}]}), "must be absolute"),
        (json!({"networking": {"podSubnet": "10.1.0.0/16", "serviceSubnet": "10.1.0.0/16"}}), "apart"),
        (
            json!({"engine": {"pod": {}, "remote": {"endpoint": "tcp://a:1", "tlsSecret": "a"}}}),
            "both choose the engine",
        ),
        (json!({"version": "1.34"}), "keep one"),
        (shape(0, 1), "no control plane"),
        (json!({"nodse": []}), "unknown field"),
        (json!({"ttl": "soon"}), "like 90m"),
    ] {
        management.try_create("default", spec).fails_with(&[refusal]);
    }
    eventually(
        || management.kubectl("explain clusters.spec.nodes.replicas"),
        |text| text.contains("How many such nodes"),
    );

    // The operator dies in mid-create, and its successor finishes.
    management.try_create("default", json!({})).ok();
    let is_provisioning = |conditions: &str| {
        let conditions: Vec<serde_json::Value> = serde_json::from_str(conditions).unwrap_or_default();
        conditions.iter().any(|condition| condition["type"] == "Reconciling" && condition["status"] == "True")
            && conditions[0]["message"].as_str().is_some_and(|message| message.starts_with("provision"))
    };
    eventually(|| management.status("default", "conditions"), is_provisioning);
    management.engine("exec @-control-plane pkill -KILL -x rkind");
    management.kubectl("wait --for=condition=Ready clusters.rkind.dev/dev --timeout=200s").ok();
    let restarts = || management.kubectl("get pods -l app.kubernetes.io/name=rkind -o jsonpath={..restartCount}");
    eventually(restarts, |count| count != "0");
    assert_eq!(management.count_nodes("default"), 1);
    let name = management.status("default", "clusterName").ok();
    management.rkind(&format!("delete cluster {name}")).fails_with(&["belongs to the operator's resource"]);
    management
        .rkind(&format!("apply -f cluster.yaml --name {name}"))
        .fails_with(&["belongs to the operator's resource"]);

    // A namesake that cannot run holds up no other.
    management
        .try_create("other", json!({"nodes": [{"extraMounts": [{"hostPath": "/etc", "containerPath": "/host"}]}]}))
        .ok();
    assert!(management.settled("other", "InvalidSpec").contains("may not mount `/etc`"));
    management.try_create("other", json!({"networking": {"nodeSubnet": "10.213.78.0/24"}})).ok();
    assert!(management.settled("other", "InvalidSpec").contains("networking.apiServerAddress"));
    management.kubectl("-n other wait --for=condition=Stalled clusters.rkind.dev/dev --timeout=0").ok();
    management.try_create("other", json!({"manifests": ["/etc/hostname"]})).ok();
    assert!(management.settled("other", "Retrying").contains("reads only `configmap/NAME`"));

    // The CLI's cluster is neither adopted nor deleted, even under the resource's own name.
    let mut squatter = Cluster::named("squatter");
    squatter.name = management.status("other", "clusterName").ok();
    assert_ne!(squatter.name, name);
    squatter.change(&json!({}));
    management.try_create("other", json!({})).ok();
    management.settled("other", "NotOwned");
    management.kubectl("-n other delete clusters.rkind.dev dev --timeout=60s").ok();
    assert_eq!(squatter.nodes(), ["control-plane"]);
    drop(squatter);

    management.try_create("default", shape(1, 1)).ok();
    management.settled("default", "Converged");
    assert_eq!(management.count_nodes("default"), 2);
    let changed = |step: &str| {
        eventually(|| management.kubectl("get events --field-selector reason=Changed"), |events| events.contains(step))
    };
    changed(&format!("provision {name}-worker"));
    let worker = || engine(&format!("ps -q --filter name={name}-worker"));
    engine(&format!("rm -f {name}-worker")).ok();
    changed(&format!("start {name}-worker"));
    management.settled("default", "Converged");

    let (id, mut suspended) = (worker().ok(), shape(1, 0));
    suspended["suspend"] = true.into();
    management.try_create("default", suspended).ok();
    management.settled("default", "Suspended");
    management.try_create("default", shape(1, 1)).ok();
    management.settled("default", "Converged");

    // An upgrade of the chart brings a new operator, which finds nothing to write.
    let versions =
        || management.kubectl("get clusters.rkind.dev/dev secret/dev-kubeconfig -o jsonpath={..resourceVersion}").ok();
    let (written, pods) = (versions(), || management.kubectl("get pods -l app.kubernetes.io/name=rkind -o name"));
    let old = pods().ok();
    management.install(&format!("engine.socketGroup={group},concurrentCreates=2"));
    let new = eventually(pods, |pods| !pods.contains(&old)).replace("pod/", "pods/");
    let metrics = || management.kubectl(&format!("get --raw /api/v1/namespaces/default/{new}:8080/proxy/metrics"));
    let text = eventually(metrics, |text| text.contains(r#"rkind_passes_total{result="success"}"#));
    assert!(versions() == written && text.contains("rkind_engine_up 1"), "{text}");

    // Without the chart, and then with a resource made anew as from Git, it is the same cluster.
    management.helm("uninstall --wait rkind");
    management.kubectl(r#"patch clusters.rkind.dev dev --type merge -p {"metadata":{"finalizers":[]}}"#).ok();
    management.kubectl("delete clusters.rkind.dev dev").ok();
    management.try_create("default", shape(1, 1)).ok();
    install();
    management.settled("default", "Converged");
    assert_eq!((worker().ok(), management.count_nodes("default")), (id, 2));

    management.try_create("default", json!({"networking": {"podSubnet": "10.50.0.0/16"}})).ok();
    assert!(management.settled("default", "NeedsRebuild").contains("`rkind.dev/allow-data-loss=2`"));
    management.kubectl("annotate clusters.rkind.dev dev rkind.dev/allow-data-loss=2").ok();
    management.settled("default", "Converged");
    assert_eq!(management.count_nodes("default"), 1);

    // While an edit is stalled, even the only node returns.
    management.try_create("default", json!({})).ok();
    management.settled("default", "NeedsRebuild");
    engine(&format!("rm -f {name}-control-plane")).ok();
    eventually(|| engine(&format!("ps -q --filter name={name}-control-plane")), |id| !id.is_empty());

    management.kubectl("delete clusters.rkind.dev -A --all --timeout=120s").ok();
    eventually(|| management.kubectl("get secrets -o name"), |secrets| !secrets.contains("dev-kubeconfig"));
    assert_eq!(engine_objects(), before);
}
