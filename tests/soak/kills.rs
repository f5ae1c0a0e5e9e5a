//! Kills rkind at random moments. `SOAK_SEED` and `SOAK_KILLS` vary it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::setting;
use crate::support::{Background, Cluster, engine_objects, eventually, shape};

/// Kills the command within `window` of its first step, and returns whether it was still running.
fn kill_within(cluster: &Cluster, line: &str, window: Duration, random: &mut TestRng) -> bool {
    let moment = window.mul_f64(random.random_range(0.0..1.0));
    let mut child = Background(cluster.command(line).stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(child.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    // Waiting for a dead run's lock is no step.
    let first = lines.find(|line| line.ends_with(" ...") && !line.contains("another rkind"));
    std::thread::sleep(moment);
    let ended = child.0.try_wait().unwrap();
    eprintln!("{moment:.1?} after {first:?}: {}", if ended.is_some() { "had ended" } else { "killed" });
    assert!(ended.is_none_or(|status| status.success()), "{:#?}", lines.collect::<Vec<_>>());
    ended.is_none()
}

#[test]
fn a_kill_at_any_moment_loses_and_leaks_nothing() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[setting("SOAK_SEED", 1); 32]);
    let (before, cluster) = (engine_objects(), Cluster::named("soak"));
    // Each window is a share of the time that a create takes here.
    let shapes = [(shape(1, 0), 0.8), (shape(1, 2), 0.2), (shape(3, 2), 1.0), (shape(3, 0), 0.1), (shape(1, 0), 0.5)];
    cluster.write(&shape(1, 0));
    let began = Instant::now();
    cluster.rkind("apply -f cluster.yaml").ok();
    let create = began.elapsed();
    cluster.rkind("delete cluster @").ok();

    let mut kills = 0;
    while kills < setting("SOAK_KILLS", 30) {
        for (index, (spec, share)) in shapes.iter().enumerate() {
            cluster.write(spec);
            // The run that takes over from a killed one is killed too.
            let kill = |_: &u8| kill_within(&cluster, "apply -f cluster.yaml", create.mul_f64(*share), &mut random);
            kills += (0..4).take_while(kill).count();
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
        kills += usize::from(kill_within(&cluster, "delete cluster @", create / 30, &mut random));
        cluster.rkind("delete cluster @").ok();
        kills += usize::from(kill_within(&cluster, "apply -f cluster.yaml", create / 10, &mut random));
        cluster.rkind("delete cluster @").ok();
        cluster.assert_gone();
        assert_eq!(engine_objects(), before);
    }
    println!("{kills} kills, with no failure and no leak");
}

#[test]
fn standbys_start_by_themselves_when_a_create_is_killed_at_its_end() {
    let cluster = Cluster::named("standby");
    cluster.write(&shape(2, 0));
    cluster.interrupt("apply -f cluster.yaml", "wait until the cluster is usable", "-KILL");
    cluster.rkind("export kubeconfig --name @").ok();
    let schedulers = || cluster.kubectl("-n kube-system get pods -l component=kube-scheduler");
    eventually(schedulers, |table| table.matches("Running").count() == 2);
}
