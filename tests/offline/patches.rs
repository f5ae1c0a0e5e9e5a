//! Users' patches for kubeadm and containerd.

use proptest::prelude::*;
use rkind::model::kubeadm::{CLUSTER, INIT, JOIN, KUBELET, phases};
use rkind::model::problem::Severity;
use rkind::model::{containerd, plan, yaml};
use serde_json::json;

use crate::fixtures::{KIND_HEADER, desire, read, request, seeded};

#[test]
fn a_flag_that_did_nothing_is_left_out_where_it_would_stop_its_component() {
    let patch = "{kind: ClusterConfiguration, scheduler: {extraArgs: {port: '0', v: '4'}}}";
    let manifest = format!("{}kubeadmConfigPatches: [\"{patch}\"]", crate::fixtures::KIND_HEADER);
    for (version, is_left_out) in [("1.23.6", false), ("1.24.3", true), ("1.36.1", true)] {
        let ran = crate::fixtures::rkind(&format!("render -f - --kubernetes-version {version}"), &manifest);
        let documents = rkind::model::yaml::values(&ran.stdout).unwrap();
        let flag = |name| rkind::model::kubeadm::argument(&documents[0]["scheduler"]["extraArgs"], name);
        assert_eq!((flag("port").is_none(), ran.stderr.contains("the flag `port`")), (is_left_out, is_left_out));
        assert_eq!(flag("v"), Some("4"));
    }
}

#[test]
fn flags_merge_by_name_in_either_form_and_names_of_the_certificate_grow() {
    for version in ["1.34", "1.36"] {
        let patches = json!([
            "kind: ClusterConfiguration\napiServer: {certSANs: [a, localhost], extraArgs: {v: 5}}",
            "kind: ClusterConfiguration\napiServer: {extraArgs: [{name: x, value: z}]}"
        ]);
        let (desired, problems) =
            desire(&request(&json!({"version": version, "kubeadmConfigPatches": patches}).to_string()));
        assert_eq!(problems, []);
        let server = &desired.first().setup.kubeadm.of(CLUSTER)["apiServer"];
        let flags =
            ["runtime-config", "v", "x"].map(|name| rkind::model::kubeadm::argument(&server["extraArgs"], name));
        assert_eq!((flags, server["extraArgs"].is_array()), ([Some(""), Some("5"), Some("z")], version == "1.36"));
        assert_eq!(server["certSANs"], json!(["localhost", "127.0.0.1", "::1", "dev-external-load-balancer", "a"]));
    }
}

#[test]
fn a_nodes_patches_follow_the_clusters_and_stay_on_that_node() {
    let pods = |count: u32| json!([format!("kind: KubeletConfiguration\nmaxPods: {count}")]);
    let last = json!([{"kind": "KubeletConfiguration", "patch": "[{op: replace, path: /maxPods, value: 3}]"}]);
    let nodes = json!([{}, {"role": "worker", "kubeadmConfigPatches": pods(2)}, {"role": "worker", "kubeadmConfigPatches": pods(2), "kubeadmConfigPatchesJSON6902": last}]);
    let (desired, _) = desire(&request(&json!({"kubeadmConfigPatches": pods(1), "nodes": nodes}).to_string()));
    let counts: Vec<_> = desired.nodes.iter().map(|node| node.setup.kubeadm.of(KUBELET)["maxPods"].clone()).collect();
    assert_eq!(counts, [1, 2, 3]);
}

#[test]
fn a_patch_that_matches_nothing_is_an_error_in_a_manifest_and_a_warning_in_a_kind_config() {
    let patch = |api: &str| format!("'{{apiVersion: kubeadm.k8s.io/{api}, kind: {INIT}}}'");
    let spec = format!("version: '1.34'\nkubeadmConfigPatches: [{}]", patch("v1beta2"));
    let problems = desire(&request(&format!("{{{}}}", spec.replace('\n', ", ")))).1;
    assert!(
        problems[0].severity == Severity::Error && problems[0].fix.contains("kubeadm.k8s.io/v1beta3 InitConfiguration"),
        "{problems:?}"
    );
    assert_eq!(desire(&read(&format!("{KIND_HEADER}{spec}"))).1[0].severity, Severity::Warning);
    let with_sibling = spec.replace(']', &format!(", {}]", patch("v1beta3")));
    assert_eq!(desire(&read(&format!("{KIND_HEADER}{with_sibling}"))).1, []);
}

