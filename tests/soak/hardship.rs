//! A full disk, an engine that hangs, and one that goes away; on an engine of this test's own.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Background, Cluster, Ran, binary, node_image, run};

const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/lab");

/// A second lab, whose data is on a file system that can be shrunk.
struct SmallLab {
    cluster: Cluster,
    home: PathBuf,
}

impl SmallLab {
    fn start() -> Self {
        let cluster = Cluster::named("hardship");
        let lab = Self { home: cluster.path(&cluster.name), cluster };
        let (tools, image) = (std::env::var("LAB_HOME").unwrap(), node_image());
        std::fs::create_dir_all(lab.home.join("data")).unwrap();
        lab.shell(&format!(
            "ln -s {tools}/bin . && mount -t tmpfs -o size=6g data data && docker save {image} | {LAB} run docker load"
        ));
        lab
    }

    fn shell(&self, script: &str) -> String {
        run(Command::new("sh").args(["-ec", script]).current_dir(&self.home).env("LAB_HOME", &self.home), "").ok()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.cluster.program(LAB, &format!("run {line}"));
        command.env("LAB_HOME", &self.home);
        command
    }

    fn rkind(&self, line: &str) -> Ran {
        run(&mut self.command(&format!("{} {line}", binary())), "")
    }

    fn leave_free(&self, mebibytes: u32) {
        self.shell(&format!("mount -o remount,size=$(($(df -m --output=used data | tail -n 1) + {mebibytes}))m data"));
    }

    /// Runs rkind, and the script once it has begun `step`. Returns the rest of what it printed.
    fn disturb(&self, line: &str, step: &str, script: &str) -> String {
        let mut child =
            Background(self.command(&format!("{} {line}", binary())).stderr(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(child.0.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains(step)), "`{line}` never began `{step}`");
        self.shell(script);
        let (began, rest) = (Instant::now(), lines.collect::<Vec<_>>().join("\n"));
        println!("after {:.0?}: {rest}", began.elapsed());
        assert!(child.0.wait().unwrap().code() == Some(1) && began.elapsed() < Duration::from_secs(120), "{rest}");
        rest
    }
}

impl Drop for SmallLab {
    fn drop(&mut self) {
        let name = &self.cluster.name;
        self.shell(&format!(
            "kill -CONT $(cat dockerd.pid) || true; {LAB} down; umount -l data; ip netns delete {name}"
        ));
    }
}

#[test]
#[ignore = "starts a second lab"]
fn each_ends_in_a_clear_error_and_the_next_apply_recovers() {
    let (lab, apply) = (SmallLab::start(), "apply -f cluster.yaml");
    lab.cluster.write(&json!({}));
    lab.leave_free(100);
    let full = lab.rkind(apply);
    println!("{}", full.stderr);
    full.fails_with(&["space"]);
    lab.leave_free(4000);
    assert!(lab.disturb(apply, "provision", &format!("{LAB} stop")).contains("fix: "));
    lab.rkind(apply).ok();
    run(&mut lab.command("kubectl create configmap kept"), "").ok();

    run(&mut lab.command("docker exec @-control-plane dd if=/dev/urandom of=/var/bulk bs=1M count=100"), "").ok();
    lab.leave_free(40);
    lab.rkind("snapshot save @ large").fails_with(&["No space left on device", "free some space"]);
    assert_eq!(lab.rkind("snapshot list -o name").ok(), "");
    lab.leave_free(4000);

    let load = format!("load docker-image -n @ {}", node_image());
    assert!(lab.disturb(&load, "load ", "kill -STOP $(cat dockerd.pid)").contains("the engine has not answered"));
    lab.shell("kill -CONT $(cat dockerd.pid)");
    lab.rkind(apply).ok();
    run(&mut lab.command("kubectl get configmap kept"), "").ok();
}
