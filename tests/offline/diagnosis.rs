//! Diagnosis of hosts, from their facts.

use rkind::model::addressing::Network;
use rkind::model::diagnosis::{Facts, Hierarchy, Level, Probe, Verdict, diagnose, diagnose_patches};
use rkind::model::host::{Flavor, Host};
use rkind::model::proxy;

use crate::fixtures::{desire, request};

const PROBE: &str = "controllers cpu memory pids\npids max\ninotify-instances 512\ninotify-watches 524288\nmapped-users 65537\nmemory-kib 8000000\ndisk-kib 9000000\nipv6\nnat\nroute 172.18.0.0/16 dev vpn0\n";
const UNITS: [&str; 4] = ["-.slice", "user.slice", "user-1000.slice", "user@1000.service"];

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

fn healthy() -> Facts {
    let host = Host {
        flavor: Flavor::Podman,
        api_version: (1, 41),
        rootless: true,
        cgroup_driver: "systemd".into(),
        memory: 8 << 30,
        ..Host::default()
    };
    Facts { host, probe: Some(Ok(Probe::parse(PROBE))), lowest_port: Some(1024), new_nodes: 1, ..Facts::default() }
}

fn probed(change: impl FnOnce(&mut Probe)) -> Facts {
    let mut probe = Probe::parse(PROBE);
    change(&mut probe);
    Facts { probe: Some(Ok(probe)), ..healthy() }
}

/// A node lacks `cpu`, which the first `levels_with_cpu` levels have.
fn without_cpu(levels_with_cpu: usize, change: impl FnOnce(&mut Hierarchy, &mut Host)) -> Facts {
    let level = |(index, unit): (usize, &&str)| Level {
        unit: unit.to_string(),
        controllers: words(if index < levels_with_cpu { "cpu memory pids" } else { "memory pids" }),
        disabled: vec![],
    };
    let mut hierarchy = Hierarchy {
        uid: 1000,
        levels: UNITS.iter().enumerate().map(level).collect(),
        delegated: words("cpu memory pids"),
        manager_is_stale: false,
    };
    let mut facts = probed(|probe| probe.controllers = Some(words("memory pids")));
    change(&mut hierarchy, &mut facts.host);
    Facts { hierarchy: Some(hierarchy), ..facts }
}

fn complaints(facts: &Facts, spec: &str) -> String {
    let findings = diagnose(facts, &request(spec)).into_iter().filter(|finding| finding.verdict != Verdict::Ok);
    findings.map(|finding| format!("{} {finding}\n", finding.verdict)).collect()
}

fn report(cases: &[(&str, Facts, &str)]) -> String {
    cases.iter().map(|(title, facts, spec)| format!("# {title}\n{}\n", complaints(facts, spec))).collect()
}

#[test]
fn a_host_whose_containers_get_the_controllers_passes_whatever_its_engine_reports() {
    assert_eq!(complaints(&healthy(), "{}"), "");
}

#[test]
fn a_missing_controller_is_traced_to_its_level() {
    let cases = [
        (
            "cgroup v1",
            Facts { host: Host { cgroup_v1: true, ..healthy().host }, ..probed(|probe| probe.controllers = None) },
            "{}",
        ),
        ("off at the root", without_cpu(0, |_, _| {}), "{}"),
        ("not delegated", without_cpu(3, |hierarchy, _| hierarchy.delegated = words("memory pids")), "{}"),
        (
            "delegated since the user's manager started",
            without_cpu(1, |hierarchy, _| hierarchy.manager_is_stale = true),
            "{}",
        ),
        ("disabled on an ancestor", without_cpu(2, |hierarchy, _| hierarchy.levels[1].disabled = words("cpu")), "{}"),
        ("refused by the kernel", without_cpu(1, |_, _| {}), "{}"),
        ("the engine does not use systemd", without_cpu(4, |_, host| host.cgroup_driver = "cgroupfs".into()), "{}"),
        ("no systemd", without_cpu(4, |hierarchy, _| hierarchy.levels.truncate(1)), "{}"),
        ("the engine is in a VM", Facts { hierarchy: None, ..without_cpu(0, |_, _| {}) }, "{}"),
    ];
    for (title, facts, _) in &cases {
        assert_eq!(complaints(facts, "{}").contains("Delegate="), *title == "not delegated", "{title}");
    }
    insta::assert_snapshot!(report(&cases));
}

