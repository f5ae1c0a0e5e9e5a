//! rkind under the name `kind`, and folders of clusters.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use crate::support::{Cluster, binary, engine, node_image, run};

/// The calls of Tilt, Skaffold, ctlptl, e2e-framework and kind-action, and their mistakes.
const SCRIPT: [&str; 28] = [
    "get nodes --name @",
    "get kubeconfig --name @",
    "load docker-image APP --name @",
    "create",
    "create cluster --no-such-flag",
    "create cluster --name=@ --wait=60s --image=IMAGE --config - --retain=false --kubeconfig=kubeconfig --verbosity=1",
    "create cluster --name @ --image IMAGE --config=kind.yaml",
    "get clusters",
    "get nodes -n @",
    "get kubeconfig --name @",
    "get nodes -A",
    "get kubeconfig --name @ --internal=true",
    "export kubeconfig --name @ --internal",
    "export kubeconfig --name @",
    "load --name @ docker-image --nodes @-worker APP",
    "load docker-image APP --name @",
    "export logs logs --name @",
    "load docker-image --name @ absent:1",
    "load docker-image --name @ --nodes nobody APP",
    "load docker-image --name @ APP",
    "load image-archive --name @ app.tar",
    "load image-archive --name @ absent.tar",
    "export logs logs --name absent",
    "delete clusters @",
    "delete cluster --name @",
    "delete clusters @",
    "delete clusters",
    "get nodes --name @",
];

