//! Faults, and the way back from each.

use std::process::Command;

use serde_json::json;

use crate::support::{Background, Cluster, eventually, run, shape};

#[test]
fn the_only_control_plane_returns_with_its_data_or_not_at_all() {
    let cluster = Cluster::running("sole", &json!({}));
    cluster.store_data("@-control-plane");
    let identity = || (cluster.kubectl("get nodes -o jsonpath={..uid}").ok(), cluster.kubeconfig());
    let before = identity();
    for fault in ["pause", "kill", "rm -f"] {
        cluster.engine(&format!("{fault} @-control-plane"));
        cluster.change(&json!({}));
        assert_eq!(identity(), before, "after {fault}");
        cluster.assert_data();
    }
    let journal = cluster.engine("exec @-control-plane journalctl -u kubelet");
    assert!(journal.contains("Started kubelet") && !journal.contains("NetworkPluginNotReady"), "{journal}");

    let running = || cluster.engine("ps -q --filter name=@");
    cluster.change(&json!({"stopped": true}));
    assert_eq!(running(), "");
    cluster.rkind("start @").ok();
    cluster.assert_data();
    cluster.rkind("stop @").ok();
    assert_eq!(running(), "");
    cluster.change(&json!({}));
    cluster.assert_data();

    cluster.lose_node("@-control-plane");
    cluster.try_apply(&json!({}), "").fails_with(&["the last copy of etcd's data", "--allow-data-loss"]);
    assert_eq!(running(), "");
}

#[test]
fn lost_nodes_rejoin_afresh_down_to_the_last_copy_of_etcd() {
    let cluster = Cluster::running("lost", &shape(3, 1));
    cluster.store_data("@-control-plane2");
    for fault in ["pause", "stop", "rm -f"] {
        cluster.engine(&format!("{fault} @-external-load-balancer"));
        cluster.change(&shape(3, 1));
        cluster.assert_data();
    }
    for lost in [["@-control-plane", "@-worker"], ["@-control-plane", "@-control-plane3"]] {
        let uid = || cluster.kubectl(&format!("get node {} -o jsonpath={{.metadata.uid}}", lost[1])).ok();
        let before = uid();
        lost.iter().for_each(|node| cluster.lose_node(node));
        cluster.heal();
        assert!(cluster.etcd_members("@-control-plane") == 3 && uid() != before);
        cluster.assert_data();
        cluster.assert_reaches_keeper(lost[1]);
    }
}

#[test]
fn certificates_that_have_expired_or_soon_will_are_renewed() {
    let cluster = Cluster::running("expired", &json!({}));
    cluster.store_data("@-control-plane");
    let shorten = |period: &str| {
        let config = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": "v1.34.0", "certificateValidityPeriod": period});
        cluster.engine(&format!("exec @-control-plane -- echo '{config}' >/run/short.yaml && kubeadm certs renew all --config /run/short.yaml && sleep 2"));
        cluster.rkind("export kubeconfig @").ok();
    };
    // kubeadm dates them back by five minutes, so this is the last third of their life.
    shorten("140s");
    cluster.kubectl("get nodes").ok();
    cluster.change(&json!({}));
    assert!(cluster.engine("exec @-control-plane kubeadm certs check-expiration").matches(" 364d ").count() > 8);

    shorten("1s");
    assert_ne!(cluster.kubectl("get nodes").code, Some(0));
    cluster.change(&json!({}));
    assert!(!cluster.engine("exec @-control-plane kubeadm certs check-expiration").contains("<invalid>"));
    cluster.assert_data();
}

#[test]
fn watch_follows_edits_and_faults_and_outlives_a_broken_edit() {
    let cluster = Cluster::running("watch", &json!({}));
    cluster.store_data("@-control-plane");
    let log = std::fs::File::create(cluster.path("log")).unwrap();
    let mut watch = Background(cluster.command("apply -f cluster.yaml --watch").stderr(log).spawn().unwrap());
    let logged = |words: &str| eventually(|| run(&mut cluster.program("cat", "log"), ""), |log| log.contains(words));
    logged("unchanged");
    cluster.write(&shape(1, 1));
    logged("ready in");
    assert_eq!(cluster.nodes().len(), 2);
    std::fs::write(cluster.path("cluster.yaml"), "spec: [").unwrap();
    logged("error:");
    cluster.engine("rm -f @-control-plane");
    eventually(|| cluster.rkind("get cluster @"), |status| status.contains("Converged"));
    cluster.assert_data();
    assert!(watch.0.try_wait().unwrap().is_none());
}

#[test]
#[ignore = "restarts the lab's engine"]
fn clusters_and_a_watch_outlive_a_restart_of_the_engine() {
    let (stopped, watched, three) = (
        Cluster::running("stopped", &json!({})),
        Cluster::running("watched", &json!({})),
        Cluster::running("reboot", &shape(3, 0)),
    );
    stopped.rkind("stop @").ok();
    three.store_data("@-control-plane3");
    watched.store_data("@-control-plane");
    let _watch = Background(watched.command("apply -q -f cluster.yaml --watch").spawn().unwrap());
    for verb in ["stop", "up"] {
        run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/lab/lab")).arg(verb), "").ok();
    }
    eventually(|| three.kubectl("get --raw /readyz"), |_| true);
    eventually(|| three.rkind("get cluster @"), |status| status.contains("Converged"));
    three.assert_data();
    assert_eq!(stopped.engine("ps -q --filter name=@"), "");
    watched.engine("rm -f @-control-plane");
    eventually(|| watched.rkind("get cluster @"), |status| status.contains("Converged"));
    watched.assert_data();
}
