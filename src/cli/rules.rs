//! `ioregime rules`: prints or writes the Prometheus rules with a site's settings.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::output_file::OutputFile;
use super::stdout;
use crate::alerting::{RuleSettings, render_rules};
use crate::sys::file_reader::{FileReader, STARTUP_TIMEOUT};

/// The arguments of `ioregime rules`.
#[derive(Args)]
pub struct RulesArguments {
    /// A TOML file with thresholds, durations, links, exemptions and the list of nodes [default: the packaged settings]
    settings: Option<PathBuf>,
    /// Replace this file instead of printing. After an error it is unchanged
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// With --output, overwrite a file that this command did not write
    #[arg(long, requires = "output")]
    force: bool,
}

/// Runs `ioregime rules`.
pub async fn run_rules(options: RulesArguments) -> Result<()> {
    let settings = match &options.settings {
        Some(path) => {
            let text = FileReader::with_timeout(STARTUP_TIMEOUT).read_text(path)?;
            RuleSettings::from_toml(&text).with_context(|| path.display().to_string())?
        }
        None => RuleSettings::from_toml("")?,
    };
    let rules = render_rules(&settings);
    match &options.output {
        Some(path) => OutputFile::new_for_rules(path, options.force).write_content(rules).await,
        None => Ok(stdout::open_raw_writer().write_all(rules.as_bytes())?),
    }
}
