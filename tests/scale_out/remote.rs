//! Engines behind TLS: the operator's default one, and one that a resource names.

use serde_json::json;

use crate::support::management::Management;
use crate::support::relay::{CREATE_SECRET, Relay};
use crate::support::{engine, engine_objects, eventually, node_image};

#[test]
fn resources_run_on_remote_engines_with_their_contents_and_are_upgraded() {
    let management = Management::running("far", &json!({}));
    let relay = Relay::start(&management);
    let before = engine_objects();
    management.kubectl(CREATE_SECRET).ok();
    management.install(&format!(
        "replicas=2,engines={{default,remote}},engine.endpoint={},engine.tlsSecret=keys",
        relay.endpoint
    ));

    management.try_create("default", json!({})).ok();
    management.settled("default", "Converged");
    assert_eq!(management.count_nodes("default"), 1);

    // The replica that stood by takes over from here.
    let leader = || management.kubectl("get lease rkind -o jsonpath={.spec.holderIdentity}");
    let first = leader().ok();
    management.kubectl(&format!("delete pod {first}")).ok();
    eventually(leader, |holder| !holder.is_empty() && holder != first);
    management.kubectl("delete clusters.rkind.dev dev --wait=false").ok();

    let remote = |endpoint: &str| json!({"remote": {"endpoint": endpoint, "tlsSecret": "keys"}});
    let image = management.import_image("app", &[(management.path("ca.pem"), "/file".into())], "/none");
    let mut spec = json!({
        "image": "rkind-lab/node:v1.33.4",
        "engine": remote(&relay.endpoint),
        "images": [image],
        "manifests": ["configmap/plain", "secret/hidden/object.json"],
    });
    management.try_create("team", spec.clone()).ok();
    for (name, kind) in [("plain", "configmap"), ("hidden", "secret generic")] {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        std::fs::write(management.path("object.json"), object.to_string()).unwrap();
        management.kubectl(&format!("-n team create {kind} {name} --from-file=object.json")).ok();
    }
    eventually(|| management.status("team", "conditions[0].message"), |message| message.contains("no Secret `keys`"));
    management.kubectl(&format!("-n team {CREATE_SECRET}")).ok();
    assert!(management.settled("team", "InvalidSpec").contains("networking.apiServerAddress"));
    spec["networking"] = json!({"apiServerAddress": relay.machine});
    management.try_create("team", spec.clone()).ok();
    management.settled("team", "Converged");
    let node = format!("{}-control-plane", management.status("team", "clusterName").ok());
    assert!(engine(&format!("exec {node} ctr -n k8s.io images list -q")).ok().contains(&image));

    spec["image"] = node_image().into();
    management.try_create("team", spec).ok();
    management.settled("team", "Converged");
    assert_eq!(management.through_secret("team", "get nodes -o jsonpath={..kubeletVersion}"), "v1.34.3");
    management.through_secret("team", "get configmaps plain hidden");

    engine(&format!("rm -f {node}")).ok();
    eventually(|| engine(&format!("ps -q --filter name={node}")), |id| !id.is_empty());

    // One that never reached its engine can be deleted, and so can one whose Secret goes with it.
    management.try_create("typo", json!({"engine": remote(&format!("tcp://{}:1", relay.machine))})).ok();
    management.settled("typo", "Retrying");
    management.kubectl("delete namespace team typo --wait=false").ok();
    eventually(|| management.kubectl("get clusters.rkind.dev -A -o name"), str::is_empty);
    assert_eq!(engine_objects(), before);
}
