//! Collects the facts that a host is diagnosed from.

use std::path::{Path, PathBuf};

use bollard::models::{ContainerSummaryStateEnum, HostConfig};
use bollard::query_parameters::ListImagesOptions;

use super::engine::Engine;
use super::error::Doing;
use super::{Result, labels, network};
use crate::model::desired;
use crate::model::diagnosis::{Facts, Finding, Hierarchy, Level, Probe, diagnose};
use crate::model::inventory::Inventory;
use crate::model::manifest::Request;

/// The findings for a new cluster as `request` describes it.
pub async fn examine(engine: &Engine, request: &Request) -> Result<Vec<Finding>> {
    let references = desired::image_references(request, &Inventory::default());
    let image = match engine.image(&references[0]).await? {
        Some(image) => image.id,
        None => find_node_image(engine).await?,
    };
    Ok(diagnose(&collect(engine, &request.name, image.as_deref(), references.len()).await?, request))
}

/// `image` is a node image on the engine. The kernel is looked at from a container, since the engine's may be another.
pub(super) async fn collect(engine: &Engine, cluster: &str, image: Option<&str>, new_nodes: usize) -> Result<Facts> {
    let probe = async { Some(probe(engine, cluster, image?).await.map_err(|error| error.to_string())) };
    let (probe, networks, nodes) =
        tokio::join!(probe, network::list(engine), engine.containers(Some(labels::KIND_CLUSTER)));
    let own_boot = read(Path::new("/proc/sys/kernel/random/boot_id"));
    let is_here =
        engine.host.rootless && matches!(&probe, Some(Ok(probe)) if own_boot.as_ref() == Some(&probe.boot_id));
    let lacks_controller = matches!(&probe, Some(Ok(probe)) if !probe.missing_controllers().is_empty())
        || engine.host.cgroup_driver == "none";
    Ok(Facts {
        host: engine.host.clone(),
        probe,
        hierarchy: if is_here && lacks_controller { hierarchy().await } else { None },
        lowest_port: is_here
            .then(|| read(Path::new("/proc/sys/net/ipv4/ip_unprivileged_port_start"))?.parse().ok())
            .flatten(),
        networks: networks?
            .into_iter()
            .flat_map(|network| network.ranges.into_iter().map(move |range| (network.name.clone(), range)))
            .collect(),
        running_nodes: nodes?.iter().filter(|node| node.state == Some(ContainerSummaryStateEnum::RUNNING)).count(),
        new_nodes,
    })
}

/// The newest image on the engine that is a node image by its entrypoint.
async fn find_node_image(engine: &Engine) -> Result<Option<String>> {
    let images = engine.docker.list_images(None::<ListImagesOptions>).await.doing("list images")?;
    for image in images
        .iter()
        .filter(|image| image.repo_tags.iter().chain(&image.repo_digests).any(|name| name.contains("node")))
    {
        let entrypoint = engine.image(&image.id).await?.and_then(|image| image.config?.entrypoint).unwrap_or_default();
        if entrypoint == ["/usr/local/bin/entrypoint", "/sbin/init"] {
            return Ok(Some(image.id.clone()));
        }
    }
    Ok(None)
}

async fn probe(engine: &Engine, cluster: &str, image: &str) -> Result<Probe> {
    let command = [
        "bash",
        "-c",
        include_str!("scripts/probe.sh"),
        "probe",
        if engine.host.rootless { "rootless" } else { "rootful" },
    ];
    // The host's network shows its routes, and takes no time to set up.
    let host_config = HostConfig { network_mode: Some("host".into()), ..engine.privileged_host_config(Vec::new()) };
    let helper = engine.helper(cluster, image, &command, host_config).await?;
    Ok(Probe::parse(&helper.run().await?.checked(&helper.name, "look at the kernel")?))
}

fn read(path: &Path) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

async fn unit_property(unit: &str, property: &str) -> String {
    let output =
        tokio::process::Command::new("systemctl").args(["show", "--value", "-p", property, "--", unit]).output().await;
    output.map(|output| String::from_utf8_lossy_owned(output.stdout)).unwrap_or_default()
}

async fn hierarchy() -> Option<Hierarchy> {
    let status = read(Path::new("/proc/self/status"))?;
    let uid: u32 =
        status.lines().find_map(|line| line.strip_prefix("Uid:"))?.split_whitespace().next()?.parse().ok()?;
    let manager = format!("user@{uid}.service");
    let (mut folder, mut levels) = (PathBuf::from("/sys/fs/cgroup"), Vec::new());
    for unit in ["-.slice".to_owned(), "user.slice".to_owned(), format!("user-{uid}.slice"), manager.clone()] {
        if !levels.is_empty() {
            folder.push(&unit);
        }
        let Some(controllers) = read(&folder.join("cgroup.controllers")) else { break };
        levels.push(Level {
            controllers: words(&controllers),
            disabled: words(&unit_property(&unit, "DisableControllers").await),
            unit,
        });
    }
    let modified = |path: &str| std::fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let changed = words(&unit_property(&manager, "DropInPaths").await).iter().filter_map(|path| modified(path)).max();
    // The manager makes its socket when it starts.
    let manager_is_stale = changed > modified(&format!("/run/user/{uid}/systemd/private"));
    Some(Hierarchy {
        uid,
        levels,
        delegated: words(&unit_property(&manager, "DelegateControllers").await),
        manager_is_stale,
    })
}
