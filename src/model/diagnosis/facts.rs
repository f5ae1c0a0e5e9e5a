use std::collections::HashMap;

use ipnet::IpNet;

/// What a container that is made like a node sees.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Probe {
    pub boot_id: String,
    /// Absent on cgroup v1.
    pub controllers: Option<Vec<String>>,
    pub pids_limit: Option<u64>,
    pub inotify_instances: u64,
    pub inotify_watches: u64,
    pub mapped_users: u64,
    pub memory_available: u64,
    pub disk_available: u64,
    pub has_ipv6: bool,
    pub has_nat: bool,
    pub has_ipvs: bool,
    /// Devices and their ranges, without default routes.
    pub routes: Vec<(String, IpNet)>,
}

impl Probe {
    pub fn missing_controllers(&self) -> Vec<&'static str> {
        let lacks =
            |name: &&str| self.controllers.as_ref().is_some_and(|present| !present.iter().any(|has| has == name));
        ["cpu", "memory", "pids"].into_iter().filter(lacks).collect()
    }

    /// Reads the probe script's `key value` lines.
    pub fn parse(output: &str) -> Self {
        let lines = || output.lines().map(|line| line.trim().split_once(' ').unwrap_or((line.trim(), "")));
        let values: HashMap<&str, &str> = lines().collect();
        let number = |key| values.get(key).and_then(|value| value.trim().parse::<u64>().ok());
        let route = |line: &str| {
            let words: Vec<&str> = line.split_whitespace().collect();
            let device = words.iter().skip_while(|word| **word != "dev").nth(1)?;
            // VPNs split the default route into a few halves, which claim nothing in particular.
            Some(((*device).to_owned(), words.first()?.parse().ok().filter(|range: &IpNet| range.prefix_len() >= 8)?))
        };
        // A number that could not be read is no ground for a refusal.
        let at_least = |key, scale: u64| number(key).map_or(u64::MAX, |value| value.saturating_mul(scale));
        Self {
            boot_id: values.get("boot-id").copied().unwrap_or_default().to_owned(),
            controllers: values.get("controllers").map(|list| list.split_whitespace().map(str::to_owned).collect()),
            pids_limit: number("pids"),
            inotify_instances: at_least("inotify-instances", 1),
            inotify_watches: at_least("inotify-watches", 1),
            mapped_users: at_least("mapped-users", 1),
            memory_available: at_least("memory-kib", 1024),
            disk_available: at_least("disk-kib", 1024),
            has_ipv6: values.contains_key("ipv6"),
            has_nat: values.contains_key("nat"),
            has_ipvs: values.contains_key("ipvs"),
            routes: lines().filter(|(key, _)| *key == "route").filter_map(|(_, line)| route(line)).collect(),
        }
    }
}

/// The cgroups from the root down to a user's service manager.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hierarchy {
    pub uid: u32,
    /// The root first. Empty below the root on a host without systemd.
    pub levels: Vec<Level>,
    /// `DelegateControllers` of `user@UID.service`.
    pub delegated: Vec<String>,
    /// The user's service manager started before its unit last changed.
    pub manager_is_stale: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Level {
    pub unit: String,
    pub controllers: Vec<String>,
    /// The unit's `DisableControllers`.
    pub disabled: Vec<String>,
}
