//! YAML as values, and as a tree that remembers where each node stands and how it was spelt.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span};

pub const MAX_DEPTH: usize = 64;
/// Counted with aliases expanded, so that a small file cannot stand for a huge one.
pub const MAX_NODES: usize = 500_000;

pub fn to_string(value: &impl Serialize) -> String {
    let options = serde_saphyr::ser_options! { compact_list_indent: true, prefer_block_scalars: true, folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options).expect("JSON-like values can be written as YAML")
}

/// Reads every document that is not empty, by YAML 1.1's rules as Kubernetes does.
pub fn values(text: &str) -> Result<Vec<Value>, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        legacy_octal_numbers: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| error.to_string())
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Byte offsets. A collection's span is its opening alone.
    pub span: Range<usize>,
    pub content: Rc<Content>,
}

#[derive(Debug)]
pub enum Content {
    Scalar { text: String, plain: bool },
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_span: Range<usize>,
    pub value: Node,
}

impl Node {
    pub fn entries(&self) -> &[Entry] {
        if let Content::Map(entries) = &*self.content { entries } else { &[] }
    }

    pub fn items(&self) -> &[Node] {
        if let Content::List(items) = &*self.content { items } else { &[] }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.value)
    }

    /// A scalar's text as written; nothing for null.
    pub fn text(&self) -> Option<&str> {
        match &*self.content {
            Content::Scalar { text, .. } if !self.is_null() => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&*self.content, Content::Scalar { text, plain: true } if ["", "~", "null", "Null", "NULL"].contains(&text.as_str()))
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct SyntaxError {
    pub offset: usize,
    pub message: String,
}

/// Parses every document that is not empty, resolving aliases and merge keys.
pub fn parse(text: &str) -> Result<Vec<Node>, SyntaxError> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| SyntaxError {
            offset: error.marker().byte_offset().unwrap_or(text.len()),
            message: error.info().to_string(),
        })?;
        builder.take(event, byte_range(span))?;
    }
    Ok(builder.documents)
}

fn byte_range(span: Span) -> Range<usize> {
    let start = span.start.byte_offset().unwrap_or(0);
    start..span.end.byte_offset().unwrap_or(start).max(start)
}

#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
    open: Vec<Open>,
    anchors: HashMap<usize, Sized>,
    nodes: usize,
}

/// A node, with what it amounts to when its aliases are expanded.
#[derive(Clone)]
struct Sized {
    node: Node,
    weight: usize,
    depth: usize,
}

struct Open {
    span: Range<usize>,
    anchor: usize,
    children: Vec<Node>,
    nodes_before: usize,
    depth: usize,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, span: Range<usize>) -> Result<(), SyntaxError> {
        let refuse = |message: String| SyntaxError { offset: span.start, message };
        match event {
            Event::Scalar { value: text, style, anchor_id: anchor, tag, .. } => {
                // Long text weighs more, or aliases of it would get round the limit.
                let weight = 1 + text.len() / 64;
                self.nodes += weight;
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                let content = Rc::new(Content::Scalar { text: text.into_owned(), plain });
                self.finish(Sized { node: Node { span: span.clone(), content }, weight, depth: 0 }, anchor);
            }
            Event::Alias { anchor_id: anchor, .. } => {
                let target = self.anchors.get(&anchor).cloned();
                let mut target = target.ok_or_else(|| refuse("this alias refers to a node that contains it".into()))?;
                target.node.span = span.clone();
                self.nodes += target.weight;
                self.finish(target, 0);
            }
            Event::SequenceStart { anchor_id: anchor, .. } | Event::MappingStart { anchor_id: anchor, .. } => {
                self.open.push(Open {
                    span: span.clone(),
                    anchor,
                    children: Vec::new(),
                    nodes_before: self.nodes,
                    depth: 0,
                });
                self.nodes += 1;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(open) = self.open.pop() else { return Ok(()) };
                let content = match event {
                    Event::SequenceEnd { .. } => Content::List(open.children),
                    _ => Content::Map(entries(&open.children)?),
                };
                let node = Node { span: open.span, content: Rc::new(content) };
                self.finish(Sized { node, weight: self.nodes - open.nodes_before, depth: open.depth + 1 }, open.anchor);
            }
            _ => {}
        }
        if self.open.len() + self.open.last().map_or(0, |open| open.depth) > MAX_DEPTH {
            return Err(refuse(format!("this is nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        if self.nodes > MAX_NODES {
            return Err(refuse(format!("with its aliases expanded, the file exceeds the limit of {MAX_NODES} values")));
        }
        Ok(())
    }

    fn finish(&mut self, done: Sized, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, done.clone());
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.depth = parent.depth.max(done.depth);
                parent.children.push(done.node);
            }
            None if done.node.is_null() => {}
            None => self.documents.push(done.node),
        }
    }
}

fn entries(keys_and_values: &[Node]) -> Result<Vec<Entry>, SyntaxError> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for [key, value] in keys_and_values.as_chunks().0 {
        let refuse = |message: String| Err(SyntaxError { offset: key.span.start, message });
        let Content::Scalar { text, plain } = &*key.content else {
            return refuse("a key must be plain text; quote text that starts with `{` or `[`".into());
        };
        if *plain && text == "<<" {
            let sources = if value.items().is_empty() { std::slice::from_ref(value) } else { value.items() };
            if !sources.iter().all(|source| matches!(*source.content, Content::Map(_))) {
                return refuse("`<<` merges a mapping or a list of mappings".into());
            }
            merged.extend(sources.iter().flat_map(Node::entries));
        } else if seen.insert(text.as_str()) {
            entries.push(Entry { key: text.clone(), key_span: key.span.clone(), value: value.clone() });
        } else {
            return refuse(format!("the key `{text}` appears twice"));
        }
    }
    entries.extend(merged.into_iter().filter(|entry| seen.insert(&entry.key)).cloned());
    Ok(entries)
}
