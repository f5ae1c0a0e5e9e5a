//! The local registry, mirrors, caches, logins, private CAs and proxies.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::{Cluster, Container, certificates, engine, engine_command, eventually, free_port, run};

/// The user `me`, with the password `hunter2`.
const HTPASSWD: &str = "me:$2b$04$f9LsigqgWPgkpRgPUCu.1OzY0vM2/4cyBCfYp6xRcNfd7NW0yAL46";

fn push(image: &str) -> String {
    format!("push {} {image}", crate::support::by_engine("", "--tls-verify=false"))
}

fn start(cluster: &Cluster, name: &str, image: &str) {
    let container = json!({"name": "app", "image": image, "imagePullPolicy": "Always", "args": ["version"]});
    cluster.create(&json!([{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"restartPolicy": "Never", "containers": [container]}}]));
}

#[track_caller]
fn runs(cluster: &Cluster, name: &str, image: &str) {
    start(cluster, name, image);
    eventually(|| cluster.kubectl(&format!("logs {name}")), |log| log.starts_with("rkind v"));
}

#[track_caller]
fn fails(cluster: &Cluster, name: &str, image: &str, cause: &str) {
    start(cluster, name, image);
    eventually(
        || cluster.kubectl(&format!("get events --field-selector involvedObject.name={name}")),
        |events| events.contains(cause),
    );
    cluster.kubectl(&format!("delete pod {name} --force")).ok();
}

/// Two registries with a private CA, which serve what the cluster's own holds. The first takes a password.
fn mirrors_beside(cluster: &Cluster) -> [Container; 2] {
    let network = cluster.engine("inspect -f {{.HostConfig.NetworkMode}} @-registry");
    let (locked, open) = (cluster.expand("@-locked"), cluster.expand("@-open"));
    let (authority, [of_locked, of_open]) = certificates([&locked, &open]);
    std::fs::write(cluster.path("ca.pem"), authority).unwrap();
    let login = json!({"auth": {"htpasswd": {"realm": "private", "path": "/etc/distribution/htpasswd"}}});
    [(locked, of_locked, login), (open, of_open, json!({}))].map(|(name, (certificate, key), mut config)| {
        config["version"] = "0.1".into();
        config["storage"] = json!({"filesystem": {"rootdirectory": "/var/lib/registry"}});
        config["http"] = json!({"addr": ":5000", "tls": {"certificate": "/etc/distribution/tls.crt", "key": "/etc/distribution/tls.key"}});
        let folder = cluster.path(&name);
        std::fs::create_dir(&folder).unwrap();
        for (file, text) in [("config.yml", config.to_string()), ("tls.crt", certificate), ("tls.key", key), ("htpasswd", HTPASSWD.into())] {
            std::fs::write(folder.join(file), text).unwrap();
        }
        let mounts = format!("-v rkind_@_registry:/var/lib/registry:ro -v {}:/etc/distribution:ro", folder.display());
        Container::run(&name, &cluster.expand(&format!("--network {network} {mounts} {}", rkind::model::images::REGISTRY)))
    })
}

