//! Small parts of the command line.

use serde_json::json;

use crate::fixtures::{command, rkind, run};

#[test]
fn podmans_short_names_are_loaded_under_the_name_that_pods_must_use() {
    let tags = ["docker.io/library/other:1", "localhost/app:1"].map(String::from);
    assert_eq!(rkind::model::images::tag_meant_by("app:1", &tags), Some(&tags[1]));
}

#[test]
fn each_shell_gets_its_completions() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(rkind(&format!("completion {shell}"), "").stdout.contains("allow-data-loss"), "{shell}");
    }
}

#[test]
fn the_engine_is_the_one_that_its_own_command_would_use() {
    let home = tempfile::tempdir().unwrap();
    let socket = |name: &str| format!("unix://{}/{name}.sock", home.path().display());
    // Docker names a context's folder by the SHA-256 of its name.
    let digest = hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, b"colima"));
    let connections = json!({"Connection": {"Connections": {"machine": {"URI": socket("machine")}}}});
    for (path, content) in [
        (".docker/config.json".into(), json!({"currentContext": "colima"})),
        (
            format!(".docker/contexts/meta/{digest}/meta.json"),
            json!({"Endpoints": {"docker": {"Host": socket("colima")}}}),
        ),
        (".config/containers/podman-connections.json".into(), connections),
    ] {
        let path = home.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| std::fs::write(path, content.to_string()))
            .unwrap();
    }
    let (variable, podman) = (socket("variable"), ("RKIND_ENGINE", "podman"));
    for (variables, expected) in [
        (&[][..], "colima.sock`, from the Docker context `colima`"),
        (&[("DOCKER_HOST", variable.as_str())], "variable.sock`, from `DOCKER_HOST`"),
        (&[("DOCKER_CONTEXT", "other")], "the Docker context `other` does not exist"),
        (&[podman, ("CONTAINER_HOST", &variable)], "variable.sock`, from `CONTAINER_HOST`"),
        (&[podman, ("CONTAINER_CONNECTION", "machine")], "machine.sock`, from the Podman connection `machine`"),
    ] {
        let mut command = command("get clusters");
        let ran = run(command.env_remove("DOCKER_HOST").env("HOME", home.path()).envs(variables.iter().copied()), "");
        assert!(ran.code == 1 && ran.stderr.contains(expected), "{variables:?}: {}", ran.stderr);
    }
}

#[test]
fn create_reads_the_first_cluster_of_a_kind_config_and_build_points_to_kind() {
    let ran = rkind("create cluster --config -", [crate::fixtures::KIND_HEADER; 2].join("---\n"));
    assert!(
        ran.stderr.contains("only the first cluster") && ran.stderr.contains("no engine answers"),
        "{}",
        ran.stderr
    );
    assert!(rkind("build node-image --type release v1.34.0", "").stderr.contains("`kind build node-image`"));
}
