//! The kubeadm documents, on both sides of every version boundary.

use rkind::model::host::Host;
use rkind::model::inventory::Inventory;
use rkind::model::kubeadm::{KUBE_PROXY, KUBELET};

use crate::fixtures::{HEADER, desire, desire_on, request, rkind};

const VERSIONS: [&str; 10] = [
    "1.20.15",
    "1.21.14",
    "1.22.17",
    "1.23.17",
    "1.24.17",
    "1.25.0-alpha.3.439",
    "1.25.0-alpha.3.440",
    "1.35.0",
    "1.36.0-rc.1",
    "1.37.0",
];

/// The first in full, and each further one as what differs from the one before.
#[test]
fn documents() {
    let manifest = format!("{HEADER}spec: {{nodes: [{{role: control-plane}}, {{role: worker}}]}}");
    for (node, engine) in
        [("control-plane", "rootful"), ("control-plane", "rootless"), ("worker", "rootful"), ("worker", "rootless")]
    {
        let (mut snapshot, mut previous) = (String::new(), String::new());
        for version in VERSIONS {
            let ran = rkind(
                &format!(
                    "render -f - --node {node} --kubernetes-version {version} {}",
                    engine.replace("rootful", "").replace("root", "--root")
                ),
                &manifest,
            );
            let text = ran.stdout + &ran.stderr;
            snapshot += &format!(
                "#### {version}\n{}",
                similar::TextDiff::from_lines(&previous, &text).unified_diff().context_radius(1)
            );
            previous = text;
        }
        insta::assert_snapshot!(format!("{node}-{engine}"), snapshot);
    }
}

#[test]
fn cgroup_v1_is_allowed_from_the_version_that_would_refuse_it() {
    let host = Host { cgroup_v1: true, ..Host::default() };
    let setting = |version: &str| {
        desire_on(&request(&format!("{{version: '{version}'}}")), &host, &Inventory::default())
            .0
            .first()
            .setup
            .kubeadm
            .of(KUBELET)["failCgroupV1"]
            .as_bool()
    };
    assert_eq!([setting("1.34"), setting("1.35")], [None, Some(false)]);
}

#[test]
fn the_proxy_mode_decides_its_document() {
    let document = |mode: &str| {
        desire(&request(&format!("{{networking: {{kubeProxyMode: {mode}}}}}")))
            .0
            .first()
            .setup
            .kubeadm
            .of(KUBE_PROXY)
            .clone()
    };
    assert!(document("none").is_null() && document("iptables")["conntrack"]["tcpBeLiberal"].is_null());
    assert_eq!(document("nftables")["conntrack"]["tcpBeLiberal"], true);
}

#[test]
fn a_gate_that_contradicts_a_required_one_is_named_with_it() {
    let ran = rkind(
        "render -f - --rootless --kubernetes-version 1.34.3",
        format!("{HEADER}spec: {{featureGates: {{KubeletInUserNamespace: false}}}}"),
    );
    assert!(
        ran.code == 1
            && ran.stderr.contains("`KubeletInUserNamespace=false` contradicts `KubeletInUserNamespace=true`"),
        "{}",
        ran.stderr
    );
}

#[test]
fn each_node_gets_the_documents_of_its_version_within_the_skew() {
    let with_worker = |version: &str| {
        desire(&request(&format!("{{version: '1.24', nodes: [{{}}, {{role: worker, image: 'node:v{version}'}}]}}")))
    };
    let (desired, problems) = with_worker("1.22.4");
    let apis: Vec<_> = desired.nodes.iter().map(|node| node.setup.kubeadm.0[0]["apiVersion"].clone()).collect();
    assert_eq!((problems, apis), (vec![], vec!["kubeadm.k8s.io/v1beta3".into(), "kubeadm.k8s.io/v1beta2".into()]));
    for version in ["1.21.1", "1.25.0"] {
        assert_eq!(with_worker(version).1[0].fix, "use an image from 1.22 to 1.24");
    }
}