#[test]
fn pods_pull_from_the_local_registry_a_private_mirror_and_a_cache() {
    let (cluster, port) = (Cluster::running("pull", &json!({})), free_port());
    let with = |mut spec: Value| {
        spec["registry"] = json!({"port": port});
        spec
    };
    cluster.change(&with(json!({})));
    let pushed = format!("localhost:{port}/team/app:1");
    cluster.engine(&format!("tag {} {pushed}", cluster.own_image("1", &[])));
    cluster.engine(&push(&pushed));
    runs(&cluster, "local", &pushed);
    assert!(
        cluster
            .kubectl("-n kube-public get configmap local-registry-hosting -o yaml")
            .ok()
            .contains(&format!("host: localhost:{port}"))
    );
    assert_eq!(cluster.engine("port @-registry"), format!("5000/tcp -> 127.0.0.1:{port}"));

    let [locked, open] = mirrors_beside(&cluster);
    let host = format!("{}:5000", locked.0);
    fails(&cluster, "untrusted", &format!("{host}/team/app:1"), "unknown authority");
    std::fs::write(cluster.path("password"), "hunter2\r\n").unwrap();
    let mirrored = json!({"host": "mirrored.invalid", "mirrors": [format!("https://{host}")]});
    let login = json!({"host": host, "username": "me", "passwordFrom": "password"});
    cluster.change(&with(json!({"registries": [mirrored, login], "certificateAuthorities": ["ca.pem"]})));
    runs(&cluster, "mirrored", "mirrored.invalid/team/app:1");
    assert!(!cluster.rkind("get cluster @ -o yaml").ok().contains("hunter2"));
    drop(locked);

    // A new cluster fills the cache, and the one after it downloads no layer.
    let host = format!("{}:5000", open.0);
    let cached = json!({"host": "cached.invalid", "mirrors": [format!("https://{host}")], "cache": true});
    let user = Cluster::running(
        "cached",
        &json!({"registries": [cached], "certificateAuthorities": [cluster.path("ca.pem")]}),
    );
    runs(&user, "first", "cached.invalid/team/app:1");
    user.rkind("delete cluster @").ok();
    let downloads = || engine(&format!("logs {}", open.0)).stdout.matches("GET /v2/team/app/blobs/").count();
    let before = downloads();
    user.heal();
    runs(&user, "second", "cached.invalid/team/app:1");
    assert!(before > 0 && downloads() == before);
    drop(open);
    // Without its upstream the cache cannot start, which must not fail an apply.
    let cache = user.engine("ps -q --filter name=@-cache-");
    user.engine(&format!("restart {cache}"));
    eventually(|| engine(&format!("inspect -f {{{{.RestartCount}}}} {cache}")), |count| count != "0");
    user.heal();

    let caches = user.rkind("cache list").ok();
    let volume = caches.lines().find(|line| line.contains(&host)).unwrap().split(' ').next().unwrap().to_owned();
    drop(user);
    cluster.change(&json!({}));
    assert_eq!(
        cluster.engine("ps -a --filter label=rkind.dev/cluster=@ --format {{.Names}}"),
        cluster.expand("@-control-plane")
    );
    cluster.kubectl("-n kube-public get configmap local-registry-hosting").fails_with(&["not found"]);
    cluster.rkind("delete cluster @").ok();
    cluster.engine(&format!("volume rm {volume}"));
    cluster.assert_gone();
}

#[test]
#[ignore = "listens on the lab's bridge"]
fn a_proxy_is_set_on_a_running_cluster() {
    let cluster = Cluster::running("proxy", &json!({}));
    let gateway = cluster.engine("exec @-control-plane -- ip -4 route show default | cut -d ' ' -f 3");
    let proxy = std::net::TcpListener::bind((gateway, 0)).unwrap();
    cluster.change(&json!({"proxy": {"https": format!("http://me:hunter2@{}", proxy.local_addr().unwrap())}}));
    assert!(!cluster.rkind("get cluster @ -o yaml").ok().contains("hunter2"));
    let (sender, asked) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(BufReader::new(proxy.accept().unwrap().0).lines().next().unwrap().unwrap()));
    start(&cluster, "far", "far.invalid/app:1");
    assert_eq!(asked.recv_timeout(std::time::Duration::from_secs(120)).unwrap(), "CONNECT far.invalid:443 HTTP/1.1");
}

#[test]
fn a_missing_image_is_pulled_with_the_users_login() {
    let (cluster, port) = (Cluster::named("login"), free_port());
    let login = json!({"htpasswd": {"realm": "private", "path": "/etc/distribution/htpasswd"}});
    let config = json!({"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": ":5000"}, "auth": login});
    let (folder, host) = (cluster.folder.path(), format!("127.0.0.1:{port}"));
    let logins = json!({"auths": {&host: {"auth": "bWU6aHVudGVyMg=="}}});
    for (file, text) in
        [("config.yml", config.to_string()), ("htpasswd", HTPASSWD.into()), ("config.json", logins.to_string())]
    {
        std::fs::write(cluster.path(file), text).unwrap();
    }
    let options =
        format!("-p {host}:5000 -v {}:/etc/distribution:ro {}", folder.display(), rkind::model::images::REGISTRY);
    let _registry = Container::run(&cluster.expand("@-private"), &options);
    let image = format!("{host}/private:v1.34.3");
    engine(&format!(
        "tag {} {image}",
        cluster.import_image("1", &[(cluster.path("htpasswd"), "/file".into())], "/none")
    ))
    .ok();
    eventually(|| run(engine_command(&push(&image)).env("DOCKER_CONFIG", folder), ""), |_| true);
    engine(&format!("rmi {image}")).ok();

    cluster.try_apply(&json!({"image": image}), "").fails_with(&["cannot pull", "your login"]);
    // That it is no node image can be seen only once it has been pulled.
    run(cluster.command("apply -f cluster.yaml").env("DOCKER_CONFIG", folder), "")
        .fails_with(&[&format!("pull {image}: done"), "is not a kind node image"]);
}
