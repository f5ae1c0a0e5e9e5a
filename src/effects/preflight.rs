//! What the engine would reject late or obscurely, checked before anything is changed.

use std::collections::BTreeSet;

use bollard::models::{ContainerSummary, HostConfig, Mount, MountType};
use futures::future::try_join_all;

use super::engine::{Engine, belongs_to, container_name};
use super::progress::{Event, Progress};
use super::{Error, Result, doctor, ports};
use crate::model::desired::Desired;
use crate::model::diagnosis::{Verdict, diagnose, diagnose_patches};
use crate::model::inventory::{Inventory, State};
use crate::model::manifest::Dialect;
use crate::model::names;
use crate::model::plan::{Plan, Step};
use crate::model::problem::{Field, Problem};
use crate::model::validate::{HostPort, host_ports};

pub async fn check(
    engine: &Engine,
    desired: &Desired,
    inventory: &Inventory,
    plan: &Plan,
    progress: &Progress,
) -> Result<()> {
    let needs_containers = |step: &Step| {
        matches!(step, Step::Create(_) | Step::Start(_) | Step::Reconfigure { .. } | Step::Balance | Step::Serve(_))
    };
    if !plan.steps().any(needs_containers) {
        return Ok(());
    }
    let new_nodes = plan.steps().filter(|step| matches!(step, Step::Provision(_))).count();
    let host = async {
        if new_nodes == 0 {
            return Ok(Vec::new());
        }
        let facts = doctor::collect(engine, desired.name(), Some(&desired.first().image.id), new_nodes).await?;
        Ok(diagnose(&facts, &desired.request).into_iter().chain(diagnose_patches(&facts, desired)).collect())
    };
    let (findings, containers, missing_paths) =
        tokio::try_join!(host, engine.containers(None), missing_paths(engine, desired))?;
    let (errors, others): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(|finding| finding.verdict == Verdict::Error);
    if !errors.is_empty() {
        return Err(Error::Host(errors));
    }
    others
        .iter()
        .filter(|finding| finding.verdict == Verdict::Warning)
        .for_each(|finding| progress.report(Event::Warning(finding.to_string())));

    let mut problems = taken_names(desired, &containers);
    problems.extend(taken_ports(engine, desired, inventory, &containers));
    if desired.request.dialect == Dialect::Manifest {
        problems.extend(missing_paths.iter().map(|(field, path)| {
            field.error(format!("`{path}` does not exist on the engine's host"), "create it, or correct the path")
        }));
    }
    if !problems.is_empty() {
        return Err(Error::Invalid(problems));
    }
    for (_, path) in missing_paths {
        progress.report(Event::Note(format!("the host path `{path}` did not exist, and is created as a folder")));
    }
    Ok(())
}

fn taken_names(desired: &Desired, containers: &[ContainerSummary]) -> Vec<Problem> {
    let wanted = |name: &&str| {
        desired.node(name).is_some()
            || *name == names::balancer(desired.name())
            || desired.sidecars.iter().any(|sidecar| sidecar.name == *name)
    };
    let problem = |name| {
        Field::at(names::NAME_FIELD)
            .error(format!("another container is named `{name}`"), "remove it, or choose another name")
    };
    let strangers = containers.iter().filter(|container| !belongs_to(container, desired.name()));
    strangers.map(container_name).filter(wanted).map(problem).collect()
}

fn taken_ports(
    engine: &Engine,
    desired: &Desired,
    inventory: &Inventory,
    containers: &[ContainerSummary],
) -> Vec<Problem> {
    let mut request = desired.request.clone();
    let is_down = inventory.endpoint_holder().is_none_or(|(container, _)| container.state != State::Running);
    if let Some(identity) = inventory.identity.as_ref().filter(|_| is_down && desired.endpoint.port.is_none()) {
        request.spec.networking.api_server_port = identity.api_port.into();
    }
    let problem = |(field, port): (Field, HostPort)| {
        let holder = ports::holder(engine, desired.name(), &port, containers)?;
        Some(field.error(
            format!("host port {}/{} for {} is held by {holder}", port.port, port.protocol, port.holder),
            "stop the holder, or choose another port",
        ))
    };
    host_ports(&request).into_iter().filter_map(problem).collect()
}

/// Only the engine knows its host's files. It refuses to create a container with a mount that has no source.
async fn missing_paths(engine: &Engine, desired: &Desired) -> Result<Vec<(Field, String)>> {
    let entries = desired.request.spec.entries().iter().enumerate().filter(|(_, entry)| entry.count() > 0);
    let mounts = entries.flat_map(|(index, entry)| {
        entry.extra_mounts.iter().enumerate().map(move |(position, mount)| (index, position, &mount.host_path))
    });
    let is_missing = async |path: &String| {
        let mount = Mount {
            typ: Some(MountType::BIND),
            source: Some(path.clone()),
            target: Some("/probe".into()),
            ..Default::default()
        };
        let host_config = HostConfig { mounts: Some(vec![mount]), ..Default::default() };
        match engine.helper(desired.name(), &desired.first().image.id, &["true"], host_config).await {
            Err(error) if ["does not exist", "no such file"].iter().any(|sign| error.to_string().contains(sign)) => {
                Ok(Some(path.clone()))
            }
            other => other.map(|_| None),
        }
    };
    let paths: BTreeSet<&String> = mounts.clone().map(|(.., path)| path).collect();
    let missing: Vec<String> = try_join_all(paths.into_iter().map(is_missing)).await?.into_iter().flatten().collect();
    let place = |(index, position, path): (usize, usize, &String)| {
        (Field::node(index).key("extraMounts").index(position).key("hostPath"), path.clone())
    };
    Ok(mounts.filter(|(.., path)| missing.contains(path)).map(place).collect())
}