#[test]
fn other_findings() {
    let on = |host: Host| Facts { host, ..healthy() };
    insta::assert_snapshot!(report(&[
        ("an old engine", on(Host { api_version: (1, 40), ..healthy().host }), "{}"),
        ("a remote engine", on(Host { remote: Some("builder".into()), ..healthy().host }), "{}"),
        (
            "a remote engine, with an address",
            on(Host { remote: Some("builder".into()), ..healthy().host }),
            "{networking: {apiServerAddress: 0.0.0.0}}"
        ),
        ("few inotify instances", Facts { running_nodes: 5, ..probed(|probe| probe.inotify_instances = 128) }, "{}"),
        ("a pids cap", probed(|probe| probe.pids_limit = Some(2048)), "{}"),
        ("no NAT", probed(|probe| probe.has_nat = false), "{}"),
        ("no IPVS", healthy(), "{networking: {kubeProxyMode: ipvs}}"),
        ("no subordinate IDs", probed(|probe| probe.mapped_users = 1), "{}"),
        ("a privileged port", healthy(), "{nodes: [{extraPortMappings: [{containerPort: 80, hostPort: 80}]}]}"),
        ("little memory", probed(|probe| probe.memory_available = 200 << 20), "{}"),
        ("a full disk", probed(|probe| probe.disk_available = 0), "{}"),
        ("no IPv6, and none needed", probed(|probe| probe.has_ipv6 = false), "{}"),
        ("no IPv6", probed(|probe| probe.has_ipv6 = false), "{networking: {ipFamily: dual}}"),
        ("an overlap", healthy(), "{networking: {nodeSubnet: 172.18.4.0/24}}"),
        ("no image to look from", Facts { probe: None, ..healthy() }, "{}"),
    ]));
}

#[test]
fn a_proxy_on_loopback_draws_a_warning_without_its_password() {
    let (desired, network) =
        (desire(&request("{}")).0, Network { name: "kind".into(), v4: "172.18.0.0/16".parse().unwrap(), v6: None });
    let with = |url: &'static str| {
        proxy::environment(None, |key| (key == "https_proxy").then(|| url.to_owned()), &desired, &network)
    };
    let (variables, warning) = with("http://proxy.example:3128");
    assert_eq!((&variables[0][..], warning), ("HTTPS_PROXY=http://proxy.example:3128", None));
    assert!(
        variables[3].starts_with("no_proxy=172.18.0.0/16,10.96.0.0/16,10.244.0.0/16,dev-apiserver,dev-control-plane,"),
        "{variables:?}"
    );
    let warning = with("http://me:hunter2@127.0.0.1:7890").1.unwrap();
    assert!(warning.contains("172.18.0.1") && !warning.contains("hunter2"));
}

#[test]
fn a_patched_ipvs_mode_is_checked_against_the_kernel() {
    let finding = |facts: &Facts, patch: &str| {
        let spec = format!("{{kubeadmConfigPatches: ['{{kind: KubeProxyConfiguration, {patch}}}']}}");
        diagnose_patches(facts, &desire(&request(&spec)).0)
    };
    let warning = finding(&healthy(), "mode: ipvs").unwrap();
    assert!(warning.verdict == Verdict::Warning && warning.fix.contains("modprobe -a ip_vs"), "{warning}");
    assert_eq!(finding(&healthy(), "ipvs: {strictARP: true}"), None);
    assert_eq!(finding(&probed(|probe| probe.has_ipvs = true), "mode: ipvs"), None);
}
