//! Defines `DocumentError`, which contains the key path and the cause of a TOML or YAML error, and omits values that
//! may be secret.

use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

use super::normalize_key;

/// The minimum Jaro-Winkler similarity at which a valid name is suggested for an unknown name.
const MIN_SIMILARITY: f64 = 0.8;
/// The maximum number of characters of an unknown key that an error message shows.
const MAX_REDACTED_KEY_LENGTH: usize = 32;

/// An error in a TOML or YAML document, displayed as `lustre.max_targets: CAUSE`.
#[derive(Debug, PartialEq)]
pub struct DocumentError {
    /// The path of the invalid key; empty for a document-level error. Starts with a space if the first component is a
    /// list element.
    key_path: String,
    message: String,
}

impl DocumentError {
    /// Creates an error with an empty key path.
    pub fn new(message: impl Display) -> Self {
        Self { key_path: String::new(), message: message.to_string() }
    }

    /// Creates an error in the value of `key`.
    pub fn from_key(key: impl Display, message: impl Display) -> Self {
        Self::new(message).with_key(key)
    }

    /// Prepends `key` to the key path.
    pub fn with_key(self, key: impl Display) -> Self {
        let separator = if self.key_path.is_empty() || self.key_path.starts_with(' ') { "" } else { "." };
        Self { key_path: format!("{key}{separator}{}", self.key_path), ..self }
    }

    /// Prepends a list element to the key path. `label` is the element's quoted name or its 1-based index.
    pub fn with_element(self, label: impl Display) -> Self {
        let separator = if self.key_path.is_empty() { "" } else { ": " };
        Self { key_path: format!(" {label}{separator}{}", self.key_path), ..self }
    }
}

impl Display for DocumentError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if !self.key_path.is_empty() {
            write!(formatter, "{}: ", self.key_path)?;
        }
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for DocumentError {}

impl de::Error for DocumentError {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }

    /// Names the actual type and omits the value, which can be a password or a command line.
    fn invalid_type(actual: Unexpected, expected: &dyn Expected) -> Self {
        let actual_type = match actual {
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Signed(_) | Unexpected::Unsigned(_) | Unexpected::Float(_) => "a number",
            Unexpected::Str(_) => "a string",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a table",
            Unexpected::Unit => "null",
            _ => "another type",
        };
        Self::new(format!("expected {expected}, found {actual_type}"))
    }

    fn unknown_variant(name: &str, valid_names: &'static [&'static str]) -> Self {
        Self::new(format!("{name:?} is unknown; {}", format_suggestion(name, valid_names)))
    }

    fn unknown_field(key: &str, valid_keys: &'static [&'static str]) -> Self {
        Self::from_key(redact_key(key), format!("unknown key; {}", format_suggestion(key, valid_keys)))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::from_key(key, "missing")
    }

    /// Reports a duplicate `key`. The parsers reject identical keys, so the keys are equal only after `normalize_key`.
    fn duplicate_field(key: &'static str) -> Self {
        Self::from_key(key, "duplicate key (keys are case-insensitive, and `-` equals `_`)")
    }
}

/// Truncates `key` for an error message, because a missing or misplaced colon makes a secret value part of a YAML key.
pub fn redact_key(key: &str) -> String {
    let name = key.split([' ', ':', '$', '=']).next().unwrap_or_default();
    let prefix: String = name.chars().take(MAX_REDACTED_KEY_LENGTH).collect();
    let ellipsis = if prefix.len() < key.len() { "…" } else { "" };
    format!("{}{ellipsis}", prefix.escape_debug())
}

/// Suggests the element of `valid_names` that is most similar to `name`, or lists all of them if none is similar.
pub fn format_suggestion(name: &str, valid_names: &[&str]) -> String {
    let name = normalize_key(name);
    let compute_similarity = |valid_name: &str| strsim::jaro_winkler(&name, &normalize_key(valid_name));
    match valid_names.iter().max_by(|left, right| compute_similarity(left).total_cmp(&compute_similarity(right))) {
        Some(closest) if compute_similarity(closest) >= MIN_SIMILARITY => format!("did you mean `{closest}`?"),
        _ => format!("valid names are {}", valid_names.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_with_separator_or_excess_length_is_truncated() {
        assert_eq!(redact_key("alice"), "alice");
        for key in ["alice:secret", "alice secret", "alice$2y$10", "alice=secret"] {
            assert_eq!(redact_key(key), "alice…");
        }
        assert_eq!(redact_key(&"x".repeat(33)), "x".repeat(32) + "…");
    }

    #[test]
    fn suggestion_without_similar_name_lists_valid_names() {
        assert_eq!(format_suggestion("LISEN", &["jobs", "listen"]), "did you mean `listen`?");
        assert_eq!(format_suggestion("zzzz", &["jobs", "listen"]), "valid names are jobs, listen");
    }
}
