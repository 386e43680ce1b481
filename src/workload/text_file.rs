//! Reads and atomically replaces text files of up to `MAX_TEXT_BYTES`, such as `baselines.json` and the state files of
//! `qualify`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Mode, OFlags, openat, renameat, unlinkat};
use rustix::io::Errno;

/// The maximum number of bytes that `read_text_file` reads. The baselines of 10,000 targets need about 25% of this
/// limit.
const MAX_TEXT_BYTES: u64 = 64 << 20;

/// Returns the content of the file `name` in `directory`, or `None` if the file does not exist.
pub fn read_text_file(directory: &OwnedFd, name: &str) -> io::Result<Option<String>> {
    let file = match openat(directory, name, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(None),
        result => File::from(result?),
    };
    let mut bytes = Vec::new();
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes)?;
    Ok(Some(String::from_utf8_lossy_owned(bytes)))
}

/// Atomically replaces the file `name` in `directory` with `text`. With `is_durable`, the data is synced before the
/// rename, so that a crash cannot leave a partial file.
pub fn write_text_file(directory: &OwnedFd, name: &str, text: &str, is_durable: bool) -> io::Result<()> {
    let temporary_name = format!("{name}.new");
    unlinkat(directory, &temporary_name, AtFlags::empty()).ok();
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let file = File::from(openat(directory, &temporary_name, flags, Mode::RUSR | Mode::WUSR)?);
    let result = write_and_close_file(file, text, is_durable)
        .and_then(|()| Ok(renameat(directory, &temporary_name, directory, name)?));
    if result.is_err() {
        unlinkat(directory, &temporary_name, AtFlags::empty()).ok();
    }
    result
}

fn write_and_close_file(mut file: File, text: &str, is_durable: bool) -> io::Result<()> {
    file.write_all(text.as_bytes())?;
    if is_durable {
        file.sync_all()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{create_test_directory, list_sorted_names};

    #[test]
    fn write_replaces_file_and_stale_temporary_file() {
        let (temp_dir, directory) = create_test_directory();
        assert_eq!(read_text_file(&directory, "state").unwrap(), None);
        write_text_file(&directory, "state", "first", true).unwrap();
        std::fs::write(temp_dir.path().join("state.new"), "stale").unwrap();
        write_text_file(&directory, "state", "second", false).unwrap();
        assert_eq!(read_text_file(&directory, "state").unwrap().as_deref(), Some("second"));
        assert_eq!(list_sorted_names(&directory), ["state"]);
    }

    #[test]
    fn failed_rename_removes_temporary_file() {
        let (temp_dir, directory) = create_test_directory();
        std::fs::create_dir(temp_dir.path().join("state")).unwrap();
        assert_eq!(
            write_text_file(&directory, "state", "text", false).unwrap_err().kind(),
            io::ErrorKind::IsADirectory
        );
        assert_eq!(list_sorted_names(&directory), ["state"]);
    }
}
