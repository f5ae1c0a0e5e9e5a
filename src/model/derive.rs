//! Settings that follow from the spec, a node's version and the host, each with its reason.

use std::collections::BTreeMap;

use super::api::{CgroupDriver, ClusterSpec, Derived, KubeProxyMode, Reason};
use super::host::Host;
use super::names::NodeName;
use super::problem::{Field, Problem};
use super::version::{OLDEST_MINOR, Version};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub cgroup_driver: CgroupDriver,
    pub rootless: bool,
    pub feature_gates: BTreeMap<String, bool>,
    pub no_storage_isolation: bool,
    pub dual_stack_gate: bool,
    pub liberal_conntrack: bool,
    pub allow_cgroup_v1: bool,
    pub reasons: Vec<Reason>,
}

/// The field that decides a node's version.
pub fn version_field(spec: &ClusterSpec, node: &NodeName) -> Field {
    match (&spec.entries()[node.entry].image, &spec.image) {
        (Some(_), _) => Field::node(node.entry).key("image"),
        (None, Some(_)) => Field::at("image"),
        (None, None) => Field::at("version"),
    }
}

pub fn settings(
    spec: &ClusterSpec,
    node: &NodeName,
    version: &Version,
    host: &Host,
    problems: &mut Vec<Problem>,
) -> Settings {
    let minor = version.minor();
    let mut refuse = |message: String, fix: &str| problems.push(version_field(spec, node).error(message, fix));
    if minor < OLDEST_MINOR {
        refuse(format!("Kubernetes {version} is too old for rkind"), "use 1.20 or later");
    } else if host.rootless && minor < 22 {
        refuse(
            format!("Kubernetes {version} cannot run on a rootless engine"),
            "use 1.22 or later, or a rootful engine",
        );
    } else if spec.networking.kube_proxy_mode == KubeProxyMode::Nftables && minor < 29 {
        refuse(format!("kube-proxy {version} has no `nftables` mode"), "use 1.29 or later, or another `kubeProxyMode`");
    }

    let mut settings =
        Settings { rootless: host.rootless, feature_gates: spec.feature_gates.clone(), ..Settings::default() };
    settings.explain("kubeadm API", version.kubeadm_api(), format!("Kubernetes is {version}"));
    let (driver, because) = match spec.cgroup_driver {
        Some(driver) => (driver, "the spec sets it"),
        None if minor < 24 => (CgroupDriver::Cgroupfs, "images below 1.24 ship with it"),
        None => (CgroupDriver::Systemd, "images from 1.24 ship with it"),
    };
    settings.cgroup_driver = driver;
    settings.explain("cgroupDriver", driver, because);

    if host.rootless {
        settings.derive_rootless(version, problems);
    }
    if minor == 20 {
        settings.dual_stack_gate = true;
        settings.explain("kubeadm gate IPv6DualStack", true, "it is off by default in 1.20");
    }
    match spec.networking.kube_proxy_mode {
        KubeProxyMode::None => settings.explain("kube-proxy", "left out", "`kubeProxyMode` is `none`"),
        KubeProxyMode::Nftables if !host.rootless => {
            settings.liberal_conntrack = true;
            settings.explain(
                "kube-proxy conntrack.tcpBeLiberal",
                true,
                "the nftables mode would reset connections over out-of-window packets",
            );
        }
        _ => {}
    }
    if host.cgroup_v1 && minor >= 35 {
        settings.allow_cgroup_v1 = true;
        let message = "the host has cgroup v1, so rkind sets the kubelet's `failCgroupV1: false`";
        let fix = "boot with `systemd.unified_cgroup_hierarchy=1`, since Kubernetes is ending its support for v1";
        problems.push(version_field(spec, node).error(message, fix).with_severity(super::problem::Severity::Warning));
        settings.explain(
            "kubelet failCgroupV1",
            false,
            "the host has cgroup v1, whose support Kubernetes is ending; move to v2",
        );
    }
    settings
}

impl Settings {
    fn derive_rootless(&mut self, version: &Version, problems: &mut Vec<Problem>) {
        const BECAUSE: &str = "the engine is rootless";
        let mut required = vec![("KubeletInUserNamespace", true)];
        if version.is_before("1.25.0-alpha.3.440") {
            required.push(("LocalStorageCapacityIsolation", false));
        } else {
            self.no_storage_isolation = true;
            self.explain("kubelet localStorageCapacityIsolation", false, BECAUSE);
        }
        for (gate, value) in required {
            if self.feature_gates.insert(gate.to_owned(), value) == Some(!value) {
                let message =
                    format!("`{gate}={}` contradicts `{gate}={value}`, which a rootless engine requires", !value);
                problems.push(
                    Field::at("featureGates").key(gate).error(message, "remove the gate, or use a rootful engine"),
                );
            }
            self.explain(&format!("gate {gate}"), value, BECAUSE);
        }
        self.explain("kube-proxy conntrack timeouts", "0s", "a rootless node cannot set the host's");
    }

    fn explain(&mut self, setting: &str, value: impl ToString, because: impl ToString) {
        self.reasons.push(Reason {
            setting: setting.to_owned(),
            value: value.to_string(),
            because: because.to_string(),
        });
    }

    pub fn status(&self, version: &Version) -> Derived {
        Derived {
            kubernetes_version: version.to_string(),
            kubeadm_api_version: version.kubeadm_api().to_string(),
            cgroup_driver: self.cgroup_driver,
            rootless: self.rootless,
            feature_gates: self.feature_gates.clone(),
            reasons: self.reasons.clone(),
        }
    }
}
