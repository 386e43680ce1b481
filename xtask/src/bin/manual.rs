//! Writes the man pages and the shell completions for the packages into a directory.

use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;
use ioregime::cli::Arguments;

fn main() -> anyhow::Result<()> {
    let output_directory = PathBuf::from(std::env::args_os().nth(1).context("usage: manual OUTPUT_DIRECTORY")?);
    std::fs::create_dir_all(&output_directory)?;
    clap_mangen::generate_to(Arguments::command(), &output_directory)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Arguments::command(), "ioregime", &output_directory)?;
    }
    Ok(())
}
