//! Reads manifests and kind configs into [`Cluster`] resources.

mod conform;
mod source;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

pub use self::source::{Diagnostic, Origin, Source};
use super::api::{API_VERSION, Cluster, ClusterSpec, KIND_API_VERSION, manifest_schema, spec_schema};
use super::problem::{Field, Problem, Segment, Severity, has_errors};
use super::yaml::{self, Node};
use super::{names, validate};

/// Well above the largest bundles of CRDs, which `manifests` may name.
pub const MAX_FILE_BYTES: usize = 16 << 20;
pub const DEFAULT_NAME: &str = "kind";

/// What kind tolerates stays tolerated in its configs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Dialect {
    #[default]
    Manifest,
    KindConfig,
}

impl Dialect {
    /// How grave it is to ask for something that has no effect, which kind lets pass.
    pub fn for_no_effect(self) -> Severity {
        match self {
            Self::Manifest => Severity::Error,
            Self::KindConfig => Severity::Warning,
        }
    }
}

/// One cluster, as the user asks for it.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Request {
    pub name: String,
    pub spec: ClusterSpec,
    pub dialect: Dialect,
    /// The operator's resource that asks, as `namespace/name`.
    pub owner: Option<String>,
    /// The name that it is applied under, by which `--prune` finds it.
    pub set: Option<String>,
    /// It was read back from a record.
    #[serde(skip, default = "yes")]
    pub is_recorded: bool,
    /// Absent in a record, where what the nodes have stands in for them.
    #[serde(skip)]
    pub supplies: Option<super::supplies::Supplies>,
}

fn yes() -> bool {
    true
}

impl Request {
    pub fn resource(&self) -> Cluster {
        Cluster::new(&self.name, self.spec.clone())
    }

    /// It comes from a record, which leaves out some of what the nodes' containers were made with.
    pub fn lacks_secrets(&self) -> bool {
        let logs_in = self.spec.registries.iter().any(|registry| registry.password_from.is_some());
        self.supplies.is_none() && (logs_in || !self.spec.certificate_authorities.is_empty())
            || super::containerd::find_redacted(&self.spec).is_some()
    }

    /// Makes relative host paths start at `base`.
    pub fn anchor_host_paths(&mut self, base: &Path) {
        for mount in self.spec.nodes.iter_mut().flat_map(|entry| &mut entry.extra_mounts) {
            let absolute: PathBuf = base.join(&mount.host_path).components().collect();
            mount.host_path = absolute.to_string_lossy().into_owned();
        }
    }
}

/// What the command line sets in place of the file.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub name: Option<String>,
    pub image: Option<String>,
}

/// The clusters of a file that have no errors, and all that is wrong with the file.
#[derive(Debug, Default)]
pub struct Reading {
    pub clusters: Vec<(Request, Origin)>,
    pub diagnostics: Vec<Diagnostic>,
    /// Documents that are some other kind of resource.
    pub skipped: usize,
}

pub fn read(source: &Arc<Source>, overrides: &Overrides) -> Reading {
    let mut reading = Reading::default();
    match yaml::parse(&source.text) {
        Ok(documents) => documents.iter().for_each(|document| reading.take(source, document, overrides)),
        Err(error) => reading.diagnostics.push(Diagnostic::of_syntax(source, &error)),
    }
    reading
}