#[test]
fn a_patch_may_not_part_the_kubelets_cgroup_driver_from_containerds() {
    let of_containerd =
        "[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.runc.options]\nSystemdCgroup = false";
    let of_flag = format!("kind: {JOIN}\nnodeRegistration: {{kubeletExtraArgs: {{cgroup-driver: cgroupfs}}}}");
    for (field, patch) in [
        ("kubeadmConfigPatches", "kind: KubeletConfiguration\ncgroupDriver: cgroupfs"),
        ("kubeadmConfigPatches", &of_flag),
        ("containerdConfigPatches", of_containerd),
    ] {
        let problems = desire(&request(&json!({field: [patch]}).to_string())).1;
        assert!(
            problems
                .iter()
                .any(|problem| problem.field.to_string() == format!("{field}[0]")
                    && problem.message.contains("would part")),
            "{problems:?}"
        );
    }
    let setup = desire(&request("{cgroupDriver: cgroupfs}")).0.nodes.remove(0).setup;
    assert!(
        setup.container.containerd.text.contains("SystemdCgroup = false")
            && setup.kubeadm.of(KUBELET)["cgroupDriver"] == "cgroupfs"
    );
}

#[test]
fn containerds_file_keeps_the_spelling_that_the_entrypoint_edits() {
    let (desired, _) = desire(&request(r#"{containerdConfigPatches: ["[debug]\nlevel = 'warn'"]}"#));
    let text = &desired.first().setup.container.containerd.text;
    assert!(
        ["\nsnapshotter = \"overlayfs\"\n", "\nrestrict_oom_score_adj = false\n", "level = \"warn\""]
            .iter()
            .all(|line| text.contains(line)),
        "{text}"
    );
}

#[test]
fn the_record_holds_no_password() {
    let patch = "[plugins.\"io.containerd.grpc.v1.cri\".registry.configs.r.auth]\nusername = 'me'\npassword = 'hunter2'\n# password = 'hunter2'\n[a]\nendpoint = ['https://me:hunter2@r']\nX-Api-Key = 'hunter2'";
    let operations = r#"[{"op": "add", "path": "/auth", "value": "hunter2"}]"#;
    let (desired, _) = desire(&request(
        &json!({"containerdConfigPatches": [patch], "containerdConfigPatchesJSON6902": [operations]}).to_string(),
    ));
    let record = plan::record(&desired);
    assert!(
        !json!(record).to_string().contains("hunter2") && containerd::find_redacted(&record.request.spec).is_some()
    );
}

#[test]
fn a_users_patch_wins_over_a_tuning() {
    let (desired, _) = desire(&request(
        r#"{version: "1.34", kubeadmConfigPatches: ["kind: ClusterConfiguration\nscheduler: {extraArgs: {leader-elect: 'true'}}"]}"#,
    ));
    let tuned = phases::configuration(&desired.first().setup.kubeadm, true, true, None);
    let flag = |component: &str| tuned.of(CLUSTER)[component]["extraArgs"]["leader-elect"].clone();
    assert_eq!([flag("scheduler"), flag("controllerManager")], ["true", "false"]);
}

#[test]
fn only_a_lone_etcd_with_no_timing_of_the_users_skips_the_wait_for_an_election() {
    let patch = "kind: ClusterConfiguration\netcd: {local: {extraArgs: {heartbeat-interval: '150'}}}";
    let timeout = |patches: &[&str], is_sole| {
        let (desired, _) = desire(&request(&json!({"version": "1.34", "kubeadmConfigPatches": patches}).to_string()));
        let tuned = phases::configuration(&desired.first().setup.kubeadm, true, is_sole, Some(&Default::default()));
        tuned.of(CLUSTER)["etcd"]["local"]["extraArgs"]["election-timeout"].clone()
    };
    assert_eq!(
        [timeout(&[], true), timeout(&[], false), timeout(&[patch], true)],
        [json!("200"), json!(null), json!(null)]
    );
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_text_arrives_as_the_same_text(text in "(\\PC|[\n\t\"'\\\\:#{}%, -]|yes|null|0123|1e3|\u{85}|\u{2028}){1,12}") {
        let mut request = request("{version: '1.34'}");
        let escaped: String = text.chars().map(|c| format!("\\U{:08x}", c as u32)).collect();
        request.spec.kubeadm_config_patches = vec![format!("kind: ClusterConfiguration\napiServer: {{extraArgs: {{x: \"{escaped}\"}}}}")];
        request.spec.containerd_config_patches = vec![format!("x = \"{escaped}\"")];
        let setup = desire(&request).0.nodes.remove(0).setup;
        prop_assert_eq!(&yaml::values(&setup.kubeadm.to_yaml()).unwrap()[0]["apiServer"]["extraArgs"]["x"], &text);
        prop_assert_eq!(&toml_edit::de::from_str::<serde_json::Value>(&setup.container.containerd.text).unwrap()["x"], &text);
    }
}
