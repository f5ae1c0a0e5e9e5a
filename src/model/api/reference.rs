//! The manifest's reference page, written from the types.

use serde_json::Value;

pub fn reference() -> String {
    let mut rows = String::new();
    describe("", &super::spec_schema(), &mut rows);
    format!(
        "# Manifest reference\n\n<!-- Written by `make generate` from the types in src/model/api. -->\n\n\
         The fields of `spec`. A kind config has the same ones at its top level.\n\n\
         | Field | Type | Meaning |\n|---|---|---|\n{rows}"
    )
}

fn describe(parent: &str, schema: &Value, rows: &mut String) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ");
        *rows += &format!(
            "| `{parent}{name}` | {} | {meaning}{} |\n",
            type_of(field),
            if is_required { " Required." } else { "" }
        );
        match field.get("items") {
            Some(item) => describe(&format!("{parent}{name}[]."), item, rows),
            None => describe(&format!("{parent}{name}."), field, rows),
        }
    }
}

fn type_of(field: &Value) -> String {
    if let Some(choices) = field["enum"].as_array() {
        return crate::model::problem::one_of(choices.iter().filter_map(Value::as_str));
    }
    match field["type"].as_str().or(field["type"][0].as_str()).unwrap_or("string") {
        "array" => format!("list of {}s", type_of(&field["items"])),
        "object" if field["additionalProperties"].is_object() => {
            format!("map of {}s", type_of(&field["additionalProperties"]))
        }
        other => other.to_owned(),
    }
}
