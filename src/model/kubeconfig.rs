//! Adds a cluster to a kubeconfig's text and takes it out again. The rest of the text, comments
//! and order included, stays as it was.

use std::ops::Range;

use serde_json::{Value, json};

use super::yaml::{self, Node};

const LISTS: [(&str, &str); 3] = [("clusters", "cluster"), ("contexts", "context"), ("users", "user")];
const CURRENT: &str = "current-context";
const EMPTY: &str = "apiVersion: v1\nkind: Config\n";
/// A context's extension that remembers which context was current before it.
const EXTENSION: &str = "rkind.dev/previous-context";

#[derive(Clone, Debug, PartialEq)]
pub struct Credentials {
    /// The name of the cluster, the user and the context alike.
    pub name: String,
    pub cluster: Value,
    pub user: Value,
}

impl Credentials {
    /// Takes the certificates from kubeadm's `admin.conf`.
    pub fn from_admin_conf(text: &str, name: &str, server: &str, tls_name: Option<&str>) -> Result<Self, String> {
        let config = read(text)?;
        let (mut cluster, user) = (config["clusters"][0]["cluster"].clone(), config["users"][0]["user"].clone());
        if !cluster.is_object() || !user.is_object() {
            return Err("`admin.conf` has no cluster or no user".into());
        }
        cluster["server"] = server.into();
        if let Some(tls_name) = tls_name {
            cluster["tls-server-name"] = tls_name.into();
        }
        Ok(Self { name: name.to_owned(), cluster, user })
    }

    /// A kubeconfig with this cluster alone.
    pub fn to_kubeconfig(&self) -> String {
        merge("", self, true).expect("an empty kubeconfig takes any entry")
    }
}

fn read(text: &str) -> Result<Value, String> {
    let config = yaml::values(text)?.into_iter().next().unwrap_or(json!({}));
    let has_lists = LISTS.iter().all(|(list, _)| config[list].is_null() || config[list].is_array());
    if config.is_object() && has_lists { Ok(config) } else { Err("it is not a kubeconfig".into()) }
}

pub fn check(text: &str) -> Result<(), String> {
    read(text).map(drop)
}

fn find<'a>(config: &'a Value, list: &str, name: &str) -> Option<&'a Value> {
    config[list].as_array()?.iter().find(|item| item["name"] == name)
}

pub fn has_context(text: &str, name: &str) -> bool {
    read(text).is_ok_and(|config| find(&config, "contexts", name).is_some())
}

/// The context becomes the current one when it is new or `switch` is set. A context that exists
/// keeps its settings, such as a namespace.
pub fn merge(text: &str, credentials: &Credentials, switch: bool) -> Result<String, String> {
    let name = credentials.name.as_str();
    let mut editor = Editor::new(if text.is_empty() { EMPTY } else { text })?;
    let is_new = find(&editor.config, "contexts", name).is_none();
    let mut context = json!({"cluster": name, "user": name});
    if let Some(previous) = editor.config[CURRENT].as_str().filter(|previous| *previous != name) {
        context["extensions"] = json!([{"name": EXTENSION, "extension": {"context": previous}}]);
    }
    for ((list, key), body) in LISTS.into_iter().zip([&credentials.cluster, &context, &credentials.user]) {
        let item = json!({"name": name, key: body});
        if find(&editor.config, list, name) != Some(&item) && (is_new || list != "contexts") {
            editor.remove(list, name);
            editor.append(list, item);
        }
    }
    if is_new || switch {
        editor.set_current(Some(name));
    }
    Ok(editor.finish())
}

/// If the context was the current one, the one before it becomes current again.
pub fn remove(text: &str, name: &str) -> Result<String, String> {
    let mut editor = Editor::new(text)?;
    let context = find(&editor.config, "contexts", name).cloned().unwrap_or_default();
    let previous = find(&context["context"], "extensions", EXTENSION)
        .and_then(|extension| extension["extension"]["context"].as_str());
    if editor.config[CURRENT] == name {
        editor.set_current(
            previous.filter(|previous| previous.is_empty() || find(&editor.config, "contexts", previous).is_some()),
        );
    }
    for (list, _) in LISTS {
        editor.remove(list, name);
    }
    let edited = editor.finish();
    Ok(if edited == EMPTY && text != EMPTY { String::new() } else { edited })
}

