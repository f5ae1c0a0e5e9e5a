//! The lab's engine as if on another machine, behind mutual TLS.

use super::{Cluster, Container, certificates, free_port};

/// The `kubectl` arguments that make the Secret `keys` from a relay's files.
pub const CREATE_SECRET: &str =
    "create secret generic keys --from-file=ca.crt=ca.pem --from-file=tls.crt=cert.pem --from-file=tls.key=key.pem";

pub struct Relay {
    pub machine: String,
    pub endpoint: String,
    _container: Container,
}

impl Relay {
    pub fn start(cluster: &Cluster) -> Self {
        Self::to(cluster, &std::env::var("DOCKER_HOST").unwrap())
    }

    /// Leaves `ca.pem`, `cert.pem` and `key.pem` in the cluster's folder.
    pub fn to(cluster: &Cluster, engine: &str) -> Self {
        let port = free_port();
        let machine = cluster.engine("network inspect bridge -f {{range(.IPAM.Config)}}{{.Gateway}}{{end}}");
        let (authority, [server, client]) = certificates([&machine, "client"]);
        let socket = engine.replace("unix://", "");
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
        let _container = Container::run(
            &cluster.expand("@-relay"),
            &format!("--network host {mounts} {}", rkind::model::images::BALANCER),
        );
        Self { endpoint: format!("tcp://{machine}:{port}"), machine, _container }
    }
}
