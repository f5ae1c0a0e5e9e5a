//! Each failure names its cause, and `delete` clears up after it.

use serde_json::json;

use crate::support::{Cluster, engine, engine_objects, node_image, run, shape};

#[test]
fn what_the_host_would_refuse_is_found_before_anything_is_made() {
    let (cluster, holder) = (Cluster::named("host"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (before, port) = (engine_objects(), holder.local_addr().unwrap().port());
    let node = json!({"extraPortMappings": [{"containerPort": 80, "hostPort": port}], "extraMounts": [{"hostPath": "absent", "containerPath": "/a"}]});
    cluster.try_apply(&json!({"nodes": [node]}), "").fails_with(&[
        "cluster.yaml:1:",
        &format!("host port {port}/TCP"),
        "/absent` does not exist",
    ]);
    assert!(engine_objects() == before && !cluster.path("absent").exists());
}

#[test]
fn a_missing_image() {
    let cluster = Cluster::named("image");
    let image = format!("127.0.0.1:{}/absent:v1.34.3", crate::support::free_port());
    cluster.try_apply(&json!({"image": image}), "").fails_with(&[&format!("cannot pull `{image}`"), "fix:"]);
    cluster.assert_gone();
}

#[test]
fn a_node_that_dies_at_boot() {
    let cluster = Cluster::named("dies");
    std::fs::write(cluster.path("entrypoint"), "#!/bin/sh\necho last words\nexit 7\n").unwrap();
    std::fs::set_permissions(cluster.path("entrypoint"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let spec =
        json!({"nodes": [{"extraMounts": [{"hostPath": "entrypoint", "containerPath": "/usr/local/bin/entrypoint"}]}]});
    cluster.try_apply(&spec, "").fails_with(&["-control-plane` exited with code 7", "| last words"]);
    cluster.rkind("delete cluster @").ok();
    cluster.assert_gone();

    let created = run(cluster.command("create cluster --config cluster.yaml").env("TMPDIR", cluster.folder.path()), "");
    let folder = created.stderr.split('`').find(|part| part.contains("rkind-logs-")).unwrap();
    let log = std::fs::read_to_string(cluster.expand(&format!("{folder}/@-control-plane/serial.log"))).unwrap();
    assert!(log.contains("last words"));
    cluster.assert_gone();
}

#[test]
fn a_component_that_cannot_start_is_named_with_its_error() {
    let patch = "kind: ClusterConfiguration\ncontrollerManager: {extraArgs: {no-such-flag: '1'}}";
    let spec = json!({"nodes": shape(1, 1)["nodes"], "kubeadmConfigPatches": [patch]});
    Cluster::named("crash").try_apply(&spec, "").fails_with(&["kube-controller-manager on `", "no-such-flag"]);
}

#[test]
fn a_timeout_lists_what_is_pending() {
    let cluster = Cluster::named("slow");
    // With no room for pods, DNS never answers.
    let spec = json!({"nodes": [{"taints": [{"key": "closed", "effect": "NoSchedule"}]}]});
    let create = || cluster.rkind("create cluster --config cluster.yaml --wait 25s --retain");
    cluster.write(&spec);
    create().fails_with(&["timed out after 25s; still pending:\n  | wait until the cluster is usable: ", "DNS"]);
    cluster.rkind("delete cluster @").ok();
    cluster.assert_gone();
}

#[test]
fn a_cluster_of_kinds_is_listed_and_deleted_but_not_changed() {
    let cluster = Cluster::named("foreign");
    let labels = "--label io.x-k8s.kind.cluster=@ --label io.x-k8s.kind.role=control-plane";
    engine(&format!("{} {}", cluster.expand(&format!("create --name @-control-plane {labels}")), node_image())).ok();
    cluster.try_apply(&json!({}), "--allow-data-loss").fails_with(&["kind made the cluster"]);
    assert!(cluster.rkind("get clusters -o name").ok().lines().any(|line| line == cluster.name));
    cluster.rkind("delete cluster @").ok();
    cluster.assert_gone();
}

#[test]
fn a_later_format_is_refused() {
    let cluster = Cluster::named("later");
    cluster.engine("volume create --label rkind.dev/cluster=@ --label rkind.dev/format=2 @");
    let refusal = cluster.try_apply(&json!({}), "--allow-data-loss");
    cluster.engine("volume rm @");
    refusal.fails_with(&["they have format 2", "or a later one"]);
}
