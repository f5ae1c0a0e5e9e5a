//! The commands that need no engine: `init`, `validate`, `convert`, `schema` and, given a version, `render`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::args::{Input, Render};
use super::console::print;
use super::input::Loaded;
use super::{App, Reported};
use crate::effects::observe;
use crate::model::desired::{Desired, Images};
use crate::model::host::Host;
use crate::model::inventory::Inventory;
use crate::model::manifest::{self, Dialect};
use crate::model::problem::{has_errors, suggest};
use crate::model::version::Version;
use crate::model::{api, images, yaml};

pub fn schema(crd: bool, markdown: bool) -> Result<()> {
    print(&match (crd, markdown) {
        (true, _) => yaml::to_string(&api::crd()),
        (_, true) => api::reference(),
        _ => format!("{:#}\n", api::manifest_schema()),
    })
}

impl App {
    pub(super) fn init(&self, path: &Path, name: &str) -> Result<()> {
        let (request, _) = self.request(None, Some(name), None)?;
        let written =
            File::create_new(path).and_then(|mut file| file.write_all(manifest::starter(&request.name).as_bytes()));
        written.with_context(|| format!("cannot write `{}`", path.display()))?;
        self.console.note(&format!("wrote `{0}`; now run `rkind apply -f {0}`", path.display()));
        Ok(())
    }

    fn preview(
        &self,
        loaded: &Loaded,
        host: &Host,
        images: &Images,
        inventory: &Inventory,
        version: Option<&Version>,
    ) -> Result<Desired> {
        let (desired, problems) = Desired::new(&loaded.request, host, images, inventory, version);
        problems.iter().for_each(|problem| self.console.problem(problem, Some(&loaded.origin)));
        ensure!(!has_errors(&problems), Reported);
        Ok(desired)
    }

    pub(super) fn validate(&self, input: &Input) -> Result<()> {
        let check = |loaded: &Loaded| {
            let desired = self.preview(loaded, &Host::default(), &Images::new(), &Inventory::default(), None).ok()?;
            let assumed = if images::version_in_tag(&desired.first().image.reference).is_some() {
                ""
            } else {
                ", which its image's tag does not confirm"
            };
            self.console.note(&format!(
                "{}: valid for Kubernetes {}{assumed}",
                desired.name(),
                desired.derived.kubernetes_version
            ));
            Some(())
        };
        ensure!(self.load(input)?.iter().filter(|loaded| check(loaded).is_none()).count() == 0, Reported);
        Ok(())
    }

    pub(super) fn convert(&self, input: &Input) -> Result<()> {
        let clusters = self.read_some(input)?;
        let mut documents = Vec::new();
        for Loaded { request, origin, .. } in clusters {
            let mut mounts = request.spec.nodes.iter().flat_map(|entry| &entry.extra_mounts);
            if request.dialect == Dialect::KindConfig && mounts.any(|mount| !mount.host_path.starts_with('/')) {
                self.console
                    .warning("a relative `hostPath` now starts at the manifest's folder, not at the working directory");
            }
            // What kind passes over is an error in a manifest.
            let as_manifest = manifest::Request { dialect: Dialect::Manifest, ..request };
            for problem in Desired::new(&as_manifest, &Host::default(), &Images::new(), &Inventory::default(), None).1 {
                self.console.problem(&problem.with_severity(crate::model::problem::Severity::Warning), Some(&origin));
            }
            documents.push(manifest::write(&as_manifest));
        }
        print(&documents.join("---\n"))
    }

    pub(super) async fn render(&self, arguments: &Render) -> Result<()> {
        let loaded = self.load_one(&arguments.input)?;
        let (mut host, mut images, mut inventory) = (Host::default(), Images::new(), Inventory::default());
        if arguments.kubernetes_version.is_none() {
            let engine = self.engine().await.context("without `--kubernetes-version`, `render` needs an engine")?;
            (host, inventory) = (engine.host.clone(), observe::objects(engine, &loaded.request.name).await?);
            observe::images(engine, &loaded.request, &inventory, &mut images).await?;
        }
        host.rootless |= arguments.rootless;
        let desired = self.preview(&loaded, &host, &images, &inventory, arguments.kubernetes_version.as_ref())?;
        let node = match &arguments.node {
            None => desired.first(),
            Some(name) => {
                desired.node(name).or_else(|| desired.node(&format!("{}-{name}", desired.name()))).ok_or_else(|| {
                    let known: Vec<&str> = desired.nodes.iter().map(|node| node.name.as_str()).collect();
                    anyhow!("there is no node `{name}`\n  fix: {}", suggest(name, &known))
                })?
            }
        };
        print(&node.setup.kubeadm.to_yaml())
    }
}
