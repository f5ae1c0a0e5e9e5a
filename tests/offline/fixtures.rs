use std::io::Write;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use rkind::model::desired::{self, Desired, Images};
use rkind::model::host::Host;
use rkind::model::images::{ImageFacts, version_in_tag};
use rkind::model::inventory::Inventory;
use rkind::model::manifest::{self, Overrides, Request, Source};
use rkind::model::problem::Problem;

pub const HEADER: &str = "apiVersion: rkind.dev/v1alpha1\nkind: Cluster\nmetadata: {name: dev}\n";
pub const KIND_HEADER: &str = "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\n";

const CONTAINERD: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = false
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "overlayfs"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
"#;

pub fn read(text: &str) -> Request {
    let mut reading = manifest::read(&Source::decode("test.yaml", text.as_bytes()).unwrap(), &Overrides::default());
    let report: Vec<String> = reading.diagnostics.iter().map(|diagnostic| diagnostic.render(false)).collect();
    assert_eq!(reading.clusters.len(), 1, "{}", report.join("\n"));
    reading.clusters.remove(0).0
}

pub fn request(spec: &str) -> Request {
    read(&format!("{HEADER}spec: {spec}"))
}

/// Every image is on the engine, with the version that its tag names.
pub fn desire_on(request: &Request, host: &Host, inventory: &Inventory) -> (Desired, Vec<Problem>) {
    let facts = |reference: String| {
        let facts = ImageFacts {
            id: format!("id of {reference}"),
            version: version_in_tag(&reference).unwrap(),
            containerd_config: CONTAINERD.into(),
            cni_manifest: String::new(),
            storage_manifest: String::new(),
        };
        (reference, facts)
    };
    let images: Images = desired::image_references(request, inventory).into_iter().map(facts).collect();
    Desired::new(request, host, &images, inventory, None)
}

pub fn desire(request: &Request) -> (Desired, Vec<Problem>) {
    desire_on(request, &Host::default(), &Inventory::default())
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// The binary, on a machine with no engine.
pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rkind"));
    command.args(arguments.split_whitespace()).env_clear().env("DOCKER_HOST", "unix:///nonexistent/docker.sock");
    command.env("KUBECONFIG", "/nonexistent/config");
    command
}

pub fn run(command: &mut Command, stdin: impl AsRef<[u8]>) -> Ran {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It may refuse the input before the end.
    let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn rkind(arguments: &str, stdin: impl AsRef<[u8]>) -> Ran {
    run(&mut command(arguments), stdin)
}

/// The text with a few stretches replaced by YAML's own punctuation.
pub fn damaged(text: String) -> impl Strategy<Value = Vec<u8>> {
    let cut = (any::<prop::sample::Index>(), 0..6usize, "[-:{}\\[\\]&*!|>'\"#\n \t\ré0a]{0,3}");
    prop::collection::vec(cut, 1..4).prop_map(move |cuts| {
        let mut bytes = text.clone().into_bytes();
        for (place, length, text) in cuts {
            let start = place.index(bytes.len());
            bytes.splice(start..(start + length).min(bytes.len()), text.into_bytes());
        }
        bytes
    })
}

/// `PROPTEST_CASES` asks for a longer run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
