//! Every Kubernetes version that the lab builds. Run by `make test-versions`.

#[path = "../support/mod.rs"]
mod support;
mod upgrades;

use serde_json::json;
use support::{Cluster, engine_command, run, shape};

fn image(version: &str) -> String {
    format!("rkind-lab/node:v{version}")
}

fn runs(version: &str, driver: Option<&str>, expected: &str) {
    let cluster = Cluster::running(
        "version",
        &json!({"image": image(version), "cgroupDriver": driver, "nodes": shape(1, 1)["nodes"]}),
    );
    cluster.store_data("@-control-plane");
    cluster.assert_reaches_keeper("@-worker");
    cluster.assert_driver(expected);
}

macro_rules! versions {
    ($($name:ident: $version:literal, $driver:expr => $expected:literal;)*) => {$(
        #[test]
        fn $name() {
            runs($version, $driver, $expected);
        }
    )*};
}

versions! {
    v1_20_with_systemd: "1.20.3", Some("systemd") => "systemd";
    v1_22_with_systemd: "1.22.4", Some("systemd") => "systemd";
    v1_23: "1.23.6", None => "cgroupfs";
    v1_24: "1.24.3", None => "systemd";
    v1_32: "1.32.3", None => "systemd";
    v1_33: "1.33.4", None => "systemd";
    v1_34_with_cgroupfs: "1.34.3", Some("cgroupfs") => "cgroupfs";
}

#[test]
fn a_worker_may_lag_across_a_boundary() {
    let cluster = Cluster::running(
        "skew",
        &json!({"image": image("1.24.3"), "nodes": [{}, {"role": "worker", "image": image("1.22.4")}]}),
    );
    assert_eq!(cluster.kubectl("get nodes -o jsonpath={..kubeletVersion}").ok(), "v1.24.3 v1.22.4");
    cluster.store_data("@-control-plane");
    cluster.assert_reaches_keeper("@-worker");
}

#[test]
fn a_worker_may_stay_behind_in_an_upgrade() {
    let at = |version| json!({"image": image(version), "nodes": [{}, {"role": "worker", "image": image("1.33.4")}]});
    let cluster = Cluster::running("behind", &at("1.33.4"));
    cluster.store_data("@-control-plane");
    cluster.change(&at("1.34.3"));
    assert_eq!(cluster.kubectl("get nodes -o jsonpath={..kubeletVersion}").ok(), "v1.34.3 v1.33.4");
    cluster.assert_reaches_keeper("@-worker");
}

#[test]
fn each_kubeadm_accepts_its_own_documents() {
    let cluster = Cluster::named("accepts");
    cluster.write(&shape(1, 1));
    for version in ["1.20.3", "1.22.4", "1.23.6", "1.24.3", "1.32.3", "1.33.4", "1.34.3"] {
        for flags in ["", "--node worker", "--rootless", "--rootless --node worker"]
            .into_iter()
            .filter(|flags| version > "1.22" || !flags.contains("rootless"))
        {
            let documents =
                cluster.rkind(&format!("render -f cluster.yaml --kubernetes-version {version} {flags}")).ok();
            // `config validate` came with 1.27. Before it, `config migrate` reads and checks the same documents.
            let verb = if version > "1.27" { "validate --config" } else { "migrate --old-config" };
            let ran = run(
                &mut engine_command(&format!(
                    "run --rm -i --entrypoint kubeadm {} config {verb} /dev/stdin",
                    image(version)
                )),
                &documents,
            );
            assert!(ran.code == Some(0) && !ran.stderr.contains("unknown field"), "{version} {flags}: {}", ran.stderr);
        }
    }
}
