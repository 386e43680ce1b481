//! Creates temporary directories and files, and compares text with golden files.

use std::fs;
use std::path::{Path, PathBuf};

use ioregime::source::backing::MountResources;
use ioregime::source::{ReadHints, Sample};
use ioregime::sys::clock::SampleTime;
use ioregime::sys::mounts::MountTable;
use ioregime::sys::rootfs::LiveRootFs;
use tempfile::TempDir;

/// Returns the absolute path of `relative_path`, resolved against `CARGO_MANIFEST_DIR`.
pub fn get_project_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative_path)
}

/// Creates a temporary directory under `target/`, because canaries need a disk and `/tmp` may be a tmpfs.
pub fn create_temp_dir() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Creates a temporary directory on a disk listed in `/proc/diskstats`, because the experiments discard I/O that is
/// absent from the disk counters. Uses `/var/tmp` if the target directory is on tmpfs, ZFS or overlayfs.
pub fn create_disk_backed_dir() -> TempDir {
    let sample = Sample::default().read_next_sample(
        &mut LiveRootFs::new("/".as_ref()),
        SampleTime::now(),
        &ReadHints::default(),
    );
    let is_disk_backed = |path: &&str| {
        let handle = fs::File::open(path).unwrap().into();
        let (_, mount) = MountTable::default().locate_directory(&handle).unwrap();
        MountResources::new(&mount, sample.disks.get()).find_disk_name().is_some()
    };
    let candidates = [env!("CARGO_TARGET_TMPDIR"), "/var/tmp"];
    let Some(parent) = candidates.into_iter().find(is_disk_backed) else {
        panic!("none of {candidates:?} is on a disk in /proc/diskstats; set CARGO_TARGET_DIR to a directory on a disk");
    };
    TempDir::new_in(parent).unwrap()
}

/// Extracts the `.tar.zst` file at `archive_path` into a new temporary directory.
pub fn unpack_archive(archive_path: &Path) -> TempDir {
    let directory = create_temp_dir();
    let decoder = zstd::Decoder::new(fs::File::open(archive_path).unwrap()).unwrap();
    tar::Archive::new(decoder).unpack(&directory).unwrap();
    directory
}

/// Returns the sorted names of the entries of `directory`, or an empty vector if `directory` cannot be opened.
pub fn list_file_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Writes `text` to `path`, and creates the missing parent directories.
pub fn write_file(path: impl AsRef<Path>, text: &str) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Asserts that `actual` equals the repository's file `relative_path`. `UPDATE_EXPECTED=1` rewrites that file first.
#[track_caller]
pub fn assert_matches_golden_file(actual: &str, relative_path: &str) {
    let path = get_project_path(relative_path);
    if std::env::var_os("UPDATE_EXPECTED").is_some() {
        write_file(&path, actual);
    }
    let expected = fs::read_to_string(path).unwrap();
    let first_difference =
        actual.lines().zip(expected.lines()).find(|(actual_line, expected_line)| actual_line != expected_line);
    assert!(
        actual == expected,
        "the output differs from {relative_path}; the first differing (actual, expected) lines are \
         {first_difference:?}; run the test with UPDATE_EXPECTED=1 and review the diff"
    );
}
