//! `get`, `export kubeconfig` and `cache`.

use anyhow::Result;
use serde_json::json;

use super::args::{Cache, Format, Get, KubeconfigFlag, Output};
use super::console::print;
use super::{App, diff, table};
use crate::effects::clusters::{self, Member, Reach};
use crate::effects::{cache, reconcile};
use crate::model::api::{Cluster, Role};
use crate::model::names;

fn reach(internal: bool) -> Reach {
    if internal { Reach::Network } else { Reach::Host }
}

impl App {
    fn format(&self, output: &Output) -> Format {
        output.output.unwrap_or(if self.as_kind { Format::Name } else { Format::Table })
    }

    pub(super) async fn get(&self, what: &Get) -> Result<()> {
        match what {
            Get::Clusters(output) => self.get_clusters(self.format(output)).await,
            Get::Cluster { cluster, output } => {
                self.get_cluster(cluster.get(), output.output.unwrap_or(Format::Table)).await
            }
            Get::Nodes { cluster, all_clusters, output } => {
                self.get_nodes((!all_clusters).then(|| cluster.get()), self.format(output)).await
            }
            Get::Kubeconfig { cluster, internal } => {
                let credentials = clusters::credentials(self.engine().await?, cluster.get(), reach(*internal)).await?;
                print(&(credentials.to_kubeconfig() + if self.as_kind { "\n" } else { "" }))
            }
        }
    }

    async fn get_clusters(&self, format: Format) -> Result<()> {
        let mut summaries = clusters::list(self.engine().await?).await?;
        // To kind's clients, a cluster without containers is gone.
        summaries.retain(|summary| !self.as_kind || !summary.members.is_empty());
        if summaries.is_empty() && matches!(format, Format::Table | Format::Name) {
            self.console.note(if self.as_kind { "No kind clusters found." } else { "There are no clusters." });
            return Ok(());
        }
        let row = |summary: &clusters::Summary| {
            let count = |role| summary.members.iter().filter(|member| member.role == Some(role)).count().to_string();
            let version = summary.version.clone().unwrap_or("-".into());
            [
                summary.name.clone(),
                summary.state.into(),
                count(Role::ControlPlane),
                count(Role::Worker),
                version,
                summary.made_by.clone(),
            ]
        };
        table::show(
            format,
            &summaries,
            ["NAME", "STATE", "CONTROL PLANES", "WORKERS", "VERSION", "MADE BY"],
            summaries.iter().map(row),
        )
    }

    async fn get_nodes(&self, cluster: Option<&str>, format: Format) -> Result<()> {
        let members = clusters::members(self.engine().await?, cluster).await?;
        if members.is_empty() && matches!(format, Format::Table | Format::Name) {
            self.console.note(&cluster.map_or("No kind nodes for any cluster.".into(), |name| {
                format!("No kind nodes found for cluster {name:?}.")
            }));
            return Ok(());
        }
        let row = |member: &Member| {
            let role = member.role.map_or("load-balancer".into(), |role| role.to_string());
            [member.name.clone(), member.cluster.clone(), role, member.state.to_string()]
        };
        table::show(format, &members, ["NAME", "CLUSTER", "ROLE", "STATE"], members.iter().map(row))
    }

    async fn get_cluster(&self, name: &str, format: Format) -> Result<()> {
        let engine = self.engine().await?;
        let request = clusters::recorded(engine, name).await?;
        let status = reconcile::assess(engine, &request, false).await?.with_dns(engine).await.status();
        if format != Format::Table {
            let resource = json!(Cluster { status: Some(status), ..request.resource() });
            return table::show(format, &resource, ["NAME"], [[name.to_owned()]]);
        }
        let summary =
            status.conditions.first().map(|ready| format!("{}: {}", ready.reason, ready.message)).unwrap_or_default();
        let endpoint = status.endpoint.map(|url| format!("  endpoint: {url}\n")).unwrap_or_default();
        let row = |node: crate::model::api::NodeStatus| {
            [node.name, node.role.to_string(), node.state, node.ready.to_string(), node.version, node.address]
        };
        let nodes =
            table::aligned(["NODE", "ROLE", "STATE", "READY", "VERSION", "ADDRESS"], status.nodes.into_iter().map(row));
        print(&format!(
            "{name}: {summary}\n{endpoint}{}\n{nodes}",
            status.derived.as_ref().map(diff::reasons).unwrap_or_default()
        ))
    }

    pub(super) async fn export_kubeconfig(
        &self,
        name: &str,
        kubeconfig: &KubeconfigFlag,
        internal: bool,
    ) -> Result<()> {
        let credentials = clusters::credentials(self.engine().await?, name, reach(internal)).await?;
        kubeconfig.locate()?.merge(name, &credentials, true).await?;
        self.console.note(&format!("Set kubectl context to {:?}", names::context(name)));
        Ok(())
    }

    pub(super) async fn cache(&self, verb: &Cache) -> Result<()> {
        let engine = self.engine().await?;
        match verb {
            Cache::List(output) => {
                let entries = cache::list(engine).await?;
                let row = |entry: &cache::Entry| {
                    [entry.volume.clone(), entry.holds.clone(), Vec::from_iter(entry.users.iter().cloned()).join(",")]
                };
                table::show(self.format(output), &entries, ["VOLUME", "HOLDS", "USED BY"], entries.iter().map(row))
            }
            Cache::Prune => {
                let removed = cache::prune(engine, &self.console.progress("cache", None)).await?;
                print(&removed.iter().map(|entry| format!("removed {}\n", entry.volume)).collect::<String>())
            }
        }
    }
}
