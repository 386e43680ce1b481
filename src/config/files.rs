//! Finds and reads the configuration files: the main file, and the drop-in files in `config.d` beside it.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::ConfigError;
use crate::sys::file_reader::{FileReadError, FileReader};
use crate::util::document::DocumentError;

const DROP_IN_DIRECTORY_NAME: &str = "config.d";
const MAX_DROP_IN_COUNT: usize = 100;
/// The limit on the total size of the drop-in files, which equals the limit on the size of the main file.
const MAX_DROP_IN_BYTES: usize = 1 << 20;
const WORLD_WRITABLE_BIT: u32 = 0o002;

/// The path and the content of one configuration file.
pub(super) struct FileText {
    pub path: PathBuf,
    pub text: String,
}

/// The files from which a `Config` was loaded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigFiles {
    /// The main file, if it exists, followed by the drop-in files, in merge order.
    pub merged_paths: Vec<PathBuf>,
    /// The entries of the drop-in directory that are not hidden and whose names do not end in `.toml`.
    pub ignored_paths: Vec<PathBuf>,
    /// The elements of `merged_paths` that contain only whitespace.
    empty_paths: Vec<PathBuf>,
}

impl ConfigFiles {
    /// Lists `merged_files` and `ignored_paths`.
    pub(super) fn new(merged_files: &[FileText], ignored_paths: Vec<PathBuf>) -> Self {
        let empty_files = merged_files.iter().filter(|file| file.text.trim().is_empty());
        Self {
            merged_paths: merged_files.iter().map(|file| file.path.clone()).collect(),
            ignored_paths,
            empty_paths: empty_files.map(|file| file.path.clone()).collect(),
        }
    }

    /// Fails if a file that has content in `applied_files` is now empty, because a writer may have truncated the file.
    pub fn check_truncation(&self, applied_files: &Self) -> Result<(), ConfigError> {
        let had_content =
            |path: &&PathBuf| applied_files.merged_paths.contains(path) && !applied_files.empty_paths.contains(path);
        match self.empty_paths.iter().find(had_content) {
            Some(path) => Err(create_file_error(
                path,
                "the configuration file is empty; to remove all its settings, leave a comment in it",
            )),
            None => Ok(()),
        }
    }
}

/// The content of a drop-in directory.
#[derive(Default)]
pub(super) struct DropIns {
    /// The drop-in files, in the byte order of their names.
    pub files: Vec<FileText>,
    /// See [`ConfigFiles::ignored_paths`].
    pub ignored_paths: Vec<PathBuf>,
}

/// Returns whether a directory entry with this `name` is a drop-in file. That excludes the backup, lock and swap files
/// of editors, the `.rpmnew` and `.dpkg-old` files of package managers, and the `..data` of a Kubernetes volume.
pub(super) fn is_drop_in_name(name: &OsStr) -> bool {
    !is_hidden_name(name) && name.as_encoded_bytes().ends_with(b".toml")
}

