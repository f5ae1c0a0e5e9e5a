//! An engine on another machine, behind mutual TLS; and rkind in a container beside the engine.

use serde_json::json;

use crate::support::relay::Relay;
use crate::support::{Cluster, engine, run};

#[test]
#[ignore = "relays the lab's socket"]
fn a_remote_engine_needs_an_address_that_reaches_the_api() {
    let cluster = Cluster::named("remote");
    let Relay { machine, endpoint, .. } = &Relay::start(&cluster);
    let folder = cluster.folder.path().display();
    let remotely = |line: &str| {
        let variables = [
            ("DOCKER_HOST", endpoint.clone()),
            ("DOCKER_TLS_VERIFY", "1".into()),
            ("DOCKER_CERT_PATH", folder.to_string()),
        ];
        run(cluster.command(line).envs(variables), "")
    };
    crate::support::eventually(|| remotely("get clusters"), |_| true);

    cluster.write(&json!({}));
    remotely("apply -f cluster.yaml")
        .fails_with(&[&format!("the engine is on `{machine}`"), "networking.apiServerAddress"]);
    cluster.write(&json!({"networking": {"apiServerAddress": "0.0.0.0"}}));
    remotely("apply -f cluster.yaml").ok();
    assert!(cluster.kubeconfig().contains(&format!("https://{machine}:")));
    assert_eq!(cluster.nodes(), ["control-plane"]);
}

#[test]
#[ignore = "mounts the lab's socket"]
fn from_a_container_the_api_is_reached_by_its_address_or_the_reason_is_given() {
    let (cluster, socket) = (Cluster::named("inside"), std::env::var("DOCKER_HOST").unwrap().replace("unix://", ""));
    cluster.write(&json!({}));
    let mounts = format!("-v {socket}:/var/run/docker.sock -v {}:/mnt", cluster.folder.path().display());
    let apply = format!("{} apply -f /mnt/cluster.yaml --kubeconfig /mnt/kubeconfig", cluster.own_image("1", &[]));
    engine(&format!("run --rm {mounts} {apply}")).fails_with(&["rkind runs in a container", "docker network connect"]);
    let network = cluster.engine("inspect -f {{.HostConfig.NetworkMode}} @-control-plane");
    engine(&format!("run --rm --network {network} {mounts} {apply}")).ok();
    assert!(!cluster.kubeconfig().contains("127.0.0.1") && cluster.nodes() == ["control-plane"]);
}
