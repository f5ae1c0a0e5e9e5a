//! An engine on another machine, behind mutual TLS.

use serde_json::json;

use crate::support::{Cluster, Container, free_port, run};

#[test]
#[ignore = "relays the lab's socket"]
fn a_remote_engine_needs_an_address_that_reaches_the_api() {
    let (cluster, port) = (Cluster::named("remote"), free_port());
    let machine = cluster.engine("network inspect bridge -f {{range(.IPAM.Config)}}{{.Gateway}}{{end}}");
    let (authority, [server, client]) = crate::support::certificates([&machine, "client"]);
    let socket = std::env::var("DOCKER_HOST").unwrap().replace("unix://", "");
    let relay = format!(
        "defaults\n timeout connect 5s\n timeout client 10m\n timeout server 10m\nlisten engine\n \
         bind {machine}:{port} ssl crt /tls/server.pem ca-file /tls/ca.pem verify required\n server engine unix@/engine\n"
    );
    for (file, text) in [
        ("ca.pem", authority),
        ("server.pem", server.0 + &server.1),
        ("cert.pem", client.0),
        ("key.pem", client.1),
        ("relay.cfg", relay),
    ] {
        std::fs::write(cluster.path(file), text).unwrap();
    }
    let folder = cluster.folder.path().display();
    let mounts =
        format!("-v {folder}:/tls -v {folder}/relay.cfg:/usr/local/etc/haproxy/haproxy.cfg -v {socket}:/engine");
    let _relay = Container::run(
        &cluster.expand("@-relay"),
        &format!("--network host {mounts} {}", rkind::model::images::BALANCER),
    );
    let remotely = |line: &str| {
        let variables = [
            ("DOCKER_HOST", format!("tcp://{machine}:{port}")),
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
