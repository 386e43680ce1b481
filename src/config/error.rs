//! Defines `ConfigError`, the error type for loading a configuration file, web configuration file or audit profile.

use std::io::ErrorKind;
use std::path::PathBuf;

use crate::sys::file_reader::FileReadError;
use crate::util::document::DocumentError;

/// A failure to load a configuration. The message names the file or the variable.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// A configuration file cannot be read.
    #[error(transparent)]
    UnreadableFile(#[from] FileReadError),
    /// The drop-in directory, or a file that it lists, cannot be read.
    #[error(transparent)]
    UnreadableDropIn(FileReadError),
    /// An audit profile cannot be read.
    #[error("{0}; the built-in profile is `sas`")]
    UnreadableProfile(FileReadError),
    /// The file at the path in field 0 failed parsing or validation.
    #[error("{0}: {1}")]
    InvalidFile(PathBuf, DocumentError),
    /// The environment variable or flag named in field 0 has an invalid value.
    #[error("{0}: {1}")]
    InvalidOverride(&'static str, DocumentError),
}

impl ConfigError {
    /// Returns whether the cause is a file that exists but is invalid or unreadable.
    pub fn is_in_existing_file(&self) -> bool {
        match self {
            Self::UnreadableFile(error) | Self::UnreadableProfile(error) => error.cause.kind() != ErrorKind::NotFound,
            Self::UnreadableDropIn(_) | Self::InvalidFile(..) => true,
            Self::InvalidOverride(..) => false,
        }
    }
}
