//! Finds the node's Lustre roles and the devices that a rule matches, and reads the rule's parameter from each device.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::Arc;

use wildmatch::WildMatch;

use super::profile::{AuditRole, TunableRule, has_wildcard};
use crate::source::lustre::{DeviceListing, PathResolver, find_field_value, is_target};
use crate::source::{ReadContext, SourceHealth};
use crate::sys::mounts::MountTable;

const OSD_BACKENDS: [&str; 3] = ["osd-ldiskfs", "osd-zfs", "osd-wbcfs"];

/// The result of reading one Lustre parameter. `Readable` sorts before `Unreadable`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ParameterValue {
    /// The parameter value, as returned by `extract_value`.
    Readable(String),
    /// The error message without the device's directory, so that equal errors on several devices compare equal.
    Unreadable(String),
}

/// The values of one rule's parameter on this node.
pub(super) struct RuleParameterValues {
    /// The device directories, such as `osc/DEVICE/`, grouped by their value.
    pub directories_by_value: BTreeMap<ParameterValue, Vec<String>>,
    /// Whether the rule's pattern also matches a device of another role.
    pub matches_other_role: bool,
}

/// The directories that the pattern of a rule matches.
#[derive(Default)]
struct DevicePatternMatches {
    directories: Vec<String>,
    matches_other_role: bool,
}

/// Returns the Lustre roles of this node. A role whose directory cannot be listed counts as present, so that its rules
/// are reported as unreadable instead of being skipped.
pub(super) fn detect_roles(context: &mut ReadContext) -> BTreeSet<AuditRole> {
    let mut roles = BTreeSet::new();
    if context.mounts.is_some_and(MountTable::has_lustre_client) {
        roles.insert(AuditRole::Client);
    }
    for (role, device_type) in [
        (AuditRole::Client, "llite"),
        (AuditRole::Client, "osc"),
        (AuditRole::Oss, "obdfilter"),
        (AuditRole::Mds, "mdt"),
    ] {
        let listing = DeviceListing::list_devices(context, device_type);
        // An `llite` device is named `FSNAME-INSTANCE`. Entries such as `osc_cache` exist as soon as the module is
        // loaded.
        let is_device = |name: &str| if device_type == "llite" { name.contains('-') } else { is_target(name) };
        let has_device = listing.names.iter().any(|name| is_device(name) && is_device_of_role(name, role));
        if has_device || listing.error.is_some() {
            roles.insert(role);
        }
    }
    roles
}

/// Reads the parameter of `rule` from all matching devices. If no device matches, the result has one `Unreadable` value
/// without directories, unless the rule is for another OSD backend.
pub(super) fn read_rule_values(context: &mut ReadContext, rule: &TunableRule) -> RuleParameterValues {
    let (matches, listing_health) =
        context.run_source("audit", &SourceHealth::default(), |context| Ok(expand_pattern(context, rule)));
    let DevicePatternMatches { directories, matches_other_role } = matches.unwrap_or_default();
    let mut directories_by_value = BTreeMap::<_, Vec<String>>::new();
    let mut path_resolver = PathResolver::default();
    let mut first_skipped_error = None;
    for directory in directories {
        match read_parameter(context, &mut path_resolver, &directory, rule.get_tunable_name()) {
            ParameterValue::Unreadable(message) if is_unrelated_entry(context, rule, &directory) => {
                first_skipped_error.get_or_insert(message);
            }
            value => directories_by_value.entry(value).or_default().push(directory),
        }
    }
    if directories_by_value.is_empty() {
        if let Some(error) = listing_health.get_error_if_unreadable() {
            directories_by_value.insert(ParameterValue::Unreadable(error.detail.clone()), Vec::new());
        } else if !is_for_other_backend(context, rule) {
            let message =
                first_skipped_error.unwrap_or("no Lustre device on this node matches the parameter pattern".into());
            directories_by_value.insert(ParameterValue::Unreadable(message), Vec::new());
        }
    }
    RuleParameterValues { directories_by_value, matches_other_role }
}

/// Reads the parameter `name` of the device in `directory`.
pub(super) fn read_parameter(
    context: &mut ReadContext,
    path_resolver: &mut PathResolver,
    directory: &str,
    name: &str,
) -> ParameterValue {
    match path_resolver.read_file(context, directory, name) {
        Ok(file) => ParameterValue::Readable(extract_value(&file.text, name).into()),
        Err(error) => ParameterValue::Unreadable(error.detail.replace(directory, "")),
    }
}