/// Makes each change twice: to the value, and to the lines of the text.
struct Editor {
    config: Value,
    text: String,
    newline: &'static str,
}

impl Editor {
    fn new(text: &str) -> Result<Self, String> {
        Ok(Self {
            config: read(text)?,
            text: text.to_owned(),
            newline: if text.contains("\r\n") { "\r\n" } else { "\n" },
        })
    }

    /// Text in flow style or JSON has no lines to edit, and is written anew as kubectl would.
    fn finish(self) -> String {
        let without_nulls = |mut config: Value| {
            config
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|_, value| !value.is_null() && *value != json!([])));
            config
        };
        let agrees = read(&self.text).is_ok_and(|edited| without_nulls(edited) == without_nulls(self.config.clone()));
        if agrees { self.text } else { yaml::to_string(&self.config) }
    }

    fn entry(&self, key: &str) -> Option<yaml::Entry> {
        yaml::parse(&self.text).ok()?.first()?.entry(key).cloned()
    }

    fn line_start(&self, offset: usize) -> usize {
        self.text[..offset].rfind('\n').map_or(0, |newline| newline + 1)
    }

    /// The line at `offset`, and those that are indented below it.
    fn block(&self, offset: usize) -> Range<usize> {
        let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
        let start = self.line_start(offset);
        let (mut end, mut position) = (start, start);
        for line in self.text[start..].split_inclusive('\n') {
            let is_filler = line.trim().is_empty() || line.trim_start().starts_with('#');
            if position > start && !is_filler && indent(line) <= indent(&self.text[start..]) {
                break;
            }
            position += line.len();
            end = if is_filler { end } else { position };
        }
        start..end
    }

    fn item_block(&self, item: &Node) -> Range<usize> {
        self.block(item.entries().first().map_or(item.span.start, |entry| entry.key_span.start))
    }

    fn splice(&mut self, range: Range<usize>, lines: &str) {
        let needs_break = !lines.is_empty() && range.start > 0 && !self.text[..range.start].ends_with('\n');
        let lines = format!("{}{lines}", if needs_break { "\n" } else { "" }).replace('\n', self.newline);
        self.text.replace_range(range, &lines);
    }

    fn append(&mut self, list: &str, item: Value) {
        let lines = yaml::to_string(&[&item]);
        let end = self.text.len();
        match self.entry(list).map(|entry| (entry.value.items().last().map(|last| self.item_block(last)), entry)) {
            Some((Some(last), _)) => {
                let indent = " ".repeat(self.text[last.clone()].find(|c| c != ' ').unwrap_or(0));
                self.splice(
                    last.end..last.end,
                    &lines.lines().map(|line| format!("{indent}{line}\n")).collect::<String>(),
                );
            }
            Some((None, entry)) => self.splice(self.block(entry.key_span.start), &format!("{list}:\n{lines}")),
            None => self.splice(end..end, &format!("{list}:\n{lines}")),
        }
        match &mut self.config[list] {
            Value::Array(items) => items.push(item),
            empty => *empty = json!([item]),
        }
    }

    fn remove(&mut self, list: &str, name: &str) {
        let Some(items) = self.config.get_mut(list).and_then(Value::as_array_mut) else { return };
        items.retain(|item| item["name"] != name);
        let Some(entry) = self.entry(list) else { return };
        let Some(item) = entry.value.items().iter().find(|item| item.get("name").and_then(Node::text) == Some(name))
        else {
            return;
        };
        self.splice(self.item_block(item), "");
        if entry.value.items().len() == 1 {
            // kubectl writes `preferences`, or every list, and an empty list as null.
            let keeps_empty_lists = self.text.contains("preferences:")
                || self.text.starts_with(&format!("apiVersion: v1{}clusters:", self.newline));
            self.splice(
                self.block(entry.key_span.start),
                &if keeps_empty_lists { format!("{list}: null\n") } else { String::new() },
            );
        }
    }

    fn set_current(&mut self, context: Option<&str>) {
        if self.config[CURRENT].as_str() == context {
            return;
        }
        self.config[CURRENT] = json!(context);
        let lines = context.map(|context| yaml::to_string(&json!({CURRENT: context}))).unwrap_or_default();
        let end = self.text.len();
        self.splice(self.entry(CURRENT).map_or(end..end, |entry| self.block(entry.key_span.start)), &lines);
    }
}
