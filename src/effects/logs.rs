//! Collects a cluster's logs, in kind's layout.

use std::path::Path;

use futures::future::join_all;

use super::clusters::{self, Member};
use super::engine::Engine;
use super::error::Doing;
use super::{Error, Result};
use crate::model::redact::redact;

const COMMANDS: [(&str, &[&str]); 4] = [
    ("journal.log", &["journalctl", "--no-pager"]),
    ("kubelet.log", &["journalctl", "--no-pager", "-u", "kubelet.service"]),
    ("containerd.log", &["journalctl", "--no-pager", "-u", "containerd.service"]),
    ("images.log", &["ctr", "-n", "k8s.io", "images", "list"]),
];

/// Returns what could not be collected; the rest is written all the same.
pub async fn export(engine: &Engine, cluster: &str, folder: &Path, version: &str) -> Result<Vec<Error>> {
    let mut members = clusters::members(engine, Some(cluster)).await?;
    members.retain(|member| member.role.is_some());
    if members.is_empty() {
        return Err(clusters::unknown(cluster));
    }
    save(&folder.join("kind-version.txt"), version)?;
    let info = engine.docker.info().await.doing("describe the engine");
    let mut outcomes =
        vec![info.and_then(|info| save(&folder.join(format!("{}-info.txt", engine.host.flavor)), &pretty(&info)))];
    outcomes.extend(join_all(members.iter().map(|member| of_node(engine, member, folder))).await.into_iter().flatten());
    Ok(outcomes.into_iter().filter_map(Result::err).collect())
}

fn pretty(value: &impl serde::Serialize) -> String {
    format!("{:#}\n", serde_json::json!(value))
}

fn save(path: &Path, text: &str) -> Result<()> {
    let write =
        std::fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| std::fs::write(path, redact(text)));
    write.doing(format_args!("write `{}`", path.display()))
}

async fn of_node(engine: &Engine, member @ Member { name, .. }: &Member, parent: &Path) -> Vec<Result<()>> {
    let folder = parent.join(name);
    let mut outcomes = vec![
        engine.inspect(name).await.and_then(|container| save(&folder.join("inspect.json"), &pretty(&[container]))),
        engine.log(name, "all").await.and_then(|log| save(&folder.join("serial.log"), &log)),
        engine
            .read_file(name, "/kind/version")
            .await
            .and_then(|version| save(&folder.join("kubernetes-version.txt"), &version.unwrap_or_default())),
        pod_logs(engine, name, &folder).await,
    ];
    // A node that does not run has no journal to read.
    let booted = tokio::time::timeout(std::time::Duration::from_secs(10), member.takes_commands(engine));
    let has_journal = matches!(booted.await, Ok(Ok(true)));
    for (file, command) in COMMANDS.iter().filter(|_| has_journal) {
        outcomes.push(
            engine
                .exec(name, command, &[])
                .await
                .and_then(|output| save(&folder.join(file), &(output.stdout + &output.stderr))),
        );
    }
    outcomes
}

/// Read through the engine, which works on a stopped node too. `containers/` holds copies, as in kind.
async fn pod_logs(engine: &Engine, node: &str, folder: &Path) -> Result<()> {
    let is_inside =
        |path: &str| Path::new(path).components().all(|part| matches!(part, std::path::Component::Normal(_)));
    let (files, links) = engine.read_tree(node, "/var/log").await?;
    let copies = links.iter().filter_map(|(path, target)| Some((path, files.get(target.strip_prefix("/var/log/")?)?)));
    // Only text can be searched for secrets.
    let is_text = |path: &str| !path.starts_with("journal/") && !path.ends_with(".gz");
    let mut wanted = files.iter().chain(copies).filter(|(path, _)| is_inside(path) && is_text(path));
    wanted.try_for_each(|(path, text)| save(&folder.join(path), text))
}
