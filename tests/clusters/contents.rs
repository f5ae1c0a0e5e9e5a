//! `images`, `manifests` and snapshots.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{
    Background, Cluster, engine, engine_command, engine_objects, eventually, free_port, pod_image, shape,
};

fn web(image: &str) -> Value {
    let (labels, container) =
        (json!({"app": "web"}), json!({"name": "web", "image": image, "command": ["httpd", "-f"]}));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container], "terminationGracePeriodSeconds": 1}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "shop"}, "spec": {"selector": {"matchLabels": labels}, "template": template}})
}

#[test]
fn manifests_are_applied_in_order_kept_and_pruned() {
    let (cluster, spec) = (Cluster::named("deploy"), json!({"manifests": ["addons"]}));
    let write = |file: &str, object: Value| fs::write(cluster.path("addons").join(file), object.to_string()).unwrap();
    fs::create_dir(cluster.path("addons")).unwrap();
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let definition = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    write(
        "a.yaml",
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "one", "namespace": "shop"}}),
    );
    write("b.yaml", web(&pod_image()));
    write(
        "c.yaml",
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"}, "spec": definition}),
    );
    write("d.yaml", json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}));
    write(
        "f.yaml",
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "coredns", "namespace": "kube-system"}}),
    );
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    write(
        "g.yaml",
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "orders"}, "spec": claim}),
    );
    cluster.change(&spec);
    assert_eq!(cluster.object("-n shop deployment web")["status"]["readyReplicas"], 1);

    for drift in ["delete widget one", "set image deployment/web web=other"] {
        cluster.kubectl(&format!("-n shop {drift}")).ok();
        cluster.change(&spec);
    }
    assert_eq!(cluster.kubectl("-n shop get widget/one deployment/web -o jsonpath={..image}").ok(), pod_image());

    write("e.yaml", json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "typo"}, "dtaa": {}}));
    cluster.try_apply(&spec, "").fails_with(&["the ConfigMap `typo`", "dtaa"]);
    write(
        "d.yaml",
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "namespace": "stray"}}),
    );
    ["a.yaml", "b.yaml", "e.yaml", "f.yaml"]
        .iter()
        .for_each(|file| fs::remove_file(cluster.path("addons").join(file)).unwrap());
    cluster.change(&spec);
    assert_eq!(cluster.kubectl("-n shop get widgets,deployments -o name").ok(), "");
    cluster.kubectl("-n kube-system get serviceaccount coredns").ok();
    cluster.try_apply(&json!({}), "").fails_with(&[
        "the Namespace `stray/shop`",
        "`widgets.example.com`",
        "orders`",
        "--allow-data-loss",
    ]);
    cluster.try_apply(&json!({}), "--allow-data-loss").ok();
    eventually(|| cluster.kubectl("get namespaces"), |table| !table.contains("shop"));
}

#[test]
fn a_cni_among_the_manifests_makes_the_nodes_ready() {
    let cluster = Cluster::named("owncni");
    let template =
        engine(&format!("run --rm --entrypoint cat {} /kind/manifests/default-cni.yaml", crate::support::node_image()))
            .ok();
    fs::write(cluster.path("cni.yaml"), template.replace("{{ .PodSubnet }}", "10.244.0.0/16")).unwrap();
    cluster.change(&json!({"networking": {"disableDefaultCNI": true}, "manifests": ["cni.yaml"]}));
    cluster.kubectl("wait --for=condition=Ready nodes --all --timeout=0").ok();
}

#[test]
fn images_reach_new_nodes_and_follow_their_tag() {
    let cluster = Cluster::named("images");
    let build = |text: &str| {
        fs::write(cluster.path("file"), text).unwrap();
        cluster.import_image("1", &[(cluster.path("file"), "/file".into())], "/none")
    };
    let (image, digest) = (build("one"), |node: &str| {
        cluster.engine(&format!("exec {node} -- ctr -n k8s.io images list | awk '/^localhost/ {{ print $3 }}'"))
    });
    cluster.change(&json!({"images": [image]}));
    let first = digest("@-control-plane");
    let grown = json!({"images": [image], "nodes": shape(1, 1)["nodes"]});
    cluster.change(&grown);
    assert!(first.starts_with("sha256:") && digest("@-worker") == first);
    build("two");
    cluster.change(&grown);
    assert!(digest("@-worker") != first && digest("@-worker") == digest("@-control-plane"));
}

struct Saved<'a>(&'a Cluster);

impl Drop for Saved<'_> {
    fn drop(&mut self) {
        self.0.rkind("snapshot delete @ good");
    }
}

/// Kills the command as soon as it has made the volume, which it goes on to fill.
fn kill_once_there_is(cluster: &Cluster, line: &str, volume: &str) {
    let since = cluster.engine("exec @-control-plane date +%s");
    let filters = format!("--filter type=volume --filter event=create --filter volume={volume}");
    let mut events = engine_command(&cluster.expand(&format!("events --since {since} {filters}")));
    let mut events = Background(events.stdout(Stdio::piped()).spawn().unwrap());
    let _command = Background(cluster.command(line).spawn().unwrap());
    events.0.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
}

