//! Upgrades from a one-line edit.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::image;
use crate::support::{Background, Cluster, pod_image, run, shape};

fn at(version: &str, control_planes: usize, workers: usize) -> Value {
    json!({"image": image(version), "nodes": shape(control_planes, workers)["nodes"]})
}

#[track_caller]
fn assert_version(cluster: &Cluster, version: &str) {
    let kubelets = cluster.kubectl("get nodes -o jsonpath={..kubeletVersion}").ok();
    let images = cluster.kubectl("-n kube-system get pods -o jsonpath={..spec.containers[*].image}").ok();
    let mut named = kubelets.split(' ').chain(images.split(' ').filter(|image| image.contains("/kube-")));
    assert!(named.all(|name| name.ends_with(version)), "{kubelets} {images}");
    let coredns =
        cluster.engine("exec @-control-plane -- kubeadm config images list --config /kind/kubeadm.conf | grep coredns");
    assert_eq!(cluster.kubectl("-n kube-system get deployment coredns -o jsonpath={..image}").ok(), coredns);
    cluster.assert_data();
}

/// The longest time between two successes, until `done`.
fn longest_outage(done: &AtomicBool, succeeds: impl Fn() -> bool) -> Duration {
    let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
    while !done.load(Ordering::Relaxed) {
        let succeeded = succeeds();
        longest = longest.max(last.elapsed());
        last = if succeeded { Instant::now() } else { last };
        std::thread::sleep(Duration::from_millis(200));
    }
    longest
}

fn answers(address: SocketAddr) -> std::io::Result<bool> {
    let (mut stream, mut page) = (TcpStream::connect_timeout(&address, Duration::from_millis(300))?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    stream.write_all(b"GET /hostname HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut page).map(|_| page.contains("web-"))
}

#[test]
fn three_control_planes_and_two_workers_keep_serving() {
    let cluster = Cluster::running("rolling", &at("1.33.4", 3, 2));
    cluster.store_data("@-worker");
    let labels = json!({"app": "web"});
    let container = json!({"name": "web", "image": pod_image(), "command": ["httpd", "-f", "-h", "/etc"]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container], "terminationGracePeriodSeconds": 1}});
    cluster.create(&json!([
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"type": "NodePort", "selector": labels, "ports": [{"port": 80, "nodePort": 30080}]}},
    ]));
    cluster.kubectl("rollout status deployment/web --timeout=120s").ok();
    let addresses = cluster.kubectl("get nodes -o jsonpath={..addresses[0].address}").ok();
    let nodes: Vec<SocketAddr> =
        addresses.split(' ').map(|address| SocketAddr::new(address.parse().unwrap(), 30080)).collect();

    let pods = || cluster.kubectl("get pods -l app=web -o jsonpath={.items[*].metadata.name}").ok();
    let (before, done) = (pods(), AtomicBool::new(false));
    let (applied, outages) = std::thread::scope(|scope| {
        let read = || {
            run(
                &mut cluster
                    .program("kubectl", "--request-timeout=2s get --raw /api/v1/namespaces/default/configmaps/kept"),
                "",
            )
            .code
                == Some(0)
        };
        let api = scope.spawn({
            let done = &done;
            move || longest_outage(done, read)
        });
        let service =
            scope.spawn(|| longest_outage(&done, || nodes.iter().any(|node| answers(*node).unwrap_or(false))));
        let applied = cluster.try_apply(&at("1.34.3", 3, 2), "");
        done.store(true, Ordering::Relaxed);
        (applied, [api, service].map(|poller| poller.join().unwrap()))
    });
    println!("{}the longest outages of the API and of the Service: {outages:.1?}", applied.stderr);
    let upgraded = applied.stderr.lines().filter(|line| line.contains("upgrade to") && line.ends_with("..."));
    assert_eq!(upgraded.map(|line| line.contains("-worker")).collect::<Vec<_>>(), [false, false, false, true, true]);
    applied.ok();
    assert!(pods().split(' ').all(|pod| !before.contains(pod)), "the workers were not drained");
    assert!(outages.iter().all(|outage| outage.as_secs_f64() <= 5.0));
    assert_version(&cluster, "1.34.3");
    cluster.rkind("diff -f cluster.yaml").ok();
}

#[test]
fn one_node_goes_up_in_two_edits_and_resumes_after_a_kill() {
    let cluster = Cluster::running("stepwise", &at("1.32.3", 1, 0));
    cluster.store_data("@-control-plane");
    cluster.try_apply(&at("1.34.3", 1, 0), "").fails_with(&["one minor at a time"]);
    let mut broken = at("1.33.4", 1, 0);
    broken["kubeadmConfigPatches"] = json!(["kind: ClusterConfiguration\nscheduler: {extraArgs: {no-such-flag: '1'}}"]);
    cluster.try_apply(&broken, "").fails_with(&[
        "was rolled back",
        "no-such-flag",
        "apply it again",
        "restoring a snapshot",
    ]);
    cluster.assert_data();
    cluster.change(&at("1.33.4", 1, 0));
    assert_version(&cluster, "1.33.4");

    cluster.write(&at("1.34.3", 1, 0));
    let mut upgrade = Background(cluster.command("apply -v 1 -f cluster.yaml").stderr(Stdio::piped()).spawn().unwrap());
    assert!(
        BufReader::new(upgrade.0.stderr.take().unwrap()).lines().any(|line| line.unwrap().ends_with("configuring"))
    );
    drop(upgrade);
    cluster.heal();
    assert_version(&cluster, "1.34.3");

    cluster.try_apply(&at("1.33.4", 1, 0), "").fails_with(&["cannot be downgraded"]);
    // Without its container or an image in the spec, the node still returns on the image that it had last.
    cluster.engine("rm -f @-control-plane");
    cluster.try_apply(&json!({"image": null}), "").ok();
    assert_version(&cluster, "1.34.3");
}
