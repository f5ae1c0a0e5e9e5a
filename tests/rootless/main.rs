//! Rootless Podman, rootless Docker and rootful Podman, in the lab's guest. Run by `make test-rootless`.

#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use support::{Ran, binary, run};

const MANIFEST: &str =
    "{apiVersion: rkind.dev/v1alpha1, kind: Cluster, metadata: {name: guest}, spec: {image: 'rkind-lab/node:v1.34.3'}}";
const APPLY: &str = "rkind apply -f - --timeout 20m";

fn vm(arguments: &[&str], stdin: &str) -> Ran {
    run(Command::new("timeout").args(["1500", concat!(env!("CARGO_MANIFEST_DIR"), "/lab/vm")]).args(arguments), stdin)
}

struct Guest {
    engine: &'static str,
    as_root: bool,
}

impl Guest {
    fn with(engine: &'static str, as_root: bool) -> Self {
        let guest = Self { engine, as_root };
        vm(&["put", &binary()], "").ok();
        if guest.shell(&format!("{engine} image inspect rkind-lab/node:v1.34.3")).code != Some(0) {
            vm(&["load", if as_root { "root-podman" } else { engine }, "1.34.3"], "").ok();
        }
        guest
    }

    fn shell(&self, script: &str) -> Ran {
        let run: &[&str] = if self.as_root { &["run", "--root"] } else { &["run"] };
        vm(&[run, &["env", &format!("RKIND_ENGINE={}", self.engine), "sh", "-ec", script]].concat(), MANIFEST)
    }

    fn kubectl(&self, line: &str) -> Ran {
        self.shell(&format!("{} exec guest-control-plane kubectl {line}", self.engine))
    }

    fn loads_an_image(&self) {
        let (engine, is_podman) = (self.engine, self.engine == "podman");
        let import = format!("head -c 1M /dev/urandom >data; tar -c data | {engine} import - app:dev");
        let loaded = self.shell(&format!("cd $(mktemp -d); {import}; rkind load docker-image app:dev -n guest"));
        assert_eq!(loaded.stderr.contains("must name `app:dev` as `localhost/app:dev`"), is_podman, "{loaded:?}");
        loaded.ok();
        let name = if is_podman { "localhost/app:dev" } else { "docker.io/library/app:dev" };
        let check = format!("{engine} exec guest-control-plane ctr -n k8s.io images check name=={name}");
        assert!(self.shell(&check).ok().ends_with("true"));
    }

    fn runs_a_pod(&self) {
        let lookup = "until nslookup -type=a kubernetes.default.svc.cluster.local; do sleep 1; done";
        self.kubectl(&format!("run probe --image docker.io/rkind-lab/busybox:1 --restart Never -- sh -c '{lookup}'"))
            .ok();
        // One long wait, since every command costs the emulated guest seconds.
        self.kubectl("wait --for=jsonpath={.status.phase}=Succeeded pod/probe --timeout=10m").ok();
        let in_effect = self
            .kubectl("get --raw /api/v1/nodes/guest-control-plane/proxy/configz")
            .ok()
            .contains(r#""KubeletInUserNamespace":true"#);
        let derived = self
            .shell("rkind get cluster guest")
            .ok()
            .contains("KubeletInUserNamespace is true: the engine is rootless");
        assert_eq!([in_effect, derived], [!self.as_root; 2]);
        self.shell("rkind diff -f -").ok();
        self.loads_an_image();
        let limit = self.shell(&format!("{} exec guest-control-plane cat /sys/fs/cgroup/pids.max", self.engine)).ok();
        assert!(limit == "max" || limit.parse::<u64>().unwrap() > 2048, "{limit}");
        self.shell("rkind delete cluster guest").ok();
        assert_eq!(
            self.shell(&format!("{0} ps -aq; {0} volume ls -q --filter label=rkind.dev/cluster", self.engine)).ok(),
            ""
        );
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::env::var_os("RKIND_TEST_KEEP").is_none() {
            self.shell("rkind delete cluster guest");
        }
    }
}

#[test]
fn rootless_podman_that_answers_from_a_cgroup_without_cpu() {
    let (guest, terminal) = (Guest::with("podman", false), "systemd-run -q --user --scope --slice=term.slice");
    let kind = guest.shell(&format!(
        "KIND_EXPERIMENTAL_PROVIDER=podman {terminal} kind create cluster --image rkind-lab/node:v1.34.3"
    ));
    kind.fails_with(&["Delegate=yes"]);
    guest.shell(&format!("{terminal} {APPLY}")).ok();
    guest.runs_a_pod();
}

#[test]
fn rootless_docker() {
    let guest = Guest::with("docker", false);
    guest.shell(APPLY).ok();
    guest.runs_a_pod();
}

#[test]
fn rootful_podman() {
    let guest = Guest::with("podman", true);
    guest.shell(APPLY).ok();
    guest.runs_a_pod();
}

#[test]
fn a_withheld_controller_is_named_with_its_level_and_a_fix_that_works() {
    let guest = Guest::with("podman", false);
    vm(&["delegate", "memory", "pids"], "").ok();
    let refusal = guest.shell(APPLY);
    let fix: Vec<&str> = refusal.stderr.lines().map(str::trim).filter(|line| line.contains("sudo ")).collect();
    let followed = vm(&["run", "--root", "sh", "-ec", &fix.join("\n").replace("sudo ", "")], "");
    vm(&["up"], "").ok();
    let afterwards = guest.shell("rkind doctor");
    vm(&["run", "--root", "rm", "-f", "/etc/systemd/system/user@.service.d/zz-delegate.conf"], "").ok();
    vm(&["delegate"], "").ok();

    refusal.fails_with(&["a node lacks `cpu`, lost at `user", "Delegate=cpu"]);
    followed.ok();
    assert!(afterwards.ok().contains("a node gets cpuset cpu io memory pids"));
}
