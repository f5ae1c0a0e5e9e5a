//! The cgroup driver, and Kubernetes versions on both sides of each boundary.

use serde_json::json;

use crate::support::Cluster;

/// The driver of the kubelet and of containerd, by where a pod's process sits.
pub fn assert_driver(cluster: &Cluster, driver: &str) {
    let group =
        cluster.engine("exec @-control-plane -- grep kubepods /proc/$(pgrep -x httpd | head -n 1)/cgroup | head -n 1");
    let (under_slice, under_folder) =
        (group.contains("kubepods.slice/") && group.ends_with(".scope"), group.contains("/kubepods/"));
    assert_eq!((under_slice, under_folder), (driver == "systemd", driver == "cgroupfs"), "{group}");
    assert!(cluster.rkind("get cluster @").ok().contains(&format!("cgroupDriver is {driver}: ")));
}

#[test]
fn the_cgroup_driver_changes_on_a_running_cluster() {
    let cluster = Cluster::running("driver", &json!({}));
    cluster.store_data("@-control-plane");
    assert_driver(&cluster, "systemd");
    cluster.change(&json!({"cgroupDriver": "cgroupfs"}));
    cluster.assert_data();
    assert_driver(&cluster, "cgroupfs");
}
