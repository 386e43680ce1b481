//! Parses the names of Lustre's targets and devices, such as `scratch-OST0001-osc-ffff8ab7b879e000`.

/// The type of a Lustre target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetKind {
    /// A metadata target (MDT), which stores directories and inodes.
    Mdt,
    /// An object storage target (OST), which stores file data.
    Ost,
}

/// Returns whether the directory entry `name` belongs to a target, and is not a regular file such as `num_refs`.
pub fn is_target(name: &str) -> bool {
    name == "MGS" || name.contains("-OST") || name.contains("-MDT")
}

/// Splits a target name such as `scratch-OST0001` into the file system and the target label.
/// The file system of `MGS` is the empty string.
pub fn split_target_name(name: &str) -> (&str, &str) {
    match name.bytes().rposition(|byte| byte == b'-') {
        Some(dash_index) => (&name[..dash_index], &name[dash_index + 1..]),
        None => ("", name),
    }
}

/// Returns `NAME` if `device_name` is `NAME-INSTANCE`, where `INSTANCE` is the hexadecimal id of one mount.
pub fn strip_instance_suffix(device_name: &str) -> Option<&str> {
    let (name, instance) = device_name.rsplit_once('-')?;
    let is_instance = !instance.is_empty() && instance.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_instance.then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn target_name_with_dash_in_file_system_splits_at_last_dash() {
        assert_eq!(split_target_name("my-fs-OST0001"), ("my-fs", "OST0001"));
        assert_eq!(split_target_name("MGS"), ("", "MGS"));
    }

    #[test]
    fn instance_suffix_is_stripped_only_if_hexadecimal() {
        assert_eq!(strip_instance_suffix("fs-OST0000-osc-ffff01"), Some("fs-OST0000-osc"));
        assert_eq!(strip_instance_suffix("fs-OST0000-osc-MDT0000"), None);
        assert_eq!(strip_instance_suffix("fs-"), None);
    }

    #[test]
    fn regular_file_name_is_not_a_target() {
        assert_eq!(["MGS", "fs-OST0000", "fs-MDT0000", "num_refs"].map(is_target), [true, true, true, false]);
    }
}
