//! Finds and reads the files that `-f` names.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::args::Input;
use super::{App, Reported};
use crate::model::manifest::{self, Dialect, Origin, Overrides, Request, Source};
use crate::model::names::NAME_FIELD;
use crate::model::problem::{Field, Severity};
use crate::model::supplies::{self, Reference};

pub const STDIN: &str = "-";

pub struct Loaded {
    pub request: Request,
    pub origin: Origin,
    /// The files and folders that its spec refers to.
    pub referred: Vec<PathBuf>,
}

/// The YAML and JSON files at or below a path, in order. Hidden ones and links to folders are passed over.
fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries = walkdir::WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(visible);
    let mut paths = entries.map(|entry| entry.map(walkdir::DirEntry::into_path)).collect::<Result<Vec<_>, _>>()?;
    paths.retain(|path| !path.is_dir() && is_manifest_name(path));
    Ok(paths)
}

pub fn is_manifest_name(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let reader: Box<dyn Read> =
        if path == STDIN { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut bytes = Vec::new();
    reader.take(manifest::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read_texts(path: &Path) -> Result<Vec<(String, String)>> {
    let read_text = |path: PathBuf| {
        let source = Source::decode(&path.display().to_string(), &read(&path)?).map_err(|why| anyhow!(why))?;
        Ok((source.path.clone(), source.text.clone()))
    };
    files(path)?.into_iter().map(read_text).collect()
}

impl App {
    /// The clusters as written. Any error in any file fails them all.
    pub(super) fn read_all(&self, input: &Input) -> Result<Vec<Loaded>> {
        let overrides =
            Overrides { name: input.name.clone(), image: input.image.clone().filter(|image| !image.is_empty()) };
        let (mut clusters, mut diagnostics) = (Vec::<Loaded>::new(), Vec::new());
        for path in input.paths.iter().map(|path| files(path)).collect::<Result<Vec<_>>>()?.concat() {
            let shown = if path == Path::new(STDIN) { "<stdin>".into() } else { path.display().to_string() };
            let bytes = read(&path).with_context(|| format!("cannot read `{shown}`"))?;
            let mut reading = manifest::read(&Source::decode(&shown, &bytes).map_err(|why| anyhow!(why))?, &overrides);
            diagnostics.extend(reading.diagnostics);
            if let [(first, _), _, ..] = &reading.clusters[..]
                && input.as_in_kind
                && first.dialect == Dialect::KindConfig
            {
                self.console
                    .warning(&format!("only the first cluster of `{shown}` is read; `rkind apply` makes them all"));
                reading.clusters.truncate(1);
            }
            for (request, origin) in reading.clusters {
                if let Some(earlier) = clusters.iter().find(|earlier| earlier.request.name == request.name) {
                    let message = format!("`{}` also describes the cluster `{}`", earlier.origin.path(), request.name);
                    diagnostics
                        .push(origin.locate(Field::at(NAME_FIELD).error(message, "give each cluster its own name")));
                }
                clusters.push(Loaded { request, origin, referred: Vec::new() });
            }
        }
        diagnostics.iter().for_each(|diagnostic| self.console.diagnostic(diagnostic));
        ensure!(diagnostics.iter().all(|diagnostic| diagnostic.problem.severity != Severity::Error), Reported);
        Ok(clusters)
    }

    /// At least one cluster.
    pub(super) fn read_some(&self, input: &Input) -> Result<Vec<Loaded>> {
        let clusters = self.read_all(input)?;
        if clusters.is_empty() {
            let paths: Vec<String> = input.paths.iter().map(|path| path.display().to_string()).collect();
            bail!(
                "`{}` describes no cluster\n  fix: start it with `apiVersion: rkind.dev/v1alpha1` and `kind: Cluster`",
                paths.join("`, `")
            );
        }
        Ok(clusters)
    }

    /// The clusters with absolute host paths, and with all that their specs refer to.
    pub(super) fn load(&self, input: &Input) -> Result<Vec<Loaded>> {
        let (mut clusters, mut is_whole) = (self.read_some(input)?, true);
        for Loaded { request, origin, referred } in &mut clusters {
            let folder = Path::new(origin.path())
                .parent()
                .filter(|folder| request.dialect == Dialect::Manifest && !folder.starts_with("/dev"));
            let base = std::env::current_dir()?.join(folder.unwrap_or(Path::new(""))).canonicalize()?;
            request.anchor_host_paths(&base);
            let fetch = |reference: Reference| {
                let texts = match reference.source.strip_prefix("env:") {
                    Some(name) => std::env::var(name)
                        .map(|value| vec![(reference.source.clone(), value)])
                        .map_err(|error| anyhow!(error)),
                    None => read_texts(referred.push_mut(base.join(&reference.source))),
                };
                (reference, texts.map_err(|error| error.root_cause().to_string()))
            };
            match supplies::gather(supplies::references(&request.spec).into_iter().map(fetch)) {
                Ok(supplies) => request.supplies = Some(supplies),
                Err(problems) => {
                    problems.iter().for_each(|problem| self.console.problem(problem, Some(origin)));
                    is_whole = false;
                }
            }
        }
        ensure!(is_whole, Reported);
        Ok(clusters)
    }

    pub(super) fn load_one(&self, input: &Input) -> Result<Loaded> {
        let mut clusters = self.load(input)?;
        ensure!(clusters.len() == 1, "the input describes {} clusters, and this command takes one", clusters.len());
        Ok(clusters.remove(0))
    }
}
