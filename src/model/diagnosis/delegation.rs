//! Which cgroup controller a node lacks, and at which level of the hierarchy it is lost.

use super::{Facts, Finding, Hierarchy, Probe};
use crate::model::host::Flavor;

/// Only the probe decides: what an engine reports of its controllers is that of its own cgroup.
pub fn controllers(facts: &Facts, probe: &Probe) -> Finding {
    let Some(present) = &probe.controllers else { return Finding::ok("cgroup controllers", "all of cgroup v1's") };
    let missing = probe.missing_controllers();
    // Such a container sees its engine's cgroup, where it can create nothing.
    let unmanaged = facts.host.rootless && facts.host.cgroup_driver == "none";
    let Some(controller) = missing.first().or(unmanaged.then_some(&"cpu")) else {
        return Finding::ok("cgroup controllers", format!("a node gets {}", present.join(" ")));
    };
    let (level, fix) = match &facts.hierarchy {
        Some(hierarchy) => locate(facts, hierarchy, controller),
        None if facts.host.rootless => (
            "on the engine's machine".into(),
            "run `rkind doctor` there, inside the VM if it is one, to find the level".into(),
        ),
        None => ("at the root".into(), kernel_fix(controller)),
    };
    let lacking =
        if missing.is_empty() { "cgroups of its own".to_owned() } else { format!("`{}`", missing.join("`, `")) };
    Finding::ok("cgroup controllers", format!("a node lacks {lacking}, lost {level}"))
        .error("`cpu`, `memory` and `pids`", fix)
}

fn kernel_fix(controller: &str) -> String {
    format!(
        "remove `cgroup_disable={controller}` from the kernel's command line or add `cgroup_enable={controller}`; in a container, have the outer host delegate it"
    )
}

fn locate(facts: &Facts, hierarchy: &Hierarchy, controller: &str) -> (String, String) {
    let has = |list: &[String]| list.iter().any(|name| name == controller);
    let manager = format!("user@{}.service", hierarchy.uid);
    let Some(position) = hierarchy.levels.iter().position(|level| !has(&level.controllers)) else {
        return ("between the engine and the container".into(), engine_fix(facts, hierarchy));
    };
    if position == 0 {
        return ("at the root".into(), kernel_fix(controller));
    }
    let restart = format!("sudo systemctl restart {manager}");
    let fix = if let Some(level) = hierarchy.levels.iter().find(|level| has(&level.disabled)) {
        format!(
            "remove `{controller}` from `DisableControllers=`, which `systemctl cat -- {}` shows, then run `sudo systemctl daemon-reload`",
            level.unit
        )
    } else if !has(&hierarchy.delegated) {
        // Drop-ins apply by name, and an earlier one may reset the list.
        let file = "/etc/systemd/system/user@.service.d/zz-delegate.conf";
        [
            "run these; the last ends your user's services, for which a reboot also serves:".to_owned(),
            "sudo mkdir -p /etc/systemd/system/user@.service.d".to_owned(),
            format!(r"printf '[Service]\nDelegate=cpu cpuset io memory pids\n' | sudo tee {file}"),
            "sudo systemctl daemon-reload".to_owned(),
            restart,
        ]
        .join("\n")
    } else if hierarchy.manager_is_stale {
        format!(
            "`{manager}` is set to get it, but started before that; log out of every session and back in, or run `{restart}`"
        )
    } else {
        format!(
            "`{manager}` is set to get it, so the kernel refuses; for `cpu`, stop the realtime tasks that `ps -eo rtprio,pid,comm` lists, then run `{restart}`"
        )
    };
    (format!("at `{}`", hierarchy.levels[position].unit), fix)
}

fn engine_fix(facts: &Facts, hierarchy: &Hierarchy) -> String {
    if hierarchy.levels.len() <= 1 {
        return "this host has no systemd user manager; start the engine in a cgroup that your user owns and that has the controllers, or use a rootful engine".into();
    }
    let select = match facts.host.flavor {
        _ if facts.host.cgroup_driver == "systemd" => "",
        Flavor::Podman => ", set `cgroup_manager = \"systemd\"` in `containers.conf`",
        Flavor::Docker => ", install `dbus-user-session`",
    };
    format!(
        "the engine does not use your systemd user manager; log in directly and not through `su`{select}, and restart the engine"
    )
}
