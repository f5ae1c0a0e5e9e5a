//! Kills rkind at random moments. `SOAK_SEED` and `SOAK_KILLS` vary it.

use std::process::Stdio;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::setting;
use crate::support::{Background, Cluster, engine_objects, shape};

/// Returns whether the command was still running when the moment came.
fn kill_within(cluster: &Cluster, line: &str, limit: Duration, random: &mut TestRng) -> bool {
    let moment = limit.mul_f64(random.random_range(0.02..0.95));
    let mut child = Background(cluster.command(line).stderr(Stdio::null()).spawn().unwrap());
    std::thread::sleep(moment);
    let ended = child.0.try_wait().unwrap();
    eprintln!("`{line}` after {moment:.1?}: {}", if ended.is_some() { "had ended" } else { "killed" });
    assert!(ended.is_none_or(|status| status.success()));
    ended.is_none()
}

#[test]
fn a_kill_at_any_moment_loses_and_leaks_nothing() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[setting("SOAK_SEED", 1); 32]);
    let (before, cluster) = (engine_objects(), Cluster::named("soak"));
    let shapes = [shape(1, 0), shape(1, 2), shape(3, 2), shape(3, 0), shape(1, 0)];

    // A first round without kills measures how long each operation takes here.
    let timed = |line: &str| {
        let began = Instant::now();
        cluster.rkind(line).ok();
        began.elapsed()
    };
    let limits = shapes.each_ref().map(|spec| {
        cluster.write(spec);
        timed("apply -f cluster.yaml")
    });
    let deletion = timed("delete cluster @");

    let mut kills = 0;
    while kills < setting("SOAK_KILLS", 30) {
        for (index, (spec, limit)) in shapes.iter().zip(limits).enumerate() {
            cluster.write(spec);
            kills += u8::from(kill_within(&cluster, "apply -f cluster.yaml", limit, &mut random));
            cluster.heal();
            if index == 0 {
                cluster.store_data("@-control-plane");
            }
            cluster.assert_data();
            let [control_planes, workers] =
                [0, 1].map(|entry| spec["nodes"][entry]["replicas"].as_u64().unwrap() as usize);
            assert_eq!(
                (cluster.etcd_members("@-control-plane"), cluster.nodes().len()),
                (control_planes, control_planes + workers)
            );
            // A container and two volumes a node, the record, and any load balancer.
            let objects = &engine_objects() - &before;
            assert_eq!(
                objects.len(),
                3 * (control_planes + workers) + 1 + usize::from(control_planes > 1),
                "{objects:#?}"
            );
        }
        kills += u8::from(kill_within(&cluster, "delete cluster @", deletion, &mut random));
        cluster.rkind("delete cluster @").ok();
        kills += u8::from(kill_within(&cluster, "apply -f cluster.yaml", limits[0] / 3, &mut random));
        cluster.rkind("delete cluster @").ok();
        cluster.assert_gone();
        assert_eq!(engine_objects(), before);
    }
    println!("{kills} kills, with no failure and no leak");
}
