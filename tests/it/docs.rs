//! Checks that the generated documentation and the documented module order match the code.

use std::fs;
use std::path::Path;

use crate::support::*;

#[test]
fn metric_reference_matches_declarations() {
    let page = fs::read_to_string(get_project_path("docs/metrics.md")).unwrap();
    let introduction = page.split("\n### ").next().unwrap();
    let reference = ioregime::output::metrics::render_reference();
    assert_matches_golden_file(&format!("{introduction}{reference}"), "docs/metrics.md");
}

/// Returns the concatenated contents of all files under `path`.
fn read_source_tree(path: &Path) -> String {
    if path.is_dir() {
        list_file_names(path).iter().map(|name| read_source_tree(&path.join(name))).collect()
    } else {
        fs::read_to_string(path).unwrap()
    }
}

/// Returns the module names in the first column of the first table of `ARCHITECTURE.md`.
fn read_documented_modules() -> Vec<String> {
    let page = fs::read_to_string(get_project_path("ARCHITECTURE.md")).unwrap();
    let first_section = page.split("\n## ").next().unwrap();
    first_section.lines().filter_map(|row| Some(row.strip_prefix("| `")?.split_once('`')?.0.to_owned())).collect()
}

/// Returns the top-level module of each `crate::` path in `code`, including those in a list such as `crate::{a, b}`.
fn find_imported_modules(code: &str) -> Vec<&str> {
    let mut modules = Vec::new();
    for path in code.split("crate::").skip(1) {
        match path.strip_prefix('{') {
            Some(list) => modules.extend(list.split('}').next().unwrap().split(',').map(str::trim)),
            None => modules.extend(path.split(|character: char| !character.is_alphanumeric()).next()),
        }
    }
    modules
}

#[test]
fn modules_import_only_earlier_modules_of_architecture_table() {
    let modules = read_documented_modules();
    let mut expected_entries = [modules.clone(), vec!["lib.rs".into(), "main.rs".into()]].concat();
    expected_entries.sort();
    assert_eq!(list_file_names(&get_project_path("src")), expected_entries);
    for (index, module) in modules.iter().enumerate() {
        let code = read_source_tree(&get_project_path("src").join(module));
        for imported in find_imported_modules(&code) {
            assert!(
                modules[..=index].iter().any(|allowed| allowed == imported),
                "module {module} imports {imported}, which violates the order in ARCHITECTURE.md"
            );
        }
    }
}
