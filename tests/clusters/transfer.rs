//! Images into a cluster, and logs out of it.

use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use rkind::effects::engine::{Files, archive};
use serde_json::{Value, json};

use crate::support::{Cluster, by_engine, engine, eventually, run, shape};

/// As Docker's containerd store exports an image of which it has pulled one platform.
fn write_archive_with_an_absent_platform(path: &Path, name: &str) {
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let mut files = Files::from([("oci-layout".into(), json!({"imageLayoutVersion": "1.0.0"}).to_string())]);
    let media_type = |kind: &str| format!("application/vnd.oci.image.{kind}");
    let mut blob = |kind: &str, content: String| -> Value {
        let (hash, size) = (hex::encode(digest(&SHA256, content.as_bytes())), content.len());
        files.insert(format!("blobs/sha256/{hash}"), content);
        json!({"mediaType": media_type(kind), "digest": format!("sha256:{hash}"), "size": size})
    };
    let layer = String::from_utf8(archive(&Files::from([("file".into(), "text".into())]), 0o644)).unwrap();
    let layer = blob("layer.v1.tar", layer);
    let config = json!({"os": "linux", "architecture": architecture, "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}});
    let config = blob("config.v1+json", config.to_string());
    let mut own =
        blob("manifest.v1+json", json!({"schemaVersion": 2, "config": config, "layers": [layer]}).to_string());
    own["platform"] = json!({"os": "linux", "architecture": architecture});
    let absent = json!({"mediaType": own["mediaType"], "digest": format!("sha256:{:064}", 0), "size": 400, "platform": {"os": "linux", "architecture": "s390x"}});
    let mut both = blob("index.v1+json", json!({"schemaVersion": 2, "manifests": [absent, own]}).to_string());
    both["annotations"] = json!({"io.containerd.image.name": name});
    files.insert("index.json".into(), json!({"schemaVersion": 2, "manifests": [both]}).to_string());
    std::fs::write(path, archive(&files, 0o644)).unwrap();
}

#[test]
fn a_loaded_image_runs_and_logs_are_exported_without_secrets() {
    let cluster = Cluster::named("load");
    cluster.write(&shape(1, 1));
    let mut apply = cluster.command("apply -f cluster.yaml");
    run(apply.env("HTTPS_PROXY", "http://me:hunter2@proxy.invalid:3128"), "").ok();
    let load = |image: &str| cluster.rkind(&format!("load docker-image -n @ {image}")).stderr;
    let manifest =
        |name: &str| format!("{{apiVersion: rkind.dev/v1alpha1, kind: Cluster, metadata: {{name: {name}}}}}");
    // The second image differs in its top layer alone.
    let (base, image) = (cluster.own_image("base", &[]), cluster.expand("localhost/@:1"));
    std::fs::create_dir(cluster.path("app")).unwrap();
    std::fs::write(cluster.path("app/Dockerfile"), format!("FROM {base}\nCOPY inner.yaml /\n")).unwrap();
    // Pods that start or end set off containerd's garbage collector, which must not take a layer in mid-load.
    cluster.engine("exec -d @-worker -- while ctr leases create --id gc && ctr leases delete --sync gc; do :; done");
    for name in ["first", "second"] {
        std::fs::write(cluster.path("app/inner.yaml"), manifest(name)).unwrap();
        cluster.build_image(&image, "app");
        assert!(load(&image).contains("into 2 of 2 nodes: done") && load(&image).contains("has the images already"));
        cluster.create(&json!([{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "app", "image": image, "imagePullPolicy": "Never", "args": ["validate", "-f", "/inner.yaml"]}],
        }}]));
        eventually(|| cluster.kubectl(&format!("logs {name}")), |log| log.starts_with(&format!("{name}: valid")));
    }
    if std::env::var_os("RKIND_LAB").is_some() {
        // Only a layer that was linked into the store has the export's mode. containerd's own are read-only.
        let large = "find /var/lib/containerd/*content/blobs -type f -size +1M -printf %m";
        assert_eq!(cluster.engine(&format!("exec @-worker -- {large}")), "644");
    }
    assert!(!cluster.engine("exec @-worker ls /var/tmp").contains("rkind"));
    assert!(!cluster.engine("exec @-worker ctr -n k8s.io content list").contains("gc.ref.content.rkind"));

    write_archive_with_an_absent_platform(&cluster.path("two.tar"), "example.org/two:1");
    cluster.rkind("load image-archive two.tar -n @").ok();
    assert!(cluster.engine("exec @-worker ctr -n k8s.io images check name==example.org/two:1").ends_with("true"));

    let foreign = cluster.expand("localhost/@:foreign");
    let platform = by_engine("--platform linux/s390x", "--arch s390x");
    engine(&format!("import {platform} {} {foreign}", cluster.path("image.tar").display())).ok();
    let refusal = cluster.rkind(&format!("load docker-image -n @ {foreign}"));
    engine(&format!("rmi {foreign}")).ok();
    refusal.fails_with(&["is for s390x", "--platform linux/"]);

    cluster.engine(
        "exec @-control-plane -- cat /etc/kubernetes/pki/ca.key /etc/kubernetes/admin.conf >/var/log/careless.log",
    );
    cluster.engine("kill @-worker");
    assert_eq!(cluster.rkind("export logs out -n @").ok(), "out");
    for file in [
        "kind-version.txt",
        "@-control-plane/careless.log",
        "@-control-plane/kubelet.log",
        "@-control-plane/images.log",
        "@-worker/inspect.json",
        "@-worker/serial.log",
    ] {
        assert!(cluster.path("out").join(cluster.expand(file)).metadata().unwrap().len() > 0, "{file}");
    }
    let found = |words: &str| run(cluster.program("grep", "-rlF -e").arg(words).arg("out"), "").stdout;
    assert!(found("second: valid").contains("-worker/containers/") && found("proxy.invalid").contains("inspect.json"));
    let key = cluster.engine("exec @-control-plane sed -n 2p /etc/kubernetes/pki/ca.key");
    assert_eq!([found("hunter2"), found(&key), found("client-key-data: LS0")], ["", "", ""]);
}
