//! Verifies that a canary's path is on the expected file system. The expectation comes from the `fstype` setting, or
//! else from the mount table, `/etc/fstab` and the previous probe.

use std::path::Path;

use crate::canary::protocol::ProbeLocation;
use crate::sys::mounts::{Mount, unescape_mount_field};
use crate::workload::{WorkloadError, WorkloadErrorKind};

/// Fails with `NotMounted` if `location` should be on another file system than `actual`. `canonical_path` is
/// `location.path` without symbolic links.
pub fn verify_mount(
    location: &ProbeLocation,
    canonical_path: &Path,
    actual: &Mount,
    current_mounts: &[Mount],
    previous_mount: Option<&Mount>,
) -> Result<(), WorkloadError> {
    let expected = match &location.fs_type {
        Some(fs_type) if has_fs_type(actual, fs_type) => return Ok(()),
        Some(fs_type) => fs_type.clone(),
        None => {
            let fstab_mounts = parse_fstab(&std::fs::read_to_string("/etc/fstab").unwrap_or_default());
            let mut candidates = current_mounts.iter().chain(&fstab_mounts).chain(previous_mount);
            match candidates.find(|candidate| is_expected_mount(candidate, actual, canonical_path)) {
                Some(mount) => format!("{} at {}", mount.fs_type, mount.point),
                None if actual.fs_type == "autofs" => "the file system of that autofs mount point".into(),
                None => return Ok(()),
            }
        }
    };
    let detail = format!("{} is on {} at {}, not on {expected}", location.path.display(), actual.fs_type, actual.point);
    Err(WorkloadError::new(WorkloadErrorKind::NotMounted, detail))
}

/// Returns whether `mount.fs_type` equals `fs_type`, ignoring ASCII case. `nfs` matches every NFS version.
fn has_fs_type(mount: &Mount, fs_type: &str) -> bool {
    fs_type.eq_ignore_ascii_case(&mount.fs_type) || (fs_type.eq_ignore_ascii_case("nfs") && mount.is_nfs())
}

/// Returns whether `path` should be on `candidate` and not on `actual`: either the mount point of `candidate` is
/// deeper, or a local file system has replaced a remote one at the same mount point.
fn is_expected_mount(candidate: &Mount, actual: &Mount, path: &Path) -> bool {
    if !path.starts_with(&candidate.point) {
        return false;
    }
    let candidate_depth = Path::new(&candidate.point).components().count();
    let actual_depth = Path::new(&actual.point).components().count();
    // The `fs_type` values `auto`, `autofs`, `none` and `bind` do not identify the mounted file system.
    let has_generic_type = matches!(&*candidate.fs_type, "auto" | "autofs" | "none" | "bind");
    let is_replaced_by_local = candidate.may_be_remote() && !has_generic_type && !actual.may_be_remote();
    candidate_depth > actual_depth || (candidate_depth == actual_depth && is_replaced_by_local)
}

/// Returns the mount point and the type of each entry in `text`, which has the format of `/etc/fstab`.
fn parse_fstab(text: &str) -> Vec<Mount> {
    let entries = text.lines().filter(|line| !line.trim_start().starts_with('#')).filter_map(|line| {
        let mut fields = line.split_ascii_whitespace().skip(1);
        Some(Mount { point: unescape_mount_field(fields.next()?), fs_type: fields.next()?.into(), ..Mount::default() })
    });
    entries.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_mount(point: &str, fs_type: &str) -> Mount {
        Mount { point: point.into(), fs_type: fs_type.into(), ..Mount::default() }
    }

    #[test]
    fn parse_fstab_skips_comments_and_unescapes_mount_points() {
        let text = "  # /dev/sda /old ext4\n\nmgs@tcp:/fs\t/my\\040data  lustre defaults 0 0\nincomplete /line\n";
        assert_eq!(parse_fstab(text), [create_mount("/my data", "lustre")]);
    }

    #[test]
    fn fs_type_matches_any_case_and_any_nfs_version() {
        assert!(has_fs_type(&create_mount("/a", "lustre"), "Lustre"));
        assert!(has_fs_type(&create_mount("/a", "nfs4"), "nfs"));
        assert!(!has_fs_type(&create_mount("/a", "nfs"), "nfs4"));
    }

    #[test]
    fn is_expected_mount_for_nested_or_replaced_remote_mount_returns_true() {
        for (candidate, actual, expected) in [
            (create_mount("/data", "xfs"), create_mount("/", "ext4"), true),
            (create_mount("/dat", "xfs"), create_mount("/", "ext4"), false),
            (create_mount("/", "ext4"), create_mount("/data", "lustre"), false),
            (create_mount("/data", "lustre"), create_mount("/data", "tmpfs"), true),
            (create_mount("/data", "nfs"), create_mount("/data", "nfs4"), false),
            (create_mount("/data", "auto"), create_mount("/data", "xfs"), false),
        ] {
            let is_expected = is_expected_mount(&candidate, &actual, Path::new("/data/canary"));
            assert_eq!(
                is_expected, expected,
                "is_expected_mount for candidate {candidate:?} and actual mount {actual:?}"
            );
        }
    }
}
