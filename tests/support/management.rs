//! A management cluster with the chart, and the resources in it.

use serde_json::{Value, json};

use super::{Cluster, Ran, eventually, node_image, run};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/rkind");

/// Every resource is named `dev`.
pub fn resource(namespace: &str, spec: Value) -> Value {
    let mut full = json!({"image": node_image()});
    json_patch::merge(&mut full, &spec);
    json!({"apiVersion": "rkind.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": "dev", "namespace": namespace}, "spec": full})
}

pub struct Management(Cluster);

impl std::ops::Deref for Management {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Management {
    /// With the images of the operator and of a client loaded.
    pub fn running(stem: &str, spec: &Value) -> Self {
        let cluster = Cluster::running(stem, spec);
        cluster.engine(&format!("cp @-control-plane:/usr/bin/kubectl {}", cluster.path("kubectl").display()));
        let client = cluster.own_image("client", &[(cluster.path("kubectl"), "/rkind".into())]);
        cluster.rkind(&format!("load docker-image -n @ {} {client}", cluster.own_image("operator", &[]))).ok();
        Self(cluster)
    }

    #[track_caller]
    pub fn helm(&self, line: &str) -> String {
        run(&mut self.program("helm", line), "").ok()
    }

    #[track_caller]
    pub fn install(&self, values: &str) {
        let own = "image.repository=localhost/@,image.tag=operator,instance=@";
        self.helm(&format!("upgrade --install --wait rkind {CHART} --set {own},{values}"));
    }

    pub fn try_create(&self, namespace: &str, spec: Value) -> Ran {
        self.create(&json!([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}]));
        run(&mut self.program("kubectl", "apply -f -"), &resource(namespace, spec).to_string())
    }

    pub fn status(&self, namespace: &str, path: &str) -> Ran {
        self.kubectl(&format!("-n {namespace} get clusters.rkind.dev dev -o jsonpath={{.status.{path}}}"))
    }

    /// Waits for the resource's present generation to have the reason, and returns the message.
    #[track_caller]
    pub fn settled(&self, namespace: &str, reason: &str) -> String {
        let path = "{.metadata.generation}/{.status.observedGeneration}/{.status.conditions[0].reason}/{.status.conditions[0].message}";
        let has_reason = |line: &str| matches!(line.splitn(4, '/').collect::<Vec<_>>()[..], [wanted, seen, own, _] if wanted == seen && own == reason);
        eventually(
            || self.kubectl(&format!("-n {namespace} get clusters.rkind.dev dev -o jsonpath={path}")),
            has_reason,
        )
    }

    /// Runs `kubectl` on the resource's cluster, from a new pod that has its Secret.
    #[track_caller]
    pub fn through_secret(&self, namespace: &str, line: &str) -> String {
        let arguments: Vec<&str> =
            ["--kubeconfig=/secret/value", "--namespace=default"].into_iter().chain(line.split(' ')).collect();
        let mounts = json!([{"name": "secret", "mountPath": "/secret"}]);
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "client", "namespace": namespace}, "spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "client", "image": self.expand("localhost/@:client"), "args": arguments, "volumeMounts": mounts}],
            "volumes": [{"name": "secret", "secret": {"secretName": "dev-kubeconfig"}}],
        }});
        self.create(&json!([pod]));
        let client = |verb: &str| self.kubectl(&format!("-n {namespace} {verb} pod/client"));
        let phase = eventually(|| client("get -o jsonpath={.status.phase}"), |phase| phase.ends_with("ed"));
        let log = client("logs").ok();
        assert_eq!(phase, "Succeeded", "{log}");
        client("delete").ok();
        log
    }

    #[track_caller]
    pub fn count_nodes(&self, namespace: &str) -> usize {
        self.through_secret(namespace, "get nodes -o name").lines().filter(|line| line.starts_with("node/")).count()
    }
}

/// Deletes what the operator made, should the test fail before it does.
impl Drop for Management {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for line in ["logs -l app.kubernetes.io/name=rkind --tail 30", "get clusters.rkind.dev -A -o yaml"] {
                eprintln!("{}", self.kubectl(line).stdout);
            }
            if std::env::var_os("RKIND_TEST_KEEP").is_some() {
                return;
            }
            self.rkind("stop @");
            let all: Vec<Value> = serde_json::from_str(&self.rkind("get clusters -o json").stdout).unwrap_or_default();
            let is_own =
                |cluster: &&Value| cluster["owner"].as_str().is_some_and(|owner| owner.starts_with(&self.name));
            for cluster in all.iter().filter(is_own) {
                self.rkind(&format!("delete cluster --force {}", cluster["name"].as_str().unwrap()));
            }
        }
    }
}