fn prepare(stem: &str) -> (Cluster, String) {
    let cluster = Cluster::named(stem);
    std::os::unix::fs::symlink(binary(), cluster.path("kind")).unwrap();
    let config = json!({"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "nodes": [{"role": "control-plane"}, {"role": "worker"}]});
    std::fs::write(cluster.path("kind.yaml"), config.to_string()).unwrap();
    let image = cluster.import_image("1", &[(cluster.path("kind.yaml"), "/file".into())], "/none");
    engine(&format!("save -o {} {image}", cluster.path("app.tar").display())).ok();
    (cluster, image)
}

/// A kubeconfig by its structure, since keys and ports differ; other output by its lines, in any order.
fn comparable(stdout: &str) -> BTreeSet<String> {
    let is_kubeconfig = stdout.starts_with("apiVersion");
    let line = |line: &str| {
        let line = if is_kubeconfig { line.trim_start_matches([' ', '-']) } else { line };
        if line.contains("-data: ") || line.starts_with("server: ") {
            line[..line.find(':').unwrap()].to_owned()
        } else {
            line.to_owned()
        }
    };
    stdout.lines().filter(|line| *line != "preferences: {}").map(line).collect()
}

#[test]
#[ignore = "compares with the lab's kind"]
fn a_script_gets_the_same_output_and_exit_codes_as_from_kind() {
    let (cluster, image) = prepare("script");
    let config = std::fs::read_to_string(cluster.path("kind.yaml")).unwrap();
    let transcript = |program: &Path| {
        let call = |line: &str| {
            let stdin = if line.contains("--config -") { config.as_str() } else { "" };
            let ran =
                run(&mut cluster.program(program, &line.replace("IMAGE", &node_image()).replace("APP", &image)), stdin);
            // kind collects the logs, and then fails for want of the `crictl` that the lab's image lacks.
            let code = if ran.stderr.contains("crictl images") { Some(0) } else { ran.code };
            // Only kind prints its usage there.
            (line.to_owned(), code, if code == Some(0) { comparable(&ran.stdout) } else { BTreeSet::new() })
        };
        SCRIPT.map(call)
    };
    for (own, theirs) in transcript(&cluster.path("kind")).into_iter().zip(transcript(Path::new("kind"))) {
        assert_eq!(own, theirs);
    }
    let version = run(&mut cluster.program(cluster.path("kind"), "version"), "").ok();
    assert_eq!(version.split(' ').take(2).collect::<Vec<_>>(), ["kind", "v0.31.0"]);
}

#[test]
#[ignore = "uses the lab's kind"]
fn each_tool_lists_loads_into_and_deletes_the_others_clusters() {
    let (cluster, image) = prepare("mixed");
    let kind = |line: &str| run(&mut cluster.program("kind", line), "").ok();
    let create = format!("create cluster --name @ --image {}", node_image());
    let has_image = || cluster.engine("exec @-control-plane ctr -n k8s.io images list -q").contains(&image);
    kind(&create);
    assert!(cluster.rkind("get clusters -o name").ok().lines().any(|line| line == cluster.name));
    run(cluster.command(&format!("load docker-image {image}")).env("KIND_CLUSTER_NAME", &cluster.name), "").ok();
    cluster.rkind("export kubeconfig @").ok();
    assert!(has_image() && cluster.nodes() == ["control-plane"]);
    cluster.rkind("delete cluster @").ok();
    assert!(!kind("get clusters").contains(&cluster.name));

    cluster.change(&json!({}));
    cluster.store_data("@-control-plane");
    kind("load image-archive app.tar -n @");
    kind("export kubeconfig -n @");
    assert!(has_image() && kind("get clusters").contains(&cluster.name) && cluster.nodes() == ["control-plane"]);
    kind("delete cluster -n @");
    let healed = cluster.rkind("apply -f cluster.yaml");
    assert!(healed.stderr.contains("returns from its volumes"), "{}", healed.stderr);
    cluster.assert_data();
    kind("delete cluster -n @");
    cluster.rkind(&create).ok();
    cluster.kubectl("get configmap kept").fails_with(&["not found"]);
    kind("delete cluster -n @");
    cluster.rkind("delete cluster @").ok();
    assert_eq!(cluster.engine("volume ls -q --filter label=rkind.dev/cluster=@"), "");
}

#[test]
fn a_failed_create_is_cleaned_up_unless_it_is_retained() {
    let cluster = Cluster::named("failed");
    let create = format!("create cluster --name @ --image {} --wait 1ms", node_image());
    cluster.rkind(&create).fails_with(&["timed out"]);
    cluster.assert_gone();
    cluster.rkind(&format!("{create} --retain")).fails_with(&["timed out"]);
    assert_eq!(cluster.rkind("get nodes @ -o name").ok(), cluster.expand("@-control-plane"));
    cluster.rkind("export logs out -n @").ok();
    assert!(cluster.path("out").join(cluster.expand("@-control-plane/kubelet.log")).exists());
    cluster.rkind("delete cluster @").ok();

    // A cluster that lacks only its entry in the kubeconfig stays.
    std::fs::write(cluster.path("kubeconfig.lock"), "").unwrap();
    cluster.rkind(&create.replace("1ms", "0s")).fails_with(&["kubeconfig.lock", "rkind export kubeconfig"]);
    std::fs::remove_file(cluster.path("kubeconfig.lock")).unwrap();
    cluster.rkind("export kubeconfig @").ok();
    assert_eq!(cluster.nodes(), ["control-plane"]);
}

#[test]
fn a_folder_is_applied_as_a_set_and_pruned_within_it() {
    let [kept, gone, other] = ["kept", "gone", "other"].map(Cluster::named);
    let folder = kept.path("clusters");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(
        folder.join("kustomization.yaml"),
        "{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization}",
    )
    .unwrap();
    for cluster in [&kept, &gone] {
        cluster.write(&json!({}));
        std::fs::rename(cluster.path("cluster.yaml"), folder.join(cluster.expand("@.yaml"))).unwrap();
    }
    other.try_apply(&json!({}), "--set @").ok();
    let present = || [&kept, &gone, &other].map(|cluster| cluster.rkind("get cluster @").code == Some(0));
    kept.rkind("apply -f clusters --set @ --prune").ok();
    assert_eq!(present(), [true, true, true]);
    std::fs::write(folder.join(gone.expand("@.yaml")), "kind: [").unwrap();
    kept.rkind("apply -f clusters --set @ --prune").fails_with(&["error:"]);
    assert_eq!(present(), [true, true, true]);
    std::fs::remove_file(folder.join(gone.expand("@.yaml"))).unwrap();
    // One member has lost its container, and a stopped one moves to another set.
    gone.engine("rm -f @-control-plane");
    other.try_apply(&json!({}), &kept.expand("--set @")).ok();
    other.rkind("stop @").ok();
    other.try_apply(&json!({"stopped": true}), "--set @").ok();
    let half = Cluster::named("half");
    half.write(&json!({}));
    half.interrupt(&kept.expand("apply -f cluster.yaml --set @"), "provision", "-INT");
    kept.rkind("apply -f clusters --set @ --prune").ok();
    assert_eq!(present(), [true, false, true]);
    [&gone, &half].iter().for_each(|cluster| cluster.assert_gone());
}
