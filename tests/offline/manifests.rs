//! What the binary says about bad input, and about a missing engine.

use crate::fixtures::{HEADER, KIND_HEADER, command, read, request, rkind, run};

#[test]
fn every_problem_is_reported_at_once_with_its_line_and_fix() {
    let spec = r#"spec:
  version: "1.99"
  netwroking: {}
  ipFamily: dual
  networking:
    podSubnet: 10.96.0.0/16
    kubeProxyMode: iptable
  nodes:
    - role: control-plane
      labels: {"a b": c}
      extraPortMappings: [{containerPort: 80, hostPort: 8080}]
    - role: wroker
      replicas: many
      taints: [{key: a}]
      resources: {memory: 4}
      extraMounts: [{hostPath: /a, containerPath: b}]
      extraPortMappings: [{containerPort: 81, hostPort: 8080}]
"#;
    let ran = rkind("apply -f -", format!("{HEADER}{spec}"));
    assert_eq!(ran.code, 1);
    insta::assert_snapshot!(ran.stderr);
}

#[test]
fn a_long_name_is_refused_with_the_most_that_fits() {
    let manifest = format!("{HEADER}spec: {{nodes: [{{role: control-plane, replicas: 3}}]}}");
    assert_eq!(rkind(&format!("validate -f - --name {}", "a".repeat(40)), &manifest).code, 0);
    let ran = rkind(&format!("validate -f - --name {}", "a".repeat(41)), &manifest);
    assert!(ran.code == 1 && ran.stderr.contains("at most 40 characters"), "{}", ran.stderr);
}

#[test]
fn a_kind_config_converts_to_a_manifest_with_the_same_spec() {
    let config = format!(
        "{KIND_HEADER}name: x\nruntimeConfig: {{api/alpha: false}}\nnodes:\n- role: control-plane\n  labels: {{a: 1}}\n  kubeadmConfigPatches:\n  - |\n    kind: InitConfiguration\n    a: 'b'\n"
    );
    let (original, converted) = (read(&config), read(&rkind("convert -f -", &config).stdout));
    assert_eq!((converted.name, converted.spec), (original.name, original.spec));
}

#[test]
fn an_unquoted_version_keeps_its_zero() {
    assert_eq!(request("{version: 1.30}").spec.version.as_deref(), Some("1.30"));
}

#[test]
fn without_an_engine_each_command_names_the_endpoint_and_fails() {
    for (arguments, code) in [("apply -f -", 1), ("diff -f -", 2), ("get clusters", 1), ("delete cluster dev", 1)] {
        let ran = rkind(arguments, HEADER);
        assert_eq!(ran.code, code, "{arguments}");
        assert!(
            ran.stderr.contains("no engine answers at `unix:///nonexistent/docker.sock`, from `DOCKER_HOST`")
                && ran.stderr.contains("fix:"),
            "{}",
            ran.stderr
        );
    }
    let ran = rkind("doctor -o json", "");
    assert!(ran.code == 1 && ran.stdout.contains(r#""verdict": "error""#), "{}", ran.stdout);
}

#[test]
fn podman_with_its_socket_off_gets_the_command_that_turns_it_on() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("podman"), "").unwrap();
    let variables = ["PATH", "XDG_RUNTIME_DIR", "HOME"].map(|key| (key, home.path()));
    let ran = run(command("get clusters").env("RKIND_ENGINE", "podman").envs(variables), "");
    assert!(ran.stderr.contains("run `systemctl --user enable --now podman.socket`"), "{}", ran.stderr);
}

#[test]
fn a_password_on_a_faulty_line_is_not_shown() {
    for (line, cause) in [
        ("containerdConfigPatches: ['password = hunter2']", "not TOML"),
        ("proxy: {https: 'me:hunter2@proxy:3128'}", "not a URL"),
    ] {
        let ran = rkind("validate -f -", format!("{HEADER}spec:\n  {line}\n"));
        assert!(ran.code == 1 && ran.stderr.contains(cause) && !ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
}

#[test]
fn init_writes_a_valid_manifest_and_overwrites_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let here = |arguments: &str| run(command(arguments).current_dir(folder.path()), "");
    assert_eq!([here("init --name 007").code, here("init").code], [0, 1]);
    assert!(here("validate -f cluster.yaml").stderr.starts_with("007: valid"));
    let written = crate::fixtures::read(&std::fs::read_to_string(folder.path().join("cluster.yaml")).unwrap());
    let image = |request| crate::fixtures::desire(&request).0.first().image.reference.clone();
    assert_eq!(image(written), image(crate::fixtures::request("{}")));
    assert!(here("man pages").code == 0 && folder.path().join("pages/rkind-apply.1").exists());
}

#[test]
fn what_a_spec_refers_to_is_checked_at_its_line() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("nameless.yaml"), "{apiVersion: v1, kind: Pod}").unwrap();
    let spec = "spec:\n  manifests: [nameless.yaml]\n  certificateAuthorities: [absent.pem]\n  registries: [{host: a.example, username: me, passwordFrom: 'env:UNSET'}]";
    let ran = run(command("apply -f -").current_dir(folder.path()), format!("{HEADER}{spec}"));
    let expected = [
        "<stdin>:5:",
        "`metadata.name`",
        "<stdin>:6:",
        "cannot read `absent.pem`",
        "<stdin>:7:",
        "cannot read `env:UNSET`",
    ];
    assert!(ran.code == 1 && expected.iter().all(|words| ran.stderr.contains(words)), "{}", ran.stderr);
}
