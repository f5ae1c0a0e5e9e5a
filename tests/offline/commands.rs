//! Small parts of the command line.

use crate::fixtures::rkind;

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
