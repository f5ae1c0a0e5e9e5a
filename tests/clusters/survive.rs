//! Signals, concurrent runs, and an engine that fails while it is observed.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::{Cluster, engine_objects, run, shape};

#[test]
fn the_next_run_finishes_what_a_signal_cut_short() {
    let cluster = Cluster::named("signal");
    cluster.write(&shape(1, 0));
    cluster.interrupt("apply -f cluster.yaml", "provision", "-INT");
    cluster.heal();
    cluster.store_data("@-control-plane");
    for (spec, step) in [
        (shape(1, 1), "provision"),
        (json!({"nodes": [{"extraPortMappings": [{"containerPort": 80}]}]}), "reconfigure"),
    ] {
        cluster.write(&spec);
        cluster.interrupt("apply -f cluster.yaml", step, "-KILL");
        cluster.heal();
        cluster.assert_data();
    }
    cluster.write(&shape(3, 1));
    cluster.interrupt("apply -f cluster.yaml", "reconfigure", "-KILL");
    cluster.rkind("delete cluster @").ok();
    cluster.assert_gone();
}

#[test]
fn clusters_are_created_at_once_and_runs_on_one_take_turns() {
    let clusters = ["a", "b", "c"].map(Cluster::named);
    clusters.iter().for_each(|cluster| cluster.write(&json!({})));
    clusters[0].rkind("cache prune").ok();
    let logs = std::thread::scope(|scope| {
        let runs = [0, 1, 2, 0]
            .map(|index| &clusters[index])
            .map(|cluster| scope.spawn(|| cluster.rkind("apply -f cluster.yaml")));
        runs.map(|run| run.join().unwrap())
    });
    assert!(logs.iter().all(|ran| ran.code == Some(0)), "{logs:#?}");
    assert_eq!(logs.iter().filter(|ran| ran.stderr.contains("install the add-ons")).count(), 3, "{logs:#?}");
    // Outside the lab, the user's own clusters may have kept the cache.
    let unpacked = logs.iter().filter(|ran| ran.stderr.contains("unpack the pod images")).count();
    assert!(unpacked == 1 || unpacked == 0 && std::env::var_os("RKIND_LAB").is_none(), "{logs:#?}");
    clusters.iter().for_each(|cluster| assert_eq!(cluster.nodes(), ["control-plane"]));

    let [cluster, ..] = &clusters;
    cluster.store_data("@-control-plane");
    cluster.write(&shape(1, 1));
    let logs = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| cluster.rkind("apply -f cluster.yaml"))).map(|run| run.join().unwrap())
    });
    assert!(logs.iter().all(|ran| ran.code == Some(0)), "{logs:#?}");
    assert_eq!(logs.iter().filter(|ran| ran.stderr.contains("provision")).count(), 1, "{logs:#?}");
    cluster.assert_data();
}

#[test]
#[ignore = "removes the cache, which other clusters may use"]
fn a_lost_cache_is_made_again_even_after_a_kill() {
    let cluster = Cluster::running("cache", &json!({}));
    cluster.store_data("@-control-plane");
    let cache = rkind::effects::cache::volume(&cluster.engine("inspect -f {{.Image}} @-control-plane"));
    cluster.engine("rm -f @-control-plane");
    cluster.engine(&format!("volume rm {cache}"));
    cluster.interrupt("apply -f cluster.yaml", "unpack the pod images", "-KILL");
    cluster.heal();
    cluster.assert_data();
}