#[test]
fn a_snapshot_puts_everything_back_over_the_cluster_and_after_its_deletion() {
    let before = engine_objects();
    let mapping = json!({"containerPort": 80, "hostPort": free_port(), "listenAddress": "127.0.0.1"});
    let cluster = Cluster::named("snap");
    let image = cluster.import_image("1", &[(cluster.path("kubeconfig"), "/file".into())], "/none");
    let with = |workers| json!({"images": [image], "nodes": [{"extraPortMappings": [mapping]}, {"role": "worker", "replicas": workers}]});
    cluster.change(&with(1));
    cluster.store_data("@-worker");
    cluster.kubectl("create namespace precious").ok();
    // A file that is a folder's overlay mark, as containerd's layers have them.
    cluster.engine("exec @-worker -- mkdir -p /var/o/l/d /var/o/u /var/o/w /var/o/m; cd /var/o; touch l/d/old; mount -t overlay -o lowerdir=l,upperdir=u,workdir=w o m; rm -r m/d; mkdir m/d; umount m");
    let _saved = Saved(&cluster);
    cluster.rkind("snapshot save @ good").ok();
    let measure =
        format!("run --rm -v rkind_@_good_snapshot:/s:ro --entrypoint du {} -sm", crate::support::node_image());
    let size = cluster.engine(&format!("{measure} /s/@-control-plane.data/lib/etcd"));
    assert!(size.split('\t').next().unwrap().parse::<u32>().unwrap() < 60, "etcd's zeros were saved: {size}");
    cluster.rkind("snapshot save @ good").fails_with(&["exists"]);
    kill_once_there_is(&cluster, "snapshot save @ half", "rkind_@_half_snapshot");
    assert_eq!(cluster.rkind("snapshot list @ -o name").ok(), "good");
    cluster.rkind("snapshot restore @ half").fails_with(&["has no snapshot `half`"]);
    cluster.heal();
    let is_as_saved = || {
        cluster.assert_data();
        cluster.kubectl("get namespace precious").ok();
        assert!(cluster.engine(&format!("exec @-worker ctr -n k8s.io images check name=={image}")).ends_with("true"));
        assert_eq!(cluster.nodes(), ["control-plane", "worker"]);
        assert_eq!(
            cluster
                .engine("exec @-worker -- cd /var/o; mount -t overlay -o lowerdir=l,upperdir=u,workdir=w o m; ls m/d"),
            ""
        );
    };

    cluster.kubectl("delete namespace precious").ok();
    cluster.kubectl("exec deploy/keeper -- echo changed >/data/word").ok();
    cluster.change(&with(2));
    // A restore that is killed before its switch leaves the old state.
    kill_once_there_is(&cluster, "snapshot restore @ good", "rkind_@_1_filling");
    cluster.heal();
    assert_eq!(cluster.kubectl("exec deploy/keeper -- cat /data/word").ok(), "changed");
    cluster.rkind("snapshot restore @ good").ok();
    is_as_saved();
    cluster.write(&with(1));
    cluster.rkind("diff -f cluster.yaml").ok();

    let endpoint = cluster.kubectl("config view --minify -o jsonpath={..server}").ok();
    cluster.rkind("delete cluster @").ok();
    // The snapshot needs the cache, and has the image.
    cluster.rkind("cache prune").ok();
    assert!(cluster.rkind("cache list").ok().contains(&cluster.expand("@/good")));
    engine(&format!("rmi {image}")).ok();
    let _squatters = [endpoint.replace("https://", ""), format!("127.0.0.1:{}", mapping["hostPort"])]
        .map(|address| std::net::TcpListener::bind(address).unwrap());
    let _neighbour = Cluster::running("neighbour", &json!({}));
    let restored = cluster.rkind("snapshot restore @ good");
    assert!(restored.code == Some(0) && restored.stderr.contains("is held by another program, so"), "{restored:?}");
    is_as_saved();

    drop(_neighbour);
    cluster.rkind("snapshot delete @ good").ok();
    cluster.rkind("delete cluster @").ok();
    assert_eq!(engine_objects(), before);
}

#[test]
#[ignore = "takes port 8080 and the tag hello:dev"]
fn the_example_application_comes_up_from_one_apply() {
    let (cluster, folder) = (Cluster::named("app"), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/app"));
    engine(&format!("build -q -t hello:dev --build-arg BASE={} {folder}", pod_image())).ok();
    let applied =
        cluster.rkind(&format!("apply -f {folder}/cluster.yaml --name @ --image {}", crate::support::node_image()));
    engine("rmi hello:dev").ok();
    applied.ok();
    eventually(
        || crate::support::run(&mut cluster.program("curl", "-s http://127.0.0.1:8080"), ""),
        |page| page == "Hello from rkind",
    );
}
