//! The project's own files agree with its code.

use std::fs;
use std::path::{Path, PathBuf};

use crate::fixtures::{command, rkind, run};

fn files(path: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let entries = walkdir::WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(path))
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    let found: Vec<_> = entries
        .filter(|path| path.extension().is_some_and(|own| own == extension))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect();
    assert!(!found.is_empty(), "{path} has no .{extension} file");
    found
}

#[test]
fn the_crd_and_the_reference_are_those_that_the_types_generate() {
    for folder in ["crds", "charts/rkind/files"] {
        assert_eq!(files(folder, "yaml")[0].1, rkind("schema --crd", "").stdout, "run `make generate`");
    }
    assert_eq!(files("docs/manifest.md", "md")[0].1, rkind("schema --markdown", "").stdout, "run `make generate`");
}

#[test]
fn the_schema_for_editors_describes_a_whole_manifest() {
    let schema: serde_json::Value = serde_json::from_str(&rkind("schema", "").stdout).unwrap();
    assert!(["apiVersion", "kind", "metadata", "spec"].iter().all(|key| schema["properties"][key].is_object()));
    assert!(schema.to_string().contains("extraPortMappings"));
}

#[test]
fn every_example_and_every_manifest_in_the_docs_is_valid() {
    let mut manifests = files("examples", "yaml");
    for (path, text) in [files("docs", "md"), files("README.md", "md")].concat() {
        manifests.extend(
            text.split("```yaml\n").skip(1).map(|block| (path.clone(), block.split("```").next().unwrap().to_owned())),
        );
    }
    for (path, text) in manifests.iter().filter(|(_, text)| text.contains("kind: Cluster\n")) {
        let ran =
            run(command("validate -q -f -").current_dir(path.parent().unwrap()).env("REGISTRY_PASSWORD", "x"), text);
        assert_eq!((ran.code, ran.stderr.as_str()), (0, ""), "{}", path.display());
    }
}

#[test]
fn imports_point_one_way_and_the_model_is_pure() {
    let impure = [
        "effects",
        "cli::",
        "operator::",
        "async ",
        "tokio",
        "bollard",
        "std::fs",
        "std::env",
        "std::process",
        "::now()",
    ];
    for (layer, forbidden) in [
        ("src/model", &impure[..]),
        ("src/effects", &["cli::", "operator::", "println!"]),
        ("src/cli", &["bollard", "kube::"]),
        ("src/operator", &["bollard", "cli::"]),
    ] {
        for (path, text) in files(layer, "rs") {
            let code: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            assert_eq!(forbidden.iter().find(|word| code.contains(**word)), None, "{}", path.display());
        }
    }
}
