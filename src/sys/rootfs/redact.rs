//! Removes credentials from mount data as it is read, so that no other module can store or display a credential.
//!
//! A mount's source and options can contain arbitrary text, so only allowlisted forms are retained. The
//! same holds for udev's records, and for the kernel addresses in the table of ZFS task queues.

use super::UDEV_DATA_DIRECTORY;

/// The replacement for a mount source that may contain a credential.
const REDACTED_SOURCE: &str = "redacted";
/// The network types that follow the `@` of a Lustre NID.
const LNET_NETWORK_TYPES: [&str; 8] = ["lo", "tcp", "o2ib", "gni", "gip", "kfi", "ptlf", "efa"];
/// The prefixes of the lines of a udev record that `source::zfs::label` parses.
const UDEV_LINE_PREFIXES: [&str; 3] = ["E:ID_FS_TYPE=", "E:ID_FS_LABEL", "E:ID_PART_ENTRY_TYPE="];

/// Redacts `text` if `path` is `mountinfo`, `mountstats`, `taskq-all` or a udev record, and otherwise returns `text`.
pub fn redact_file(path: &str, text: String) -> String {
    if path.ends_with("/mountinfo") {
        text.lines().map(|line| redact_mountinfo_line(line) + "\n").collect()
    } else if path.ends_with("/mountstats") {
        redact_mountstats(&text)
    } else if path.starts_with(UDEV_DATA_DIRECTORY) {
        retain_lines(&text, |line| UDEV_LINE_PREFIXES.iter().any(|prefix| line.starts_with(prefix)))
    } else if path.ends_with("/taskq-all") {
        retain_lines(&text, |line| !line.starts_with('\t'))
    } else {
        text
    }
}

fn retain_lines(text: &str, is_retained: impl Fn(&str) -> bool) -> String {
    text.split_inclusive('\n').filter(|line| is_retained(line)).collect()
}

/// Returns whether `source` is only a device, an export or a list of NIDs. `user:password@host`, `key=value` and
/// `?token` are unsafe.
pub fn is_safe_mount_source(source: &str) -> bool {
    let is_lnet_network = |text: &str| {
        let network = text.split_once([':', ',']).map_or("", |(network, _)| network);
        LNET_NETWORK_TYPES.contains(&network.trim_end_matches(|c: char| c.is_ascii_digit()))
    };
    // The path of `server:/path` may contain any character, as in `/home/alice@example.org`. A URL is checked in full.
    let checked_part = match source.find(":/") {
        Some(colon_index) if !source[colon_index..].starts_with("://") => &source[..=colon_index],
        _ => source,
    };
    checked_part.chars().all(|c| c.is_alphanumeric() || "/._-+:,[]\\$ @".contains(c))
        && checked_part.split('@').skip(1).all(is_lnet_network)
}

fn redact_source(source: &str) -> &str {
    if is_safe_mount_source(source) { source } else { REDACTED_SOURCE }
}

/// Redacts one `line` of the form `ID PARENT DEVICE ROOT POINT OPTIONS [TAGS…] - TYPE SOURCE SUPER_OPTIONS`.
fn redact_mountinfo_line(line: &str) -> String {
    let (mount_part, file_system_part) = line.split_once(" - ").unwrap_or((line, ""));
    // The first six fields cannot contain credentials: the kernel generates `OPTIONS` from a fixed set of flags.
    let mount_fields = mount_part.split(' ').take(6).collect::<Vec<_>>().join(" ");
    let mut fields = file_system_part.split(' ');
    let (Some(fs_type), Some(source), Some(options)) = (fields.next(), fields.next(), fields.next()) else {
        return mount_fields;
    };
    let is_needed =
        |option: &&str| matches!(*option, "rw" | "ro") || (fs_type == "autofs" && option.starts_with("timeout="));
    let options: Vec<_> = options.split(',').filter(is_needed).collect();
    let options = if options.is_empty() { "rw".into() } else { options.join(",") };
    format!("{mount_fields} - {fs_type} {} {options}", redact_source(source))
}

/// Redacts `SOURCE` in each `device SOURCE mounted on …` line of `text`, and removes the `opts:` lines of NFS mounts.
fn redact_mountstats(text: &str) -> String {
    let mut redacted = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        if let Some(remainder) = line.strip_prefix("device ") {
            let (source, tail) = remainder.split_at(remainder.find([' ', '\n']).unwrap_or(remainder.len()));
            redacted.extend(["device ", redact_source(source), tail]);
        } else if !line.trim_start().starts_with("opts:") {
            redacted.push_str(line);
        }
    }
    redacted
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn redact_mountinfo(text: &str) -> String {
        redact_file("proc/self/mountinfo", text.into())
    }

    #[test]
    fn udev_record_and_task_queues_retain_only_parsed_lines() {
        let record = "S:disk/by-id/serial\nE:ID_FS_LABEL_ENC=tank\nE:SITE_KEY=SECRET\nE:ID_FS_TYPE=zfs_member\n";
        assert_eq!(
            redact_file("run/udev/data/b8:1", record.into()),
            "E:ID_FS_LABEL_ENC=tank\nE:ID_FS_TYPE=zfs_member\n"
        );
        let table = "dsl_scan_iss/0 1 1\n\tactive: [7]run(0xffff8880)\n";
        assert_eq!(redact_file("proc/spl/taskq-all", table.into()), "dsl_scan_iss/0 1 1\n");
    }

    #[test]
    fn sources_of_disks_exports_and_lustre_are_kept() {
        for source in [
            "/dev/mapper/vg-root",
            "tank/home",
            "nfs1:/home/alice@example.org/a=b~",
            "[fd00::1]:/export/my\\040data",
            "//fileserver/share$",
            "10.0.0.1@o2ib1,10.1.0.1@tcp:10.0.0.2@o2ib1:/scratch",
        ] {
            let line = format!("1 0 0:1 / /a rw,relatime - any {source} ro\n");
            assert_eq!(redact_mountinfo(&line), line);
        }
    }

    #[test]
    fn options_are_dropped_except_the_autofs_timeout() {
        assert_eq!(
            redact_mountinfo(
                "1 0 0:1 / /a rw shared:5 - cifs //host/a rw,username=alice,timeout=3\n\
                 2 0 0:2 / /b rw - autofs auto.b rw,fd=6,timeout=300,indirect\n"
            ),
            "1 0 0:1 / /a rw - cifs //host/a rw\n2 0 0:2 / /b rw - autofs auto.b rw,timeout=300\n"
        );
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn credential_in_source_or_options_is_removed(
            source in r"(ftp://alice:[!-~]{0,4}SECRET[!-~]{0,4}@host/|SECRET@host:/a|:s3,key=SECRET:b|https://h/\?SECRET)",
            option_bytes in 0usize..40,
        ) {
            let options = "rw,username=SECRET,password=SECRET,uid=0";
            let mountinfo = format!("1 0 0:1 / /a rw - fuse {source} {}", &options[..option_bytes]);
            prop_assert!(!redact_mountinfo(&mountinfo).contains("SECRET"));
            let mountstats = format!("device {source} mounted on /a with fstype nfs\n\topts:\t{}", &options[..option_bytes]);
            prop_assert!(!redact_file("proc/self/mountstats", mountstats).contains("SECRET"));
        }
    }
}
