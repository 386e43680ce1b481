//! Merges configuration files and overrides into one table.
//!
//! Tables merge key by key, canaries merge by `name`, and any other value replaces the earlier value.

use config::{Map, Value, ValueKind};

use super::Config;
use super::schema::ConfigDocument;
use crate::sys::file_reader::FileReader;
use crate::util::document::{DocumentError, deserialize_value, normalize_key, parse_toml};

type Table = Map<String, Value>;

const CANARY_KEY: &str = "canary";
/// The key of the table whose keys are resource names, which are case-sensitive.
const LIMITS_KEY: &str = "limits";

/// The result of merging the layers that have been added so far. Each layer is validated as it is added, so that an
/// error is attributed to the layer with the invalid value, even if a later layer overrides that value.
#[derive(Default)]
pub(super) struct MergedLayers {
    /// All keys except `canary`, normalized.
    table: Table,
    /// `None` until a file has the key `canary`.
    canaries: Option<Vec<Table>>,
}

/// The properties of one file that are needed after the file has been merged.
pub(super) struct FileSummary {
    pub sets_audit_profile: bool,
}

impl MergedLayers {
    /// Merges the TOML document `text` over the earlier layers.
    pub fn add_file(&mut self, text: &str) -> Result<FileSummary, DocumentError> {
        let table = parse_toml(text)?;
        // These checks precede normalization and merging, which would hide duplicate keys and duplicate canary names.
        let document: ConfigDocument = deserialize_value(table.clone().into())?;
        document.check_canary_names()?;
        let mut table = normalize_keys(table);
        if let Some(value) = table.remove(CANARY_KEY) {
            merge_canaries(self.canaries.get_or_insert_default(), list_canary_tables(value));
        }
        self.deserialize_with_canaries(table.clone())?.into_config()?;
        merge_tables(&mut self.table, table);
        Ok(FileSummary { sets_audit_profile: document.has_audit_profile() })
    }

    /// Sets the key at the dot-separated `key_path` to `text`.
    pub fn add_override(&mut self, key_path: &str, text: String) -> Result<(), DocumentError> {
        let mut value = Value::from(text);
        for key in key_path.rsplit('.') {
            value = Table::from([(key.to_owned(), value)]).into();
        }
        deserialize_value::<ConfigDocument>(value.clone())?;
        merge_tables(&mut self.table, value.into_table().expect("`key_path` should have at least one key"));
        Ok(())
    }

    /// Converts the result of all layers to a `Config`, and reads `audit.profile` through `file_reader`.
    pub fn load_config(&self, file_reader: &mut FileReader) -> Result<Config, DocumentError> {
        self.deserialize_with_canaries(self.table.clone())?.load_config(file_reader)
    }

    fn deserialize_with_canaries(&self, mut table: Table) -> Result<ConfigDocument, DocumentError> {
        if let Some(canaries) = &self.canaries {
            table.insert(CANARY_KEY.into(), canaries.clone().into());
        }
        deserialize_value(table.into())
    }
}

/// Returns the `name` of each canary in the unvalidated top-level `table` of one file.
pub(super) fn list_canary_names(table: Table) -> Vec<Option<String>> {
    let canaries = normalize_keys(table).remove(CANARY_KEY).map(list_canary_tables).unwrap_or_default();
    canaries.iter().map(|canary| get_canary_name(canary).map(String::from)).collect()
}

/// Applies `normalize_key` to the keys of `table` and of its subtables, except to the resource names in `limits`.
fn normalize_keys(table: Table) -> Table {
    let mut normalized_table = Table::new();
    for (key, mut value) in table {
        let key = normalize_key(&key);
        match &mut value.kind {
            ValueKind::Table(resources) if key == LIMITS_KEY => resources.values_mut().for_each(normalize_subtable),
            _ => normalize_subtable(&mut value),
        }
        normalized_table.insert(key, value);
    }
    normalized_table
}

fn normalize_subtable(value: &mut Value) {
    if let ValueKind::Table(table) = &mut value.kind {
        *table = normalize_keys(std::mem::take(table));
    }
}

/// Returns the normalized elements of the `value` of `canary`. A single `[canary]` table counts as one element.
fn list_canary_tables(value: Value) -> Vec<Table> {
    let elements = match value.kind {
        ValueKind::Array(elements) => elements,
        _ => vec![value],
    };
    elements.into_iter().map(|element| normalize_keys(element.into_table().unwrap_or_default())).collect()
}

