//! Lists, in the format that `-o` asks for.

use anyhow::Result;
use serde::Serialize;

use super::args::Format;
use super::console::print;
use crate::model::yaml;

/// The first column holds the names.
pub fn show<const N: usize>(
    format: Format,
    value: &impl Serialize,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    print(&match format {
        Format::Json => serde_json::to_string_pretty(value)? + "\n",
        Format::Yaml => yaml::to_string(value),
        Format::Name => rows.into_iter().map(|row| format!("{}\n", row[0])).collect(),
        Format::Table => aligned(header, rows),
    })
}

pub fn aligned<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   ")).collect::<String>();
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}