/// Returns the value of a `name: VALUE` line, or the selected item of a list such as `a [b] c`, or else all of `text`.
fn extract_value<'a>(text: &'a str, name: &str) -> &'a str {
    let find_selected_item = || Some(text.split_once('[')?.1.split_once(']')?.0);
    find_field_value(text, name).or_else(find_selected_item).unwrap_or(text.trim())
}

fn list_entries(context: &mut ReadContext, directory: &str) -> BTreeSet<String> {
    Arc::unwrap_or_clone(DeviceListing::list_devices(context, directory).names)
}

/// Returns whether the device `name` belongs to `role`. Roles can use the same directory: `osc/` has the OST
/// connections of both clients and MDSs, and `osd-*/` has the backends of both server roles.
fn is_device_of_role(name: &str, role: AuditRole) -> bool {
    match role {
        AuditRole::Client => !name.contains("-osc-MDT") && !name.ends_with("-mdtlov"),
        AuditRole::Oss => !name.contains("-MDT") && name != "MGS",
        AuditRole::Mds => (!name.contains("-OST") || name.contains("-MDT")) && !name.contains("-clilov-"),
    }
}

/// Expands all but the last component of the rule's parameter to directories such as `osc/DEVICE/`.
fn expand_pattern(context: &mut ReadContext, rule: &TunableRule) -> DevicePatternMatches {
    let mut matches = DevicePatternMatches { directories: vec![String::new()], matches_other_role: false };
    let Some((directory_pattern, _)) = rule.parameter.rsplit_once('.') else { return matches };
    for component in directory_pattern.split('.') {
        let pattern = WildMatch::new(component);
        let mut subdirectories = Vec::new();
        for directory in &matches.directories {
            if !has_wildcard(component) {
                subdirectories.push(format!("{directory}{component}/"));
                continue;
            }
            let entries = list_entries(context, directory.trim_end_matches('/'));
            for name in entries.iter().filter(|name| pattern.matches(name)) {
                if is_device_of_role(name, rule.role) {
                    subdirectories.push(format!("{directory}{name}/"));
                } else {
                    matches.matches_other_role = true;
                }
            }
        }
        matches.directories = subdirectories;
    }
    matches
}

/// Returns whether a wildcard matched an entry that is not a target and lacks the parameter. `lctl` skips such entries.
///
/// Examples of such entries are `osc/osc_cache`, `osd-ldiskfs/track_declares_assert` and `ost/OSS/uuid`.
fn is_unrelated_entry(context: &mut ReadContext, rule: &TunableRule, directory: &str) -> bool {
    let mut components = rule.parameter.split('.').zip(directory.split_terminator('/'));
    if components.all(|(pattern, name)| !has_wildcard(pattern) || is_target(name)) {
        return false;
    }
    let result =
        PathResolver::default().read_file_with(context, directory, rule.get_tunable_name(), |root_fs, path| {
            match root_fs.read_file(path) {
                Err(error) if error.kind() == ErrorKind::NotADirectory => Err(ErrorKind::NotFound.into()),
                result => result,
            }
        });
    result.is_err_and(|error| !error.is_blocked_or_failed())
}

/// Returns whether `rule` is for one OSD backend while the node's targets use another. Such a rule is skipped.
fn is_for_other_backend(context: &mut ReadContext, rule: &TunableRule) -> bool {
    let device_type = rule.get_device_type();
    let mut other_backends = OSD_BACKENDS.into_iter().filter(|backend| *backend != device_type);
    OSD_BACKENDS.contains(&device_type)
        && other_backends.any(|backend| list_entries(context, backend).iter().any(|name| is_target(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn value_is_extracted_from_each_file_format() {
        assert_eq!(extract_value("8\n", "max_rpcs_in_flight"), "8");
        assert_eq!(extract_value("crc32 [crc32c] t10\n", "checksum_type"), "crc32c");
        assert_eq!(extract_value("users: 5\nmax_cached_mb: 1024\nused_mb: 0\n", "max_cached_mb"), "1024");
    }

    #[test]
    fn osc_device_of_mds_does_not_belong_to_client() {
        assert!(is_device_of_role("fs-OST0000-osc-ffff0000", AuditRole::Client));
        assert!(!is_device_of_role("fs-OST0000-osc-ffff0000", AuditRole::Mds));
        assert!(is_device_of_role("fs-OST0000-osc-MDT0000", AuditRole::Mds));
        assert!(!is_device_of_role("fs-OST0000-osc-MDT0000", AuditRole::Client));
    }
}
