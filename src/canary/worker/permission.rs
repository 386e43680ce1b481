//! Determines the probable cause of a probe's permission error from the owner and mode of the nearest existing
//! directory, and from the type of its mount.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{getegid, geteuid};

use crate::sys::mounts::Mount;

const SEARCH_BIT: u32 = 0o1;
const WRITE_BIT: u32 = 0o2;

/// Describes why access to `node_directory` on `mount` was denied. Returns `None` if the nearest existing ancestor is
/// a symbolic link or a file, which the original error already states.
pub fn find_denial_cause(node_directory: &Path, mount: Option<&Mount>) -> Option<String> {
    let mut required_bits = SEARCH_BIT | WRITE_BIT;
    for path in node_directory.ancestors() {
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => return Some(describe_cause(path, &metadata, required_bits, mount)),
            Ok(_) => return None,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => required_bits = SEARCH_BIT,
            Err(_) => {}
        }
    }
    None
}

fn describe_cause(directory: &Path, metadata: &Metadata, required_bits: u32, mount: Option<&Mount>) -> String {
    let uid = geteuid().as_raw();
    let mode = metadata.mode() & 0o7777;
    let granted_bits = if metadata.uid() == uid {
        mode >> 6
    } else if metadata.gid() == getegid().as_raw() {
        mode >> 3
    } else {
        mode
    };
    if granted_bits & required_bits != required_bits {
        let owner = metadata.uid();
        return format!(
            "{} is owned by uid {owner} with mode {mode:o}, and probes run as uid {uid}",
            directory.display()
        );
    }
    match mount {
        Some(mount) if mount.may_be_remote() && uid == 0 => {
            "the server applies root squash, and probes run as uid 0".into()
        }
        Some(mount) if mount.get_lustre_name().is_some() => format!(
            "mode {mode:o} allows access, so the MDS probably cannot resolve uid {uid}: create that user and run \
             `lctl set_param mdt.*.identity_flush={uid}` on every MDS"
        ),
        Some(mount) if mount.may_be_remote() => {
            format!("mode {mode:o} allows access, so the server squashes uid {uid}, or requires a Kerberos ticket")
        }
        _ => format!("mode {mode:o} allows access, so an ACL or a security module denies access to uid {uid}"),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn denial_cause_is_mode_if_insufficient_and_otherwise_server() {
        let directory = tempfile::TempDir::new().unwrap();
        let lustre = Mount { fs_type: "lustre".into(), source: "mgs@tcp:/fs".into(), ..Mount::default() };
        let find_cause = || find_denial_cause(&directory.path().join("node"), Some(&lustre)).unwrap();
        let expected = if geteuid().is_root() { "applies root squash" } else { "the MDS probably cannot resolve uid" };
        assert!(find_cause().contains(expected), "expected {expected:?} in the cause {:?}", find_cause());
        std::fs::set_permissions(&directory, Permissions::from_mode(0o555)).unwrap();
        assert!(
            find_cause().contains("with mode 555, and probes run as uid"),
            "expected mode 555 and the probe's uid in the cause {:?}",
            find_cause()
        );
    }
}