fn get_canary_name(canary: &Table) -> Option<&str> {
    match &canary.get("name")?.kind {
        ValueKind::String(name) => Some(name.trim()),
        _ => None,
    }
}

/// Merges each of `new_canaries` into the canary of the same name, or appends it. An empty list clears `canaries`.
fn merge_canaries(canaries: &mut Vec<Table>, new_canaries: Vec<Table>) {
    if new_canaries.is_empty() {
        canaries.clear();
    }
    for new_canary in new_canaries {
        match canaries.iter_mut().find(|canary| get_canary_name(canary) == get_canary_name(&new_canary)) {
            Some(canary) => merge_tables(canary, new_canary),
            None => canaries.push(new_canary),
        }
    }
}

fn merge_tables(table: &mut Table, new_table: Table) {
    for (key, new_value) in new_table {
        match (table.get_mut(&key).map(|value| &mut value.kind), new_value.kind) {
            (Some(ValueKind::Table(subtable)), ValueKind::Table(new_subtable)) => merge_tables(subtable, new_subtable),
            (_, new_kind) => _ = table.insert(key, new_kind.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge_files(texts: &[&str]) -> Result<Config, DocumentError> {
        let mut layers = MergedLayers::default();
        for text in texts {
            layers.add_file(text)?;
        }
        layers.load_config(&mut FileReader::default())
    }

    #[track_caller]
    fn assert_merges_to(texts: &[&str], expected: &str) {
        assert_eq!(merge_files(texts).unwrap(), Config::from_toml(expected).unwrap());
    }

    #[test]
    fn tables_merge_by_key_in_any_spelling() {
        assert_merges_to(
            &[
                "max_devices = 1\nlustre = {max_targets = 1, job_stats = false}",
                "MAX-DEVICES = 2\nLustre.Max-Targets = 3",
            ],
            "max_devices = 2\nlustre = {max_targets = 3, job_stats = false}",
        );
    }

    #[test]
    fn limits_merge_by_case_sensitive_resource_name() {
        assert_merges_to(
            &["limits.fs-OST1 = {iops = 1, latency = '1ms'}", "[LIMITS]\nfs-OST1.IOPS = 2\nfs_ost1.iops = 3"],
            "[limits]\nfs-OST1 = {iops = 2, latency = '1ms'}\nfs_ost1.iops = 3",
        );
    }

    #[test]
    fn canaries_merge_by_name_and_command_is_replaced() {
        assert_merges_to(
            &[
                "canary = [{name = 'a', path = '/a', timeout = '1s'}, {name = 'b', command = ['x', 'y']}]",
                "canary = [{name = 'c', path = '/c'}, {NAME = ' a ', TIMEOUT = '2s', per_ost = true}]",
                "[canary]\nname = 'b'\ncommand = ['z']",
            ],
            "canary = [{name = 'a', path = '/a', timeout = '2s', per_ost = true}, {name = 'b', command = ['z']}, \
             {name = 'c', path = '/c'}]",
        );
    }

    #[test]
    fn empty_canary_list_removes_earlier_canaries() {
        let [first, last] = ["canary = [{name = 'a', path = '/a'}]", "canary = [{name = 'a', command = ['x']}]"];
        assert_merges_to(&[first, "canary = []", "max_devices = 1"], "canary = []\nmax_devices = 1");
        assert_merges_to(&[first, "canary = []", last], last);
    }

    #[test]
    fn canary_that_conflicts_with_earlier_file_is_rejected() {
        let canaries = Vec::from_iter((0..64).map(|index| format!("{{name = 'n{index}', path = '/{index}'}}")));
        for (new_canaries, expected) in [
            ("{name = 'b', path = '/a'}", "canary \"b\": `path` or `command` duplicates that of canary \"a\""),
            ("{name = 'a', command = ['x']}", "canary \"a\": exactly one of `path` and `command` must be set"),
            ("{name = 'a'}, {name = 'a'}", "canary 2: name: duplicate canary name \"a\""),
            (&canaries.join(","), "canary: canary count 65 exceeds the limit of 64"),
        ] {
            let result = merge_files(&["canary = [{name = 'a', path = '/a'}]", &format!("canary = [{new_canaries}]")]);
            assert_eq!(result.unwrap_err().to_string(), expected);
        }
    }
}
