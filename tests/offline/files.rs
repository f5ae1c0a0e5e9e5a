//! Files as people save them, and files past the limits.

use proptest::prelude::*;
use rkind::model::manifest::{self, Overrides, Source};

use crate::fixtures::{HEADER, KIND_HEADER, damaged, desire, rkind, seeded};

const SPEC: &str = "spec:\n  nodes:\n    - role: control-plane\n      labels: {a: b}\n    - role: worker\n      labels: {a: b}\n  kubeadmConfigPatches:\n    - |\n      kind: KubeletConfiguration\n      maxPods: 20\n";

const PATCHES: &str = r#"kubeadmConfigPatches:
- '{kind: ClusterConfiguration, apiServer: {certSANs: [a], extraArgs: {v: 5}}}'
kubeadmConfigPatchesJSON6902:
- group: kubeadm.k8s.io
  version: v1beta4
  kind: ClusterConfiguration
  patch: '[{op: add, path: /apiServer/certSANs/0, value: b}, {op: move, from: /scheduler, path: /dns}]'
containerdConfigPatches:
- |
  [plugins."io.containerd.grpc.v1.cri".registry.mirrors."a"]
  endpoint = ["http://a:5000", {b = 1.5}]
containerdConfigPatchesJSON6902:
- '[{"op": "add", "path": "/plugins/io.containerd.grpc.v1.cri/containerd/x", "value": {"a": [0]}}]'
"#;

#[test]
fn the_patches_that_are_damaged_below_are_sound() {
    assert_eq!(desire(&crate::fixtures::read(&format!("{KIND_HEADER}{PATCHES}"))).1, []);
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let clean = format!("{HEADER}{SPEC}");
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        clean.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{clean}").into_bytes(),
        utf16,
        format!("# a comment\n---\n---\n{clean}---\n# nothing\n...\n").into_bytes(),
        clean.replacen("{a: b}", "&shared {a: b}", 1).replace("labels: {a: b}", "labels: {<<: *shared}").into_bytes(),
        format!("{clean}---\napiVersion: v1\nkind: ConfigMap\n").into_bytes(),
        format!("{}{SPEC}status: {{endpoint: x}}\n", HEADER.replace("name: dev", "name: dev, uid: '1', generation: 2"))
            .into_bytes(),
        format!("apiVersion: v1\nkind: List\nitems:\n- {}\n", clean.trim().replace('\n', "\n  ")).into_bytes(),
    ];
    let expected = rkind("convert -f -", &clean).stdout;
    assert!(expected.contains("maxPods: 20"));
    for (index, variant) in variants.iter().enumerate() {
        let ran = rkind("convert -f -", variant);
        assert_eq!((&ran.stdout, ran.stderr.as_str()), (&expected, ""), "variant {index}");
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let laughs: String =
        (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    let cases = [
        (format!("{HEADER}spec:\n\tnodes: []\n").into_bytes(), "indent with spaces"),
        (format!("{HEADER}spec: {{}}\nspec: {{}}\n").into_bytes(), "`spec` appears twice"),
        ([HEADER.as_bytes(), b"# caf\xe9\n"].concat(), ":4: this is not UTF-8"),
        (format!("{HEADER}spec:\u{a0}{{}}\nstatus: {{}}\n").into_bytes(), "no-break space"),
        (HEADER.replace("name: dev", "name: ").into_bytes(), "metadata.name"),
        (Vec::new(), "describes no cluster"),
        (vec![b'#'; 17 << 20], "limit of 16 MiB"),
        (format!("a: {}{}", "[".repeat(200), "]".repeat(200)).into_bytes(), "limit of 64 levels"),
        (format!("a0: &a0 x\n{laughs}").into_bytes(), "aliases expanded"),
        (format!("{HEADER}spec: {{nodes: [{{replicas: 2000000000}}]}}").into_bytes(), "from 0 to 250"),
    ];
    for (bytes, cause) in cases {
        let ran = rkind("validate -f -", bytes);
        assert!(ran.code == 1 && ran.stderr.contains(cause), "expected `{cause}` in: {}", ran.stderr);
    }
}

proptest! {
    #![proptest_config(seeded(2500))]

    #[test]
    fn no_damage_to_a_file_causes_a_panic(bytes in prop_oneof![damaged(format!("{HEADER}{SPEC}")), damaged(format!("{KIND_HEADER}{PATCHES}"))]) {
        let Ok(source) = Source::decode("test.yaml", &bytes) else { return Ok(()) };
        let reading = manifest::read(&source, &Overrides::default());
        let later = reading.clusters.iter().flat_map(|(request, origin)| desire(request).1.into_iter().map(|problem| origin.locate(problem)));
        for diagnostic in later.chain(reading.diagnostics.clone()) {
            prop_assert!(diagnostic.render(false).contains("fix: "));
        }
    }
}