#[test]
fn pods_that_return_take_turns_and_one_that_hangs_stops_no_other() {
    let cluster = Cluster::running("turns", &json!({}));
    let turns = || cluster.engine("exec @-control-plane find /run -maxdepth 1 -name rkind.turn.*");
    cluster.store_data("@-control-plane");
    assert_eq!(turns(), "");
    cluster.rkind("stop @").ok();
    cluster.rkind("start @").ok();
    cluster.assert_data();
    assert_ne!(turns(), "");
    let inherited = cluster.kubectl("exec deploy/keeper -- cat /proc/1/environ; ls -l /proc/1/fd").ok();
    assert!(!["GOGC", "GOMAXPROCS", "rkind.turn"].iter().any(|word| inherited.contains(word)), "{inherited}");

    cluster
        .engine("exec -d @-control-plane -- for n in $(seq 0 $(nproc)); do flock /run/rkind.turn.$n sleep 1h & done");
    cluster.engine("exec @-control-plane pkill -KILL -x httpd");
    cluster.assert_data();
}

#[test]
fn a_node_with_frozen_pods_is_stopped_and_deleted() {
    let cluster = Cluster::running("frozen", &json!({}));
    let pods = "kubelet.slice/kubelet-kubepods.slice";
    let freeze = format!(
        "exec @-control-plane -- cd /sys/fs/cgroup && echo FROZEN >freezer/{pods}/freezer.state || echo 1 >{pods}/cgroup.freeze"
    );
    cluster.engine(&freeze);
    cluster.rkind("stop @").ok();
    assert_eq!(cluster.engine("ps -q --filter name=@-control-plane"), "");
    cluster.rkind("start @").ok();
    cluster.engine(&freeze);
    cluster.rkind("delete cluster @").ok();
    cluster.assert_gone();
}

/// Passes requests on to the engine, and answers those that contain `failing` with `answer`.
fn relay(mut client: UnixStream, engine: &str, failing: &str, answer: &str, met: &AtomicBool) -> std::io::Result<()> {
    let mut server = UnixStream::connect(engine)?;
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || std::io::copy(&mut answers, &mut back));
    let mut buffer = [0; 65536];
    loop {
        match client.read(&mut buffer).map(|length| &buffer[..length])? {
            [] => return server.shutdown(std::net::Shutdown::Both),
            request if String::from_utf8_lossy(request).contains(failing) => {
                met.store(true, Ordering::Relaxed);
                client.write_all(answer.as_bytes())?;
            }
            request => server.write_all(request)?,
        }
    }
}

#[test]
#[ignore = "relays the lab's socket"]
fn an_error_or_a_timeout_while_observing_creates_and_deletes_nothing() {
    let cluster = Cluster::running("blind", &json!({}));
    cluster.store_data("@-control-plane");
    let state = || (engine_objects(), cluster.engine("inspect -f {{.Id}}{{.State.StartedAt}} @-control-plane"));
    let (before, engine) = (state(), std::env::var("DOCKER_HOST").unwrap().replace("unix://", ""));
    let outcomes =
        [("HTTP/1.1 500 Error\r\nContent-Length: 6\r\n\r\nbroken", "10m", "broken"), ("", "3s", "timed out")];
    let requests = ["/containers/json", "/volumes?", "/archive?", "-control-plane/json", "/images/"];
    let cases = requests.into_iter().flat_map(|failing| outcomes.map(|outcome| (failing, outcome)));
    for (index, (failing, (answer, limit, words))) in cases.enumerate() {
        let (socket, engine) = (cluster.path(&format!("{index}.sock")), engine.clone());
        let (listener, met): (_, &AtomicBool) = (UnixListener::bind(&socket).unwrap(), Box::leak(Box::default()));
        std::thread::spawn(move || {
            for (client, engine) in listener.incoming().flatten().zip(std::iter::repeat(engine)) {
                std::thread::spawn(move || relay(client, &engine, failing, answer, met));
            }
        });
        let mut apply = cluster.command(&format!("apply -f cluster.yaml --allow-data-loss --timeout {limit}"));
        run(apply.env("DOCKER_HOST", format!("unix://{}", socket.display())), "").fails_with(&[words]);
        assert!(met.load(Ordering::Relaxed), "nothing asked for {failing}");
        assert_eq!(state(), before, "with {failing} failing");
    }
    cluster.assert_data();
}
