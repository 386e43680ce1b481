//! Parses TOML and YAML text with limits on nesting depth and size, and deserializes the result into typed structs.
//!
//! The configuration file, the web configuration file and the audit profile all use this module, and so have the same
//! rules for keys and the same format of errors.

mod deserializer;
mod error;
pub mod scalars;
mod toml;
mod yaml;

pub use deserializer::{deserialize_value, normalize_key};
pub use error::{DocumentError, format_suggestion, redact_key};
pub use toml::parse_toml;
pub use yaml::parse_yaml;

/// The maximum nesting depth of a document. No valid configuration or profile has more than 8 levels.
const MAX_DEPTH: usize = 16;

fn create_depth_error(line_number: usize) -> DocumentError {
    DocumentError::new(format!("line {line_number}: nesting depth exceeds the limit of {MAX_DEPTH} levels"))
}
