//! Ties problems to the lines of the file that they are about.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::Dialect;
use crate::model::names::NAME_FIELD;
use crate::model::problem::{Field, Problem, Segment, Severity};
use crate::model::yaml::{self, Node, SyntaxError};

#[derive(Debug)]
pub struct Source {
    pub path: String,
    pub text: String,
    newlines: Vec<usize>,
}

impl Source {
    /// Decodes UTF-8, or UTF-16 with a byte order mark.
    pub fn decode(path: &str, bytes: &[u8]) -> Result<Arc<Self>, String> {
        if bytes.len() > super::MAX_FILE_BYTES {
            return Err(format!("`{path}` is larger than the limit of {} MiB", super::MAX_FILE_BYTES >> 20));
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if let Some(offset) = text.find(|c| c == '\0' || malformed && c == char::REPLACEMENT_CHARACTER) {
            let line = text[..offset].matches('\n').count() + 1;
            return Err(format!("{path}:{line}: this is not UTF-8 text; save the file as UTF-8"));
        }
        let newlines = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Ok(Arc::new(Self { path: path.to_owned(), text: text.into_owned(), newlines }))
    }
}

/// Where in a file a cluster is described.
#[derive(Clone, Debug)]
pub struct Origin {
    source: Arc<Source>,
    places: Arc<Place>,
    dialect: Dialect,
}

#[derive(Debug)]
struct Place {
    span: Range<usize>,
    children: HashMap<Segment, Place>,
}

impl Place {
    fn of(node: &Node, span: Range<usize>) -> Self {
        let item = |(index, item): (usize, &Node)| {
            let opening = item.entries().first().map_or(&item.span, |entry| &entry.key_span);
            (Segment::Index(index), Self::of(item, opening.clone()))
        };
        let entry =
            |entry: &yaml::Entry| (Segment::Key(entry.key.clone()), Self::of(&entry.value, entry.key_span.clone()));
        let children = node.items().iter().enumerate().map(item).chain(node.entries().iter().map(entry));
        Self { span, children: children.collect() }
    }
}

impl Origin {
    pub(super) fn new(source: &Arc<Source>, document: &Node, dialect: Dialect) -> Self {
        let opening = document.entries().first().map_or(&document.span, |entry| &entry.key_span);
        Self { source: source.clone(), places: Arc::new(Place::of(document, opening.clone())), dialect }
    }

    pub fn path(&self) -> &str {
        &self.source.path
    }

    /// Locates a problem with a field of the spec.
    pub fn locate(&self, problem: Problem) -> Diagnostic {
        self.locate_absolute(Problem { field: self.absolute(&problem.field), ..problem })
    }

    pub(super) fn absolute(&self, field: &Field) -> Field {
        let parent = match self.dialect {
            Dialect::KindConfig => return field.clone(),
            Dialect::Manifest if *field == Field::at(NAME_FIELD) => "metadata",
            Dialect::Manifest => "spec",
        };
        Field([Field::at(parent).0, field.0.clone()].concat())
    }

    /// A field that the file lacks is located at its nearest parent.
    pub(super) fn locate_absolute(&self, problem: Problem) -> Diagnostic {
        let mut place = &*self.places;
        for segment in &problem.field.0 {
            match place.children.get(segment) {
                Some(child) => place = child,
                None => break,
            }
        }
        Diagnostic { source: self.source.clone(), span: place.span.clone(), problem }
    }
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    source: Arc<Source>,
    pub span: Range<usize>,
    pub problem: Problem,
}

impl Diagnostic {
    pub(super) fn of_syntax(source: &Arc<Source>, error: &SyntaxError) -> Self {
        let offset = source.text.floor_char_boundary(error.offset);
        let (start, line) = line_at(&source.text, offset);
        let above = line_at(&source.text, start.saturating_sub(1)).1;
        let fix = if line.trim_start_matches(' ').starts_with('\t') {
            "indent with spaces, not tabs"
        } else if [line, above].iter().any(|line| line.contains('\u{a0}')) {
            "replace the no-break space, here or on the line above, with a plain one"
        } else {
            "correct the YAML here or on the line above"
        };
        Self { source: source.clone(), span: offset..offset, problem: Field::default().error(&error.message, fix) }
    }

    pub fn line(&self) -> usize {
        self.source.newlines.partition_point(|newline| *newline < self.span.start) + 1
    }

    /// Shows the first line of the field alone: the rest of a patch may hold a password.
    pub fn render(&self, colour: bool) -> String {
        let Problem { field, severity, message, fix } = &self.problem;
        let level = if *severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let title = if field.0.is_empty() { message.clone() } else { format!("{field}: {message}") };
        let (line_start, line) = line_at(&self.source.text, self.span.start);
        let start = (self.span.start - line_start).min(line.len());
        let end = (self.span.end - line_start).min(line.len());
        let shown =
            if crate::model::containerd::mentions_secret(line) { "(not shown: it may hold a secret)" } else { line };
        let marked = if shown == line { start..end } else { 0..shown.len() };
        let snippet = Snippet::source(shown).path(&self.source.path).line_start(self.line());
        let report = level
            .primary_title(title)
            .element(snippet.annotation(AnnotationKind::Primary.span(marked)))
            .element(Level::HELP.with_name("fix").message(fix));
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[report])
    }
}

fn line_at(text: &str, offset: usize) -> (usize, &str) {
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    (start, text[start..].lines().next().unwrap_or_default())
}
