//! The user's kubeconfig stays the user's.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use proptest::prelude::*;
use rkind::effects::kubeconfig::Kubeconfig;
use rkind::model::kubeconfig::{Credentials, merge, remove};
use rkind::model::yaml;
use serde_json::{Value, json};

use crate::fixtures::{damaged, seeded};

const OWN: &str = "# mine\napiVersion: v1\nkind: Config\ncurrent-context: work\nclusters:\n  - name: work # the office\n    cluster: {server: 'https://work'}\ncontexts:\n- name: work\n  context:\n    cluster: work\n\nunknown: kept\n";
const KUBECTL_EMPTY: &str = "apiVersion: v1\nclusters: null\ncontexts: null\ncurrent-context: \"\"\nkind: Config\npreferences: {}\nusers: null\n";

fn credentials(name: &str) -> Credentials {
    Credentials {
        name: name.into(),
        cluster: json!({"server": "https://127.0.0.1:1"}),
        user: json!({"client-key-data": "a2V5"}),
    }
}

#[test]
fn adding_a_cluster_and_removing_it_gives_back_the_same_bytes() {
    for original in [OWN, &OWN.replace('\n', "\r\n"), &format!("\u{feff}{OWN}"), KUBECTL_EMPTY, ""] {
        let merged = merge(original, &credentials("kind-dev"), false).unwrap();
        let config = &yaml::values(&merged).unwrap()[0];
        assert_eq!(
            (&config["current-context"], &config["users"][0]["user"]),
            (&json!("kind-dev"), &credentials("").user)
        );
        assert_eq!(merge(&merged, &credentials("kind-dev"), false).unwrap(), merged);
        assert_eq!(remove(&merged, "kind-dev").unwrap(), original);
    }
}

#[test]
fn a_second_merge_keeps_the_users_namespace_and_current_context() {
    let merged = merge(OWN, &credentials("kind-dev"), false).unwrap();
    let edited = merged
        .replace("current-context: kind-dev", "current-context: work")
        .replace("    user: kind-dev\n", "    user: kind-dev\n    namespace: app\n");
    let again =
        merge(&edited, &Credentials { user: json!({"client-key-data": "bmV3"}), ..credentials("kind-dev") }, false)
            .unwrap();
    assert_eq!(again, edited.replace("a2V5", "bmV3"));
    assert!(again.contains("namespace: app"));
}

#[test]
fn a_kubeconfig_in_json_keeps_its_entries() {
    let merged = merge(&yaml::values(OWN).unwrap()[0].to_string(), &credentials("kind-dev"), false).unwrap();
    let config = &yaml::values(&merged).unwrap()[0];
    assert_eq!(
        [&config["clusters"][0]["name"], &config["clusters"][1]["name"], &config["unknown"]],
        ["work", "kind-dev", "kept"]
    );
}

#[tokio::test]
async fn a_link_stays_a_link_and_the_mode_stays() {
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("file"), folder.path().join("link"));
    fs::write(&file, OWN).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    Kubeconfig::locate(Some(&link)).unwrap().merge("dev", &credentials("kind-dev"), true).await.unwrap();
    assert!(link.is_symlink() && fs::read_to_string(&file).unwrap().contains("kind-dev"));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[tokio::test(start_paused = true)]
async fn kubectls_lock_is_awaited_and_named_if_it_stays() {
    let folder = tempfile::tempdir().unwrap();
    let (file, lock) = (folder.path().join("config"), folder.path().join("config.lock"));
    fs::write(&lock, "").unwrap();
    let (kubeconfig, credentials) = (Kubeconfig::locate(Some(&file)).unwrap(), credentials("kind-dev"));
    let error = kubeconfig.merge("dev", &credentials, true).await.unwrap_err();
    assert!(
        error.to_string().contains("config.lock")
            && error.fix().unwrap().contains("rkind export kubeconfig --name dev")
    );

    let kubectl = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        fs::write(&file, OWN).unwrap();
        fs::remove_file(&lock).unwrap();
    };
    tokio::join!(kubeconfig.merge("dev", &credentials, true), kubectl).0.unwrap();
    let text = fs::read_to_string(&file).unwrap();
    assert!(text.contains("the office") && text.contains("kind-dev") && !lock.exists());
}

#[tokio::test]
async fn of_a_list_the_first_that_exists_is_written_and_all_are_cleaned() {
    let folder = tempfile::tempdir().unwrap();
    let [missing, first, second] = ["a", "b", "c"].map(|name| folder.path().join(name));
    let kubeconfig =
        Kubeconfig::of_list(&std::env::join_paths([&missing, &"".into(), &first, &second]).unwrap()).unwrap();
    assert_eq!(kubeconfig.target("dev"), second);
    fs::write(&first, OWN).unwrap();
    kubeconfig.merge("dev", &credentials("kind-dev"), true).await.unwrap();
    fs::copy(&first, &second).unwrap();
    assert!(fs::read_to_string(&second).unwrap().contains("kind-dev"));
    kubeconfig.remove("dev").await.unwrap();
    assert_eq!([&first, &second].map(|path| fs::read_to_string(path).unwrap()), [OWN, OWN]);
    assert!(!missing.exists());
}

/// What a kubeconfig says, apart from which context is current.
fn entries(text: &str) -> Value {
    let mut config = yaml::values(text).unwrap().into_iter().next().unwrap_or(json!({}));
    config
        .as_object_mut()
        .unwrap()
        .retain(|key, value| key != "current-context" && !value.is_null() && *value != json!([]));
    config
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn any_file_is_refused_or_keeps_what_it_had(bytes in prop_oneof![damaged(OWN.into()), damaged(KUBECTL_EMPTY.into())]) {
        let original = String::from_utf8_lossy(&bytes);
        let Ok(merged) = merge(&original, &credentials("kind-dev"), true) else { return Ok(()) };
        let users = entries(&merged)["users"].take();
        prop_assert_eq!(&users.as_array().unwrap().last().unwrap()["user"], &credentials("").user);
        prop_assert_eq!(entries(&remove(&merged, "kind-dev").unwrap()), entries(&original));
    }
}