impl Reading {
    fn take(&mut self, source: &Arc<Source>, document: &Node, overrides: &Overrides) {
        let header = |key| document.get(key).and_then(Node::text).unwrap_or_default();
        let (api_version, kind) = (header("apiVersion"), header("kind"));
        if kind == "List" {
            for item in document.get("items").map_or(&[][..], Node::items) {
                self.take(source, item, overrides);
            }
            return;
        }
        let dialect = match api_version.split('/').next() {
            Some("rkind.dev") => Dialect::Manifest,
            Some("kind.x-k8s.io" | "kind.sigs.k8s.io") => Dialect::KindConfig,
            // The header is missing or misspelt, which the schema then reports.
            _ if kind == "Cluster" && !api_version.contains('.')
                || kind.is_empty() && api_version.is_empty() && document.get("nodes").is_some() =>
            {
                if document.get("spec").is_some() { Dialect::Manifest } else { Dialect::KindConfig }
            }
            _ => return self.skipped += 1,
        };
        let origin = Origin::new(source, document, dialect);
        let mut shape_problems = Vec::new();
        let request = to_request(document, dialect, overrides, &mut shape_problems);
        // A value that was refused has been left out, which must not be reported again.
        let mut problems: Vec<Problem> = validate::check(&request);
        let refused: HashSet<&[Segment]> = shape_problems.iter().map(|problem| &problem.field.0[..]).collect();
        let is_new = |problem: &Problem| {
            let path = origin.absolute(&problem.field).0;
            !(0..=path.len()).any(|length| refused.contains(&path[..length]))
        };
        problems.retain(is_new);
        let valid = !has_errors(&shape_problems) && !has_errors(&problems);
        let first = self.diagnostics.len();
        self.diagnostics.extend(shape_problems.into_iter().map(|problem| origin.locate_absolute(problem)));
        self.diagnostics.extend(problems.into_iter().map(|problem| origin.locate(problem)));
        self.diagnostics[first..].sort_by_key(|diagnostic| diagnostic.span.start);
        if valid {
            self.clusters.push((request, origin));
        }
    }
}

fn to_request(document: &Node, dialect: Dialect, overrides: &Overrides, problems: &mut Vec<Problem>) -> Request {
    let schema = match dialect {
        Dialect::Manifest => manifest_schema(),
        Dialect::KindConfig => kind_config_schema(),
    };
    let mut value = conform::to_value(document, &schema, &Field::default(), problems).unwrap_or_else(|| json!({}));
    let (name, spec) = match dialect {
        Dialect::Manifest => (value["metadata"]["name"].take(), value["spec"].take()),
        Dialect::KindConfig => (value["name"].take(), value),
    };
    let spec = if spec.is_null() { Ok(ClusterSpec::default()) } else { serde_json::from_value(spec) };
    let mut spec = spec.unwrap_or_else(|error| {
        problems.push(Field::default().error(error.to_string(), "compare with `rkind schema`"));
        ClusterSpec::default()
    });
    if let Some(image) = &overrides.image {
        spec.override_image(image);
    }
    // A template whose variable was not set must not come to mean the default cluster.
    let blank = document.get("metadata").and_then(|metadata| metadata.get("name")).filter(|name| name.is_null());
    let name = overrides.name.as_deref().or(name.as_str()).or(blank.map(|_| "")).unwrap_or(DEFAULT_NAME).to_owned();
    Request { name, spec, dialect, ..Request::default() }
}

fn kind_config_schema() -> Value {
    let mut schema = spec_schema();
    schema["required"] = json!(["apiVersion", "kind"]);
    schema["properties"]["apiVersion"] = json!({"type": "string", "enum": [KIND_API_VERSION]});
    schema["properties"]["kind"] = json!({"type": "string", "enum": ["Cluster"]});
    schema["properties"][names::NAME_FIELD] = json!({"type": "string"});
    schema
}

/// The request as a manifest.
pub fn write(request: &Request) -> String {
    yaml::to_string(&json!({
        "apiVersion": API_VERSION,
        "kind": "Cluster",
        "metadata": {"name": request.name},
        "spec": request.spec,
    }))
}

/// A manifest to start from.
pub fn starter(name: &str) -> String {
    #[derive(askama::Template)]
    #[template(path = "init.yaml", escape = "none")]
    struct Starter {
        name: String,
        version: String,
    }
    let version = super::images::default_version().to_string().replacen('v', "", 1);
    format!("{}\n", Starter { name: yaml::to_string(&name).trim().to_owned(), version })
}
