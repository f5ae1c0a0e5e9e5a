//! Edits of a running cluster.

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::support::{Cluster, eventually, free_port, pod_image, shape};

/// Without those that Kubernetes sets and lifts in its own time.
fn taints(cluster: &Cluster, node: &str) -> String {
    let keys = cluster.kubectl(&format!("get node {node} -o jsonpath={{.spec.taints[*].key}}")).ok();
    keys.split(' ').filter(|key| !key.starts_with("node.kubernetes.io/")).collect::<Vec<_>>().join(" ")
}

#[test]
fn workers_come_and_go() {
    let cluster = Cluster::running("scale", &shape(1, 0));
    cluster.store_data("@-control-plane");
    cluster.change(&shape(1, 3));
    assert_eq!(taints(&cluster, "@-control-plane"), "node-role.kubernetes.io/control-plane");
    cluster.assert_reaches_keeper("@-worker3");

    let (labels, container) =
        (json!({"app": "held"}), json!({"name": "held", "image": pod_image(), "command": ["sleep", "1d"]}));
    let pod =
        json!({"nodeName": cluster.expand("@-worker3"), "terminationGracePeriodSeconds": 1, "containers": [container]});
    cluster.create(&json!([
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "held", "labels": labels}, "spec": pod},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "held"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": labels}}},
    ]));
    cluster.kubectl("wait --for=condition=Ready pod/held --timeout=120s").ok();
    cluster.try_apply(&shape(1, 2), "--timeout 15s").fails_with(&[
        "timed out",
        "the pod `default/held`",
        "disruption budget",
    ]);
    cluster.change(&shape(1, 3));
    assert_eq!(cluster.object("node @-worker3")["spec"]["unschedulable"], Value::Null);
    cluster.kubectl("delete poddisruptionbudget held").ok();

    cluster.serve("scratch", "@-worker");
    cluster.kubectl("rollout status deploy/scratch --timeout=120s").ok();
    cluster.try_apply(&shape(1, 0), "").fails_with(&["the claim `default/scratch`", "--allow-data-loss"]);
    assert_eq!(cluster.nodes().len(), 4);
    cluster.change(&shape(1, 1));
    cluster.try_apply(&shape(1, 0), "--allow-data-loss").ok();
    assert_eq!(
        (cluster.nodes(), taints(&cluster, "@-control-plane")),
        (vec!["control-plane".to_owned()], String::new())
    );
    assert_eq!(cluster.engine("volume ls -q --filter name=@-worker"), "");
    cluster.assert_data();
}

#[test]
fn one_control_plane_becomes_three_and_one_again() {
    let cluster = Cluster::running("grow", &shape(1, 1));
    cluster.store_data("@-worker");
    let kubeconfig = cluster.kubeconfig();
    for (count, elects) in [(3, true), (1, false)] {
        cluster.change(&shape(count, 1));
        assert_eq!(
            (cluster.etcd_members("@-control-plane"), cluster.nodes().len(), cluster.kubeconfig()),
            (count, count + 1, kubeconfig.clone())
        );
        assert!(
            cluster
                .engine("exec @-control-plane cat /etc/kubernetes/manifests/kube-scheduler.yaml")
                .contains(&format!("--leader-elect={elects}"))
        );
        cluster.assert_data();
        cluster.assert_reaches_keeper("@-control-plane");
    }
}