fn is_hidden_name(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

/// Reads the drop-in directory beside `main_path`. Neither that directory nor `main_path` has to exist.
pub(super) fn read_drop_ins(main_path: &Path, file_reader: &mut FileReader) -> Result<DropIns, ConfigError> {
    let directory = main_path.with_file_name(DROP_IN_DIRECTORY_NAME);
    let names = match file_reader.list_directory(&directory) {
        Err(error) if error.cause.kind() == ErrorKind::NotFound => return Ok(DropIns::default()),
        result => result.map_err(ConfigError::UnreadableDropIn)?,
    };
    check_directory_owner(&directory)?;
    let mut drop_ins = DropIns::default();
    let mut byte_count = 0;
    for name in names.iter().filter(|name| !is_hidden_name(name)) {
        let path = directory.join(name);
        if !is_drop_in_name(name) {
            drop_ins.ignored_paths.push(path);
            continue;
        }
        if drop_ins.files.len() == MAX_DROP_IN_COUNT {
            let message = format!("the number of *.toml files exceeds the limit of {MAX_DROP_IN_COUNT}");
            return Err(create_file_error(&directory, &message));
        }
        let text = file_reader.read_text(&path).map_err(ConfigError::UnreadableDropIn)?;
        byte_count += text.len();
        if byte_count > MAX_DROP_IN_BYTES {
            return Err(create_file_error(&directory, "the total size of the *.toml files exceeds the limit of 1 MiB"));
        }
        drop_ins.files.push(FileText { path, text });
    }
    Ok(drop_ins)
}

/// Fails if another user has created `directory` in a world-writable parent. With `--config /tmp/a.toml`, any user
/// could otherwise add a command canary through `/tmp/config.d`.
fn check_directory_owner(directory: &Path) -> Result<(), ConfigError> {
    let to_error = |cause: io::Error| ConfigError::UnreadableDropIn(FileReadError { path: directory.into(), cause });
    let owner_uid = directory.symlink_metadata().map_err(to_error)?.uid();
    let parent_mode = directory.parent().unwrap_or(directory).metadata().map_err(to_error)?.mode();
    let is_owner_trusted = owner_uid == 0 || owner_uid == rustix::process::geteuid().as_raw();
    if is_owner_trusted || parent_mode & WORLD_WRITABLE_BIT == 0 {
        return Ok(());
    }
    let message = format!(
        "the directory belongs to uid {owner_uid} and its parent is world-writable; move the configuration file to \
         another directory"
    );
    Err(create_file_error(directory, &message))
}

fn create_file_error(path: &Path, message: &str) -> ConfigError {
    ConfigError::InvalidFile(path.into(), DocumentError::new(message))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Reads a drop-in directory that has a file with the content `text` for each of `names`.
    fn read_directory_with_files(names: &[impl AsRef<Path>], text: &str) -> Result<DropIns, ConfigError> {
        let parent = tempfile::tempdir().unwrap();
        let directory = parent.path().join("config.d");
        fs::create_dir(&directory).unwrap();
        for name in names {
            fs::write(directory.join(name), text).unwrap();
        }
        read_drop_ins(&parent.path().join("config.toml"), &mut FileReader::default())
    }

    #[test]
    fn drop_ins_are_in_byte_order_and_exclude_hidden_and_backup_files() {
        let names = ["a.toml", "9.toml", "10.toml", "B.toml", ".#a.toml", ".a.toml.swp", "#a.toml#", "a.toml~"];
        let drop_ins = read_directory_with_files(&names, "").unwrap();
        let merged_names = Vec::from_iter(drop_ins.files.iter().map(|file| file.path.file_name().unwrap()));
        assert_eq!(merged_names, ["10.toml", "9.toml", "B.toml", "a.toml"]);
        let ignored_names = Vec::from_iter(drop_ins.ignored_paths.iter().map(|path| path.file_name().unwrap()));
        assert_eq!(ignored_names, ["#a.toml#", "a.toml~"]);
    }

    #[test]
    fn drop_ins_above_count_or_size_limit_are_rejected() {
        let names = Vec::from_iter((0..=100).map(|index| format!("{index}.toml")));
        let find_error = |file_count: usize, file_bytes: usize| {
            read_directory_with_files(&names[..file_count], &"#".repeat(file_bytes))
                .err()
                .map(|error| error.to_string())
        };
        assert_eq!([find_error(100, 1), find_error(2, 1 << 19)], [None, None]);
        assert!(find_error(101, 1).unwrap().ends_with("config.d: the number of *.toml files exceeds the limit of 100"));
        assert!(find_error(2, (1 << 19) + 1).unwrap().ends_with("*.toml files exceeds the limit of 1 MiB"));
    }

    #[test]
    fn empty_file_counts_as_truncated_only_if_it_had_content() {
        let list_file = |text: &str| ConfigFiles::new(&[FileText { path: "/a".into(), text: text.into() }], Vec::new());
        assert!(list_file("\n").check_truncation(&list_file("a = 1")).is_err());
        assert!(list_file("# none").check_truncation(&list_file("a = 1")).is_ok());
        assert!(list_file("").check_truncation(&list_file("")).is_ok());
        assert!(list_file("").check_truncation(&ConfigFiles::default()).is_ok());
    }
}
