//! New clusters of each shape and family.

use serde_json::{Value, json};

use crate::support::{Cluster, engine, engine_objects, eventually, shape};

fn lives_and_leaves_nothing(stem: &str, spec: &Value, server: &str, client: &str, look: impl Fn(&Cluster)) {
    let before = engine_objects();
    let cluster = Cluster::running(stem, spec);
    let status: Value = serde_json::from_str(&cluster.rkind("get cluster @ -o json").ok()).unwrap();
    assert_eq!(status["status"]["conditions"][0]["status"], "True", "{status}");
    cluster.kubectl("wait --for=condition=Ready nodes --all --timeout=0").ok();
    cluster.store_data(server);
    cluster.assert_reaches_keeper(client);
    look(&cluster);

    let state = || (cluster.engine("ps --filter name=@ --format {{.ID}}"), engine_objects(), cluster.kubeconfig());
    let (earlier, again) = (state(), cluster.rkind("apply -f cluster.yaml"));
    assert_eq!((again.stderr, state()), (cluster.expand("@: ready, unchanged\n"), earlier));

    cluster.rkind("delete -f cluster.yaml").ok();
    cluster.assert_gone();
    assert_eq!(engine_objects(), before);
}

#[test]
fn one_node() {
    let spec = json!({"networking": {"dnsSearch": ["a.example"]}});
    lives_and_leaves_nothing("one", &spec, "@-control-plane", "@-control-plane", |cluster| {
        assert!(cluster.kubectl("exec deploy/keeper -- cat /etc/resolv.conf").ok().contains("cluster.local a.example"));
        assert_eq!(cluster.object("-n kube-system deployment coredns")["spec"]["replicas"], 2);
        assert!(
            cluster.rkind("get kubeconfig @ --internal").ok().contains(&cluster.expand("https://@-apiserver:6443"))
        );
        if std::env::var_os("RKIND_LAB").is_some() {
            cluster.kubectl("exec deploy/keeper -- test -e /upper -a -e /bin/sh -a ! -e /bin/vi").ok();
        }
        cluster.rkind("cache prune").ok();
        assert!(cluster.rkind("cache list").ok().contains(&cluster.name));
        let cached =
            cluster.engine("exec @-control-plane -- ! touch /kind/cache/a && tar -tf /kind/cache/rkind/var.tar");
        assert!(cached.contains("containerd") && !cached.contains("pki") && !cached.contains("etcd"), "{cached}");
        assert!(cluster.rkind("doctor").ok().contains("ok      cgroup controllers"));
        // kubeadm's own commands still understand the node.
        cluster.engine("exec @-control-plane kubeadm token create --print-join-command");
    });
}

#[test]
fn a_control_plane_and_two_workers() {
    lives_and_leaves_nothing("workers", &shape(1, 2), "@-worker", "@-worker2", |cluster| {
        assert_eq!(cluster.nodes(), ["control-plane", "worker", "worker2"]);
        assert_eq!(cluster.engine("exec @-worker ls /etc/kubernetes/pki"), "ca.crt");
    });
}

#[test]
fn three_control_planes_with_both_families() {
    let spec = json!({"nodes": [{"replicas": 3}], "networking": {"ipFamily": "dual"}});
    lives_and_leaves_nothing("three", &spec, "@-control-plane2", "@-control-plane3", |cluster| {
        assert_eq!(cluster.etcd_members("@-control-plane"), 3);
        let phases = || cluster.kubectl("-n kube-system get pods -l tier=control-plane -o jsonpath={..phase}");
        eventually(phases, |phases| phases.matches("Running").count() == 12);
        assert_eq!(cluster.object("pods -l app=keeper")["items"][0]["status"]["podIPs"].as_array().unwrap().len(), 2);
    });
}

#[test]
fn ipv6_on_a_network_of_its_own() {
    let spec = json!({"nodes": shape(1, 1)["nodes"], "networking": {"ipFamily": "ipv6", "nodeSubnet": "10.213.77.0/24,fd00:213:77::/64"}});
    lives_and_leaves_nothing("six", &spec, "@-worker", "@-control-plane", |cluster| {
        assert!(
            cluster
                .kubectl("get node @-worker -o jsonpath={.status.addresses[0].address}")
                .ok()
                .starts_with("fd00:213:77::")
        );
        assert!(cluster.kubeconfig().contains("https://[::1]:"));
    });
}

#[test]
fn where_the_engine_refuses_ipv6_only_a_cluster_that_needs_it_fails() {
    let cluster = Cluster::named("nosix");
    // No interface can have an address in a multicast range.
    let on = |family| json!({"networking": {"ipFamily": family, "nodeSubnet": "10.213.78.0/24,ff05::/64"}});
    cluster.try_apply(&on("dual"), "").fails_with(&["has no IPv6", "`ipFamily: dual`"]);
    cluster.try_apply(&on("ipv4"), "").ok();
    let network = cluster.engine("network ls -q --filter label=rkind.dev/cluster=@");
    assert_eq!(engine(&format!("network inspect -f {{{{.EnableIPv6}}}} {network}")).ok(), "false");
}

#[test]
fn without_a_cni_it_returns_and_says_what_is_left() {
    let cluster = Cluster::named("nocni");
    // With two mistakes that configs carry for years: a misspelt field, and a flag that is long gone.
    let patches = [
        "kind: KubeletConfiguration\nmaxPod: 5",
        "kind: ClusterConfiguration\ncontrollerManager: {extraArgs: {port: '0'}}",
    ];
    let networking = json!({"disableDefaultCNI": true, "kubeProxyMode": "none"});
    // With a mount below `/var`, the node does without the cache.
    let odd = "a \"b\" 'c' {{d}} $e";
    std::fs::create_dir_all(cluster.path(odd).join("inside")).unwrap();
    let nodes = json!([{"extraMounts": [{"hostPath": odd, "containerPath": format!("/var/lib/own/{odd}")}]}]);
    let ran =
        cluster.try_apply(&json!({"networking": networking, "kubeadmConfigPatches": patches, "nodes": nodes}), "");
    cluster.engine("exec @-control-plane test ! -e /kind/cache");
    assert_eq!(
        cluster.engine("exec @-control-plane find /var/lib/own -name inside -printf %P"),
        format!("{odd}/inside")
    );
    assert_eq!(
        ["a patch sets `maxPod`", "the flag `port`"].map(|words| ran.stderr.matches(words).count()),
        [1, 1],
        "{ran:?}"
    );
    assert!(ran.code == Some(0) && ran.stderr.contains("once you install a CNI"), "{}", ran.stderr);
    assert_eq!(cluster.kubectl("get daemonsets -A -o name").ok(), "");
    cluster.kubectl("run accepted --image=none").ok();
}
