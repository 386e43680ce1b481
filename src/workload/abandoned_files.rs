//! Removes test files orphaned by a crash or a failed probe. A test file's name contains the pid of its creator.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, unlinkat};

use super::test_file::parse_creator_pid;
use super::{TestFile, list_entry_names};

/// Returns whether process `pid` has exited. Reads `/proc`, because signal 0 also succeeds for a zombie.
pub fn has_process_ended(pid: u32) -> bool {
    std::fs::read_link(format!("/proc/{pid}/exe")).is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// Removes from `directory` the test files of exited processes, and those of this process except `retained_file`.
pub fn remove_abandoned_files(directory: &OwnedFd, retained_file: Option<&TestFile>) {
    for name in list_entry_names(directory) {
        let is_abandoned =
            parse_creator_pid(&name).is_some_and(|pid| pid == std::process::id() || has_process_ended(pid));
        if is_abandoned && retained_file.is_none_or(|file| file.name() != name) {
            unlinkat(directory, name, AtFlags::empty()).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{create_test_directory, list_sorted_names};

    #[test]
    fn cleanup_removes_only_files_of_exited_processes_and_unused_own_files() {
        let (temp_dir, directory) = create_test_directory();
        let retained_file = TestFile::new(0);
        retained_file.create_file(&directory).unwrap();
        TestFile::new(0).create_file(&directory).unwrap();
        // Linux limits pids to 2^22, so no process has the pid `u32::MAX`.
        let exited_process_file = format!("ioregime-probe-{}-00", u32::MAX);
        let running_process_file = format!("ioregime-probe-{}-00", std::os::unix::process::parent_id());
        for name in [exited_process_file.as_str(), &running_process_file, "baselines.json"] {
            std::fs::write(temp_dir.path().join(name), "").unwrap();
        }

        remove_abandoned_files(&directory, Some(&retained_file));

        let mut expected = [retained_file.name(), &running_process_file, "baselines.json"];
        expected.sort();
        assert_eq!(list_sorted_names(&directory), expected);
    }
}
