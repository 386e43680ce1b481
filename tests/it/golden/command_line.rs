//! Snapshot tests of the subcommands, flags, value names, defaults and environment variables in `--help`.

use super::assert_matches_golden_file;
use crate::support::{create_command, run_checked_command};

const SUBCOMMANDS: [&str; 13] = [
    "run",
    "metrics",
    "status",
    "incidents",
    "top",
    "job",
    "rules",
    "check",
    "audit",
    "record",
    "replay",
    "qualify",
    "sweep",
];

/// Returns the `--help` output of the program, followed by that of each subcommand.
fn collect_help_texts() -> Vec<String> {
    let mut help_texts = vec![run_checked_command(create_command().arg("--help"))];
    help_texts.extend(SUBCOMMANDS.map(|subcommand| run_checked_command(create_command().args([subcommand, "--help"]))));
    help_texts
}

/// Returns the usage line, subcommands, flags, defaults, variables and enum values in `help_text`.
fn extract_interface(help_text: &str) -> String {
    let mut interface = String::new();
    for line in help_text.lines().skip_while(|line| !line.starts_with("Usage:")) {
        let content = line.trim_start();
        let indent = line.len() - content.len();
        if line.starts_with("Usage:") {
            interface += &format!("{line}\n");
        } else if indent == 2 || indent == 6 {
            // Two spaces separate a subcommand, argument or flag from its description.
            interface += &format!("  {}\n", content.split("  ").next().unwrap());
        } else if let Some(item) = content.strip_prefix("- ") {
            interface += &format!("    possible value: {}\n", item.split(':').next().unwrap());
        }
        for (annotation, _) in content.split('[').skip(1).filter_map(|rest| rest.split_once(']')) {
            // A `default:` annotation with several words is descriptive text rather than a literal value.
            let is_literal_default = annotation.strip_prefix("default: ").is_some_and(|value| !value.contains(' '));
            if is_literal_default || annotation.starts_with("env: ") || annotation.starts_with("possible values: ") {
                interface += &format!("    {annotation}\n");
            }
        }
    }
    interface
}

#[test]
fn help_without_descriptions_matches_golden_file() {
    let interfaces: Vec<_> = collect_help_texts().iter().map(|text| extract_interface(text)).collect();
    assert_matches_golden_file(&interfaces.join("\n"), "command-line.txt");
}

#[test]
fn help_with_descriptions_matches_golden_file() {
    assert_matches_golden_file(&collect_help_texts().join("\n----\n\n"), "help.txt");
}
