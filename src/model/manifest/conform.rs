//! Turns YAML into the JSON that a schema asks for, and reports every mismatch, where serde
//! would stop at the first.

use serde_json::{Map, Value};

use crate::model::problem::{Field, Problem, one_of, suggest};
use crate::model::yaml::{Content, Node};

/// Returns nothing for a value that is null or refused.
pub fn to_value(node: &Node, schema: &Value, field: &Field, problems: &mut Vec<Problem>) -> Option<Value> {
    if node.is_null() {
        return None;
    }
    let expected = expected_type(schema);
    let outcome = match (&*node.content, expected) {
        (Content::Map(_), "object") if schema["x-kubernetes-preserve-unknown-fields"] == true => Ok(verbatim(node)),
        (Content::Map(_), "object") => return to_object(node, schema, field, problems),
        (Content::List(items), "array") => {
            // A refused item keeps its place, so that later reports name the right index.
            let item = |(index, item)| {
                to_value(item, &schema["items"], &field.index(index), problems)
                    .unwrap_or_else(|| blank(&schema["items"]))
            };
            Ok(items.iter().enumerate().map(item).collect())
        }
        (Content::Scalar { text, .. }, "string") => to_text(text, schema, field),
        (Content::Scalar { text, .. }, "integer") => to_integer(text, schema, field),
        (Content::Scalar { text, .. }, "boolean") => to_boolean(text, field),
        (found, _) => Err(mismatch(found, expected, field)),
    };
    // kind reads empty text as "use the default".
    outcome.map_err(|problem| problems.push(problem)).ok().filter(|value| value != "")
}

/// Without a schema, an unquoted scalar is a number or a boolean if it looks like one.
fn verbatim(node: &Node) -> Value {
    match &*node.content {
        Content::Scalar { .. } if node.is_null() => Value::Null,
        Content::Scalar { text, plain } => text.parse().ok().filter(|_| *plain).unwrap_or(text.as_str().into()),
        Content::List(items) => items.iter().map(verbatim).collect(),
        Content::Map(entries) => entries.iter().map(|entry| (&entry.key, verbatim(&entry.value))).collect(),
    }
}

fn expected_type(schema: &Value) -> &str {
    schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or("string")
}

fn choices(schema: &Value) -> Vec<&str> {
    schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The least value that the schema accepts.
fn blank(schema: &Value) -> Value {
    match expected_type(schema) {
        "object" => required(schema).map(|key| (key, blank(&schema["properties"][key]))).collect(),
        "boolean" => false.into(),
        "integer" => schema["minimum"].as_i64().unwrap_or(0).into(),
        _ => choices(schema).first().copied().unwrap_or_default().into(),
    }
}

fn to_object(node: &Node, schema: &Value, field: &Field, problems: &mut Vec<Problem>) -> Option<Value> {
    let mut object = Map::new();
    for entry in node.entries() {
        let child = field.key(&entry.key);
        let value = match (schema["properties"].get(&entry.key), &schema["additionalProperties"]) {
            (Some(known), _) => to_value(&entry.value, known, &child, problems),
            (None, any @ Value::Object(_)) => {
                to_value(&entry.value, any, &child, problems).or_else(|| Some(blank(any)))
            }
            (None, Value::Bool(false)) => {
                problems.push(unknown_field(&entry.key, schema, &child));
                None
            }
            (None, _) => None,
        };
        object.extend(value.map(|value| (entry.key.clone(), value)));
    }
    for key in required(schema) {
        if object.contains_key(key) {
            continue;
        }
        let (child, of_child) = (field.key(key), &schema["properties"][key]);
        if !problems.iter().rev().any(|problem| problem.field == child) {
            let fix = match choices(of_child).as_slice() {
                [] => format!("add `{key}`"),
                known => format!("set it to {}", one_of(known)),
            };
            problems.push(child.error("this field is required", fix));
        }
        object.insert(key.to_owned(), blank(of_child));
    }
    Some(object.into())
}

fn unknown_field(key: &str, schema: &Value, field: &Field) -> Problem {
    let fields = || schema["properties"].as_object().into_iter().flatten();
    let known: Vec<&str> = fields().map(|(name, _)| name.as_str()).collect();
    let holds_it = |inner: &Value| inner["properties"].get(key).or(inner["items"]["properties"].get(key)).is_some();
    let fix = match fields().find(|(_, inner)| holds_it(inner)) {
        Some((parent, _)) => format!("move it under `{parent}`"),
        None => suggest(key, &known),
    };
    field.error("unknown field", fix)
}

fn to_text(text: &str, schema: &Value, field: &Field) -> Result<Value, Problem> {
    let known = choices(schema);
    if known.is_empty() || text.is_empty() {
        return Ok(text.into());
    }
    match known.iter().find(|choice| choice.eq_ignore_ascii_case(text)) {
        Some(choice) => Ok((*choice).into()),
        None => Err(field.error(format!("`{text}` is not a known value"), suggest(text, &known))),
    }
}

fn to_integer(text: &str, schema: &Value, field: &Field) -> Result<Value, Problem> {
    let (min, max) = (schema["minimum"].as_i64().unwrap_or(0), schema["maximum"].as_i64().unwrap_or(i32::MAX.into()));
    let fix = format!("write a whole number from {min} to {max}");
    match text.parse::<i64>() {
        // YAML 1.1 reads this as octal and YAML 1.2 as decimal.
        Ok(number) if number != 0 && text.starts_with('0') => {
            Err(field.error(format!("`{text}` could be octal"), "remove the leading zero"))
        }
        Ok(number) if (min..=max).contains(&number) => Ok(number.into()),
        Ok(_) => Err(field.error(format!("{text} is out of range"), fix)),
        Err(_) => Err(field.error(format!("`{text}` is not a whole number"), fix)),
    }
}

fn to_boolean(text: &str, field: &Field) -> Result<Value, Problem> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Ok(true.into()),
        "false" | "no" | "n" | "off" => Ok(false.into()),
        _ => Err(field.error(format!("`{text}` is not a boolean"), "write `true` or `false`")),
    }
}

fn mismatch(found: &Content, expected: &str, field: &Field) -> Problem {
    let found = match found {
        Content::Scalar { .. } => "a single value",
        Content::List(_) => "a list",
        Content::Map(_) => "a mapping",
    };
    let (expected, fix) = match expected {
        "object" => ("a mapping", "write `key: value` lines below it"),
        "array" => ("a list", "start each item with `- `"),
        "string" => ("text", "quote it, or start a block of text with `|`"),
        _ => ("a single value", "write one value after the colon"),
    };
    field.error(format!("expected {expected}, found {found}"), fix)
}