#[test]
fn a_nodes_settings_change_in_place() {
    let with = |worker: Value| json!({"nodes": [{}, worker]});
    let cluster = Cluster::running(
        "node",
        &with(
            json!({"role": "worker", "labels": {"a": "1", "b": "1"}, "taints": [{"key": "own", "effect": "NoSchedule"}]}),
        ),
    );
    cluster.store_data("@-worker");
    cluster.kubectl("label node @-worker theirs=1").ok();
    cluster.kubectl("taint node @-worker theirs:PreferNoSchedule").ok();
    let container = cluster.engine("inspect -f {{.Id}} @-worker");
    cluster.change(&with(json!({"role": "worker", "labels": {"a": "2", "node-role.kubernetes.io/batch": ""}})));
    let labels = &cluster.object("node @-worker")["metadata"]["labels"];
    assert_eq!(
        ["a", "b", "theirs", "node-role.kubernetes.io/batch"].map(|key| labels[key].as_str()),
        [Some("2"), None, Some("1"), Some("")]
    );
    assert_eq!(
        (taints(&cluster, "@-worker"), cluster.engine("inspect -f {{.Id}} @-worker")),
        ("theirs".to_owned(), container)
    );

    let port = free_port();
    std::fs::create_dir(cluster.path("shared")).unwrap();
    std::fs::write(cluster.path("shared/note"), "from the host").unwrap();
    cluster
        .kubectl(r#"patch service keeper -p {"spec":{"type":"NodePort","ports":[{"port":80,"nodePort":30080}]}}"#)
        .ok();
    cluster.change(&with(json!({
        "role": "worker",
        "extraPortMappings": [{"containerPort": 30080, "hostPort": port, "listenAddress": "127.0.0.1"}],
        "extraMounts": [{"hostPath": "shared", "containerPath": "/shared", "readOnly": true}],
        "resources": {"cpu": "1", "memory": "1Gi"},
    })));
    cluster.assert_data();
    cluster.assert_reaches_keeper("@-worker");
    let (mut stream, mut page) = (std::net::TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream.write_all(b"GET /word HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut page)).unwrap();
    assert!(page.trim().ends_with(&cluster.name), "{page}");
    assert_eq!(cluster.engine("exec @-worker -- ! touch /shared/new 2>/dev/null && cat /shared/note"), "from the host");
    assert_eq!(cluster.kubectl("get node @-worker -o jsonpath={.status.allocatable['cpu','memory']}").ok(), "1 1Gi");
    assert_eq!(
        cluster.engine("inspect -f {{.HostConfig.CpuQuota}},{{.HostConfig.Memory}} @-worker"),
        "100000,1073741824"
    );
}

#[test]
fn settings_roll_through_the_nodes_and_bad_ones_are_rolled_back() {
    let cluster = Cluster::running("roll", &shape(1, 1));
    cluster.store_data("@-worker");
    let good = json!({
        "nodes": shape(1, 1)["nodes"],
        "featureGates": {"MutatingAdmissionPolicy": true},
        "runtimeConfig": {"admissionregistration.k8s.io/v1beta1": "true"},
        "kubeadmConfigPatches": ["kind: KubeletConfiguration\nmaxPods: 42"],
        "containerdConfigPatches": ["[plugins.\"io.containerd.grpc.v1.cri\".registry.configs.r.auth]\nusername = 'me'\npassword = 'hunter2'"],
    });
    cluster.change(&good);
    cluster.kubectl("get mutatingadmissionpolicies").ok();
    eventually(|| cluster.kubectl("get nodes -o jsonpath={..capacity.pods}"), |pods| pods == "42 42");
    assert!(
        cluster
            .kubectl("-n kube-system get configmap kube-proxy kubeadm-config -o yaml")
            .ok()
            .matches("MutatingAdmissionPolicy")
            .count()
            > 2
    );
    assert!(cluster.engine("exec @-worker containerd config dump").contains("hunter2"));
    assert!(
        !(cluster.rkind("get cluster @ -o yaml").ok() + &cluster.engine("inspect @-worker rkind_@_record"))
            .contains("hunter2")
    );

    for (patch, component, cause) in [
        ("kind: ClusterConfiguration\napiServer: {extraArgs: {no-such-flag: '1'}}", "kube-apiserver", "no-such-flag"),
        (
            "kind: JoinConfiguration\nnodeRegistration: {kubeletExtraArgs: {no-such-flag: '1'}}",
            "kubelet",
            "no-such-flag",
        ),
        ("kind: KubeProxyConfiguration\nnodePortAddresses: [nowhere]", "kube-proxy", "nowhere"),
    ] {
        let mut bad = good.clone();
        bad["kubeadmConfigPatches"].as_array_mut().unwrap().push(patch.into());
        cluster.try_apply(&bad, "").fails_with(&["was rolled back", &format!("{component} on `"), cause]);
        cluster.write(&good);
        cluster.rkind("diff -f cluster.yaml").ok();
        cluster.assert_data();
    }

    // The record lacks the password, and `start` must not write it back.
    cluster.rkind("stop @").ok();
    cluster.rkind("start @").ok();
    cluster.rkind("diff -f cluster.yaml").ok();
    cluster.assert_data();
}

#[test]
fn what_cannot_change_in_place_is_blocked_until_data_loss_is_allowed() {
    let cluster = Cluster::running("fixed", &json!({}));
    cluster.store_data("@-control-plane");
    let moved = json!({"networking": {"podSubnet": "10.50.0.0/16"}});
    cluster.try_apply(&moved, "").fails_with(&["networking.podSubnet cannot change", "for life", "--allow-data-loss"]);
    cluster.assert_data();
    cluster.try_apply(&moved, "--allow-data-loss").ok();
    assert_eq!(cluster.kubectl("get nodes -o jsonpath={..podCIDR}").ok(), "10.50.0.0/24");
    cluster.kubectl("get configmap kept").fails_with(&["not found"]);
}

#[test]
fn the_cgroup_driver_changes_on_a_running_cluster() {
    let cluster = Cluster::running("driver", &json!({}));
    cluster.store_data("@-control-plane");
    cluster.assert_driver("systemd");
    cluster.change(&json!({"cgroupDriver": "cgroupfs"}));
    cluster.assert_data();
    cluster.assert_driver("cgroupfs");
}
