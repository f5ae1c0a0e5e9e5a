//! Drives the binary against a real engine, as a user would: through files, `kubectl` and the engine's CLI.
#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod management;
pub mod relay;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const OWN_KUBECONFIG: &str = "# mine\napiVersion: v1\nkind: Config\ncurrent-context: work\nclusters:\n- name: work\n  cluster: {server: 'https://work.invalid'}\ncontexts:\n- name: work\n  context: {cluster: work}\n";

pub fn binary() -> String {
    std::env::var("RKIND_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_rkind").into())
}

pub fn node_image() -> String {
    std::env::var("RKIND_TEST_IMAGE").unwrap_or_else(|_| rkind::model::images::stock("1.34").unwrap())
}

pub fn pod_image() -> String {
    std::env::var("RKIND_TEST_POD_IMAGE").unwrap_or("docker.io/library/busybox:1.37".into())
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn fails_with(self, words: &[&str]) {
        assert!(
            self.code == Some(1) && words.iter().all(|word| self.stderr.contains(word)),
            "expected {words:?} and code 1, got {:?}: {}",
            self.code,
            self.stderr
        );
    }
}

pub fn run(command: &mut Command, stdin: &str) -> Ran {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy_owned;
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// Splits at spaces, except after ` -- `, where the rest is a script for `sh`.
fn words(line: &str, separator: &[&str]) -> Vec<String> {
    let (head, script) = line.split_once(" -- ").map_or((line, None), |(head, script)| (head, Some(script)));
    let tail = script.into_iter().flat_map(|script| [separator, &["sh", "-c", script]].concat());
    head.split_whitespace().chain(tail).map(String::from).collect()
}

/// Flags that the two engines' programs spell differently.
pub fn by_engine(docker: &'static str, podman: &'static str) -> &'static str {
    if std::env::var("RKIND_ENGINE").is_ok_and(|engine| engine == "podman") { podman } else { docker }
}

pub fn engine_command(line: &str) -> Command {
    let mut command = Command::new(std::env::var("RKIND_ENGINE").unwrap_or("docker".into()));
    command.args(words(line, &[]));
    command
}

pub fn engine(line: &str) -> Ran {
    run(&mut engine_command(line), "")
}

#[track_caller]
pub fn eventually(mut attempt: impl FnMut() -> Ran, accepts: impl Fn(&str) -> bool) -> String {
    let began = Instant::now();
    loop {
        let ran = attempt();
        if ran.code == Some(0) && accepts(ran.stdout.trim()) {
            return ran.ok();
        }
        assert!(began.elapsed() < Duration::from_secs(240), "it never came about: {ran:?}");
        std::thread::sleep(Duration::from_millis(300));
    }
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn shape(control_planes: usize, workers: usize) -> Value {
    json!({"nodes": [{"role": "control-plane", "replicas": control_planes}, {"role": "worker", "replicas": workers}]})
}

/// A container that is removed when this is dropped.
pub struct Container(pub String);

impl Container {
    pub fn run(name: &str, arguments: &str) -> Self {
        engine(&format!("run -d --name {name} {arguments}")).ok();
        Self(name.to_owned())
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        engine(&format!("rm -f -v {}", self.0));
    }
}

/// A new CA's certificate, and a certificate and key that it signs for each name, all in PEM.
pub fn certificates<const N: usize>(names: [&str; N]) -> (String, [(String, String); N]) {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "private");
    let authority = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
    let sign = |name: &str| {
        let key = rcgen::KeyPair::generate().unwrap();
        (
            rcgen::CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &authority).unwrap().pem(),
            key.serialize_pem(),
        )
    };
    (authority.pem(), names.map(sign))
}

