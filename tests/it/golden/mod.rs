//! Snapshot tests of the external names: flags, JSON keys, label values, stored fields and configuration keys.
//!
//! Many of these names derive from Rust identifiers, so a rename can change them without a compile error.
//!
//! `tests/data/golden/` holds the input fixtures, which are never regenerated.
//! `tests/data/golden/expected/` holds the outputs, which `UPDATE_EXPECTED=1` regenerates. Only `help.txt` contains
//! free-form text; a difference in any other file is an interface change.

mod command_line;
mod configuration;
mod enum_values;
mod json_output;
mod replay_output;
mod stored_formats;

use serde_json::Value;

use crate::support::{self, get_project_path};

/// The JSON keys whose values are free-form text, which is masked in the golden files.
const PROSE_KEYS: [&str; 8] = ["advice", "detail", "evidence", "expected", "fix", "notes", "problem", "summary"];

fn read_fixture(file_name: &str) -> String {
    std::fs::read_to_string(get_project_path(&format!("tests/data/golden/{file_name}"))).unwrap()
}

fn parse_fixture(file_name: &str) -> Value {
    serde_json::from_str(&read_fixture(file_name)).unwrap()
}

#[track_caller]
fn assert_matches_golden_file(actual: &str, file_name: &str) {
    support::assert_matches_golden_file(actual, &format!("tests/data/golden/expected/{file_name}"));
}

/// Returns the compact document `json` with one member on each line, and `<prose>` for the text under `PROSE_KEYS`.
///
/// The function edits the text, because `Value` sorts the keys and the key order is part of the interface.
fn normalize_json(json: &str) -> String {
    let mut text = json.to_owned();
    mask_prose(&serde_json::from_str(json).unwrap(), &mut text);
    text.replace(",\"", ",\n\"").replace("},{", "},\n{")
}

/// Replaces in `text` each string or non-empty array that `value` has under one of `PROSE_KEYS`, at any depth.
fn mask_prose(value: &Value, text: &mut String) {
    match value {
        Value::Array(elements) => elements.iter().for_each(|element| mask_prose(element, text)),
        Value::Object(members) => {
            for (key, member) in members {
                let is_prose = PROSE_KEYS.contains(&key.as_str());
                let placeholder = match member {
                    Value::String(_) if is_prose => r#""<prose>""#,
                    Value::Array(elements) if is_prose && !elements.is_empty() => r#"["<prose>"]"#,
                    _ => {
                        mask_prose(member, text);
                        continue;
                    }
                };
                *text = text.replace(&format!("\"{key}\":{member}"), &format!("\"{key}\":{placeholder}"));
            }
        }
        _ => {}
    }
}