/// A process that is killed when this is dropped.
pub struct Background(pub Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A cluster with a name, a folder and a kubeconfig of its own. It is deleted when this is dropped.
pub struct Cluster {
    pub name: String,
    pub folder: tempfile::TempDir,
    images: std::sync::Mutex<Vec<String>>,
}

impl Cluster {
    pub fn named(stem: &str) -> Self {
        let cluster = Self {
            name: format!("t{}-{stem}", std::process::id()),
            folder: tempfile::tempdir().unwrap(),
            images: Default::default(),
        };
        std::fs::write(cluster.path("kubeconfig"), OWN_KUBECONFIG).unwrap();
        cluster
    }

    pub fn running(stem: &str, spec: &Value) -> Self {
        let cluster = Self::named(stem);
        cluster.change(spec);
        cluster
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn kubeconfig(&self) -> String {
        std::fs::read_to_string(self.path("kubeconfig")).unwrap()
    }

    /// In every command line, `@` stands for the cluster's name.
    pub fn expand(&self, line: &str) -> String {
        line.replace('@', &self.name)
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>, line: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(words(&self.expand(line), &["--"]))
            .env("KUBECONFIG", self.path("kubeconfig"))
            .current_dir(self.folder.path());
        command.env("KUBECACHEDIR", self.path("cache")).env_remove("KIND_CLUSTER_NAME");
        command
    }

    pub fn command(&self, line: &str) -> Command {
        self.program(binary(), line)
    }

    pub fn rkind(&self, line: &str) -> Ran {
        run(&mut self.command(line), "")
    }

    /// Runs a command, and signals it when it has begun a step.
    pub fn interrupt(&self, line: &str, step: &str, signal: &str) {
        let mut child = Background(self.command(line).stderr(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(child.0.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains(step)), "`{line}` never began `{step}`");
        run(Command::new("kill").args([signal, &child.0.id().to_string()]), "").ok();
        assert_eq!(child.0.wait().unwrap().code(), (signal == "-INT").then_some(130));
        assert!(signal != "-INT" || lines.any(|line| line.contains("what was made remains")));
    }

    pub fn kubectl(&self, line: &str) -> Ran {
        run(&mut self.program("kubectl", &format!("--request-timeout=20s {line}")), "")
    }

    pub fn create(&self, objects: &Value) {
        run(
            &mut self.program("kubectl", "apply -f -"),
            &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        )
        .ok();
    }

    pub fn object(&self, line: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get -o json {line}")).ok()).unwrap()
    }

    pub fn engine(&self, line: &str) -> String {
        engine(&self.expand(line)).ok()
    }

    pub fn write(&self, spec: &Value) {
        let mut full = json!({"image": node_image()});
        json_patch::merge(&mut full, spec);
        let manifest = json!({"apiVersion": "rkind.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": self.name}, "spec": full});
        std::fs::write(self.path("cluster.yaml"), manifest.to_string()).unwrap();
    }

    pub fn try_apply(&self, spec: &Value, flags: &str) -> Ran {
        self.write(spec);
        self.rkind(&format!("apply -f cluster.yaml {flags}"))
    }

    /// Applies, and sees that `diff` foretold each step and is empty afterwards.
    #[track_caller]
    pub fn change(&self, spec: &Value) {
        self.write(spec);
        let (diff, applied) = (self.rkind("diff -f cluster.yaml"), self.rkind("apply -f cluster.yaml"));
        eprintln!("{}", applied.stderr);
        assert_eq!((diff.code, applied.code), (Some(1), Some(0)), "{}{}", diff.stdout, diff.stderr);
        let is_step = |line: &&str| !["wait ", "unpack "].iter().any(|other| line.starts_with(other));
        let planned = diff
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix("  ")?.strip_prefix(['+', '-', '~']))
            .map(str::trim)
            .filter(is_step);
        let begun = applied
            .stderr
            .lines()
            .filter_map(|line| line.strip_suffix(" ...")?.split_once(": "))
            .map(|(_, step)| step)
            .filter(is_step);
        assert_eq!(planned.collect::<Vec<_>>(), begun.collect::<Vec<_>>());
        self.rkind("diff -f cluster.yaml").ok();
    }

    /// Applies after a fault, when the plan rests on what cannot be seen yet.
    #[track_caller]
    pub fn heal(&self) {
        let applied = self.rkind("apply -f cluster.yaml");
        eprintln!("{}", applied.stderr);
        applied.ok();
        self.rkind("diff -f cluster.yaml").ok();
    }

    /// Runs a web server of that name on a node, with a Service and a persistent volume.
    pub fn serve(&self, name: &str, node: &str) {
        let (labels, metadata) = (json!({"app": name}), json!({"name": name}));
        let container = json!({"name": name, "image": pod_image(), "command": ["httpd", "-f", "-h", "/data"], "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
        let pod = json!({
            "containers": [container],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
            "nodeSelector": {"kubernetes.io/hostname": self.expand(node)},
            "tolerations": [{"key": "node-role.kubernetes.io/control-plane"}, {"key": "node-role.kubernetes.io/master"}, {"key": "own"}],
            "terminationGracePeriodSeconds": 1,
        });
        self.create(&json!([
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}},
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}},
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": [{"port": 80}]}},
        ]));
    }

    /// Writes a ConfigMap, and a file in a persistent volume on `node`.
    pub fn store_data(&self, node: &str) {
        self.kubectl("create configmap kept --from-literal=word=@").ok();
        self.serve("keeper", node);
        eventually(|| self.kubectl("exec deploy/keeper -- echo @ >/data/word"), |_| true);
    }

    #[track_caller]
    pub fn assert_data(&self) {
        assert_eq!(eventually(|| self.kubectl("get configmap kept -o jsonpath={.data.word}"), |_| true), self.name);
        assert_eq!(eventually(|| self.kubectl("exec deploy/keeper -- cat /data/word"), |_| true), self.name);
    }

    /// A new pod on `node` resolves the keeper's Service, and fetches its file.
    #[track_caller]
    pub fn assert_reaches_keeper(&self, node: &str) {
        let script = "until wget -q -T 2 -O - http://keeper.default.svc.cluster.local./word; do sleep 0.3; done";
        let spec = json!({"nodeName": self.expand(node), "restartPolicy": "Never", "containers": [{"name": "client", "image": pod_image(), "command": ["sh", "-c", script]}]});
        self.create(&json!([{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "client"}, "spec": spec}]));
        eventually(|| self.kubectl("logs client"), |log| log.ends_with(&self.name));
        self.kubectl("delete pod client --force").ok();
    }

    /// The names after the cluster's own.
    pub fn nodes(&self) -> Vec<String> {
        self.kubectl("get nodes -o name").ok().lines().map(|line| line.replace(&self.expand("node/@-"), "")).collect()
    }

    pub fn etcd_members(&self, node: &str) -> usize {
        let pki = "/etc/kubernetes/pki/etcd";
        let curl = format!(
            "curl -sf --cacert {pki}/ca.crt --cert {pki}/peer.crt --key {pki}/peer.key https://localhost:2379/v3/cluster/member/list -d {{}}"
        );
        let answer: Value = serde_json::from_str(&self.engine(&format!("exec {node} {curl}"))).unwrap();
        let members = answer["members"].as_array().unwrap();
        assert!(members.iter().all(|member| member["isLearner"] != true), "{answer}");
        members.len()
    }

    /// The driver of the kubelet and of containerd, by where the keeper's process sits.
    #[track_caller]
    pub fn assert_driver(&self, driver: &str) {
        let group =
            self.engine("exec @-control-plane -- grep kubepods /proc/$(pgrep -x httpd | head -n 1)/cgroup | head -n 1");
        let (under_slice, under_folder) =
            (group.contains("kubepods.slice/") && group.ends_with(".scope"), group.contains("/kubepods/"));
        assert_eq!((under_slice, under_folder), (driver == "systemd", driver == "cgroupfs"), "{group}");
        assert!(self.rkind("get cluster @").ok().contains(&format!("cgroupDriver is {driver}: ")));
    }

    /// Makes an image on the engine from these files, each at its own path, and returns its name.
    pub fn import_image(&self, tag: &str, files: &[(PathBuf, PathBuf)], entrypoint: &str) -> String {
        let mut archive = tar::Builder::new(std::fs::File::create(self.path("image.tar")).unwrap());
        archive.sparse(false);
        for (source, path) in files {
            archive.append_path_with_name(source, path.strip_prefix("/").unwrap()).unwrap();
        }
        archive.finish().unwrap();
        let name = self.expand(&format!("localhost/@:{tag}"));
        let mut import = engine_command("import --change");
        run(import.arg(format!("ENTRYPOINT {}", json!([entrypoint]))).arg(self.path("image.tar")).arg(&name), "").ok();
        self.remove_later(&name);
        name
    }

    pub fn build_image(&self, name: &str, folder: &str) {
        engine(&format!("build -q -t {name} {}", self.path(folder).display())).ok();
        self.remove_later(name);
    }

    /// Before the images that it was built from.
    fn remove_later(&self, image: &str) {
        self.images.lock().unwrap().insert(0, engine(&format!("inspect -f {{{{.Id}}}} {image}")).ok());
    }

    /// An image of rkind itself, or of the program that `more` puts at `/rkind`, with the C libraries.
    pub fn own_image(&self, tag: &str, more: &[(PathBuf, PathBuf)]) -> String {
        let binary = binary();
        let libraries = run(Command::new("ldd").arg(&binary), "").ok();
        let libraries =
            libraries.split_whitespace().filter(|word| word.starts_with('/')).map(|path| (path.into(), path.into()));
        let program = more.iter().all(|(_, path)| path != "/rkind").then(|| (binary.into(), "/rkind".into()));
        let files: Vec<_> = libraries.chain(program).chain(more.iter().cloned()).collect();
        self.import_image(tag, &files, "/rkind")
    }

    pub fn lose_node(&self, node: &str) {
        self.engine(&format!("rm -f {node}"));
        self.engine(&format!("volume rm rkind_@_{node}_data rkind_@_{node}_identity"));
    }

    #[track_caller]
    pub fn assert_gone(&self) {
        let left: Vec<String> = engine_objects().into_iter().filter(|name| name.contains(&self.name)).collect();
        let labelled = self.engine("volume ls -q --filter label=rkind.dev/cluster=@");
        assert_eq!((left, labelled.as_str(), self.kubeconfig().as_str()), (vec![], "", OWN_KUBECONFIG));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}{}", self.rkind("get cluster @").stdout, self.kubectl("get pods -A -o wide").stdout);
            if std::env::var_os("RKIND_TEST_KEEP").is_some() {
                return;
            }
        }
        let deleted = self.rkind("delete cluster @ --force");
        self.images.get_mut().unwrap().iter().for_each(|image| drop(engine(&format!("rmi -f {image}"))));
        assert!(deleted.code == Some(0) || std::thread::panicking(), "{deleted:?}");
    }
}

/// The engine's containers, volumes and clusters' own networks, without the shared caches.
pub fn engine_objects() -> BTreeSet<String> {
    let lists =
        ["ps -a --format {{.Names}}", "volume ls -q", "network ls --filter label=rkind.dev/cluster --format {{.Name}}"]
            .map(|line| engine(line).ok());
    lists
        .iter()
        .flat_map(|list| list.lines())
        .filter(|name| !name.ends_with("cache") && !name.ends_with("_cache-index"))
        .map(String::from)
        .collect()
}
