//! Writes the output files of all commands, with a timeout (`IO_TIMEOUT`) for blocked I/O.
//!
//! A regular file is written under a temporary name in its directory, synced and renamed, so a failure leaves the
//! previous file intact. A report or a recording has the mode 0600, since it holds host names, mount points and server
//! addresses.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, Mode, PROC_SUPER_MAGIC, access, statfs};
use tempfile::{NamedTempFile, TempPath};

use crate::alerting::RULES_HEADER;
use crate::util::format;

/// The timeout for one blocking file operation. Storage that does not respond within these 30 s is treated as
/// unresponsive.
const IO_TIMEOUT: Duration = Duration::from_secs(30);
/// The number of bytes that `read_head` reads. They cover the style sheet of a report and the `<title>` after it.
const REPORT_HEAD_BYTES: u64 = 64 << 10;
const PRIVATE_MODE: u32 = 0o600;
/// Prometheus reads the rules as another user.
const RULES_MODE: u32 = 0o644;
/// The kernel's limit on the symbolic links in one path lookup (`MAXSYMLINKS`).
const MAX_SYMLINK_COUNT: usize = 40;

/// Runs `operation` on a blocking thread, and fails if it has not returned after `IO_TIMEOUT`.
pub async fn run_blocking_with_timeout<T: Send + 'static>(
    operation: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    match tokio::time::timeout(IO_TIMEOUT, tokio::task::spawn_blocking(operation)).await {
        Ok(join_result) => Ok(join_result?),
        Err(_) => {
            Err(io::Error::other(format!("timed out after {}", format::format_duration(IO_TIMEOUT.as_secs_f64()))))
        }
    }
}

/// The policy for overwriting an existing regular file at the output path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OverwritePolicy {
    Never,
    /// An HTML report of this program, or an empty file such as `mktemp` creates.
    Report,
    /// Rules that this program has written, or an empty file.
    Rules,
    Always,
}

/// An output path from the command line.
#[derive(Clone)]
pub struct OutputFile {
    path: PathBuf,
    overwrite: OverwritePolicy,
    /// The permission bits of a regular file.
    mode: u32,
}

/// The type of file to which an output path resolves.
enum OutputDestination {
    /// A pipe, a terminal or an inherited file descriptor. It is appended to, and never replaced.
    Stream,
    NewFile,
    /// A regular file. The path has all symbolic links resolved.
    ExistingFile(PathBuf),
}

/// The pending rename of a temporary file to the output path. Dropping this value removes the temporary file.
pub struct PendingRename {
    output: OutputFile,
    /// The path of the temporary file, or `None` for `OutputDestination::Stream`.
    temporary_path: Option<TempPath>,
}

impl OutputFile {
    /// Creates the output for an HTML report. Without `force`, only an earlier report or an empty file is replaced.
    pub fn new_for_report(path: &Path, force: bool) -> Self {
        Self::new(path, OverwritePolicy::Report, force, PRIVATE_MODE)
    }

    /// Creates the output for a recording. Without `force`, no existing file is replaced.
    pub fn new_for_recording(path: &Path, force: bool) -> Self {
        Self::new(path, OverwritePolicy::Never, force, PRIVATE_MODE)
    }

    /// Creates the output for Prometheus rules. Without `force`, only generated rules or an empty file are replaced.
    pub fn new_for_rules(path: &Path, force: bool) -> Self {
        Self::new(path, OverwritePolicy::Rules, force, RULES_MODE)
    }

    fn new(path: &Path, default_policy: OverwritePolicy, force: bool, mode: u32) -> Self {
        Self { path: path.into(), overwrite: if force { OverwritePolicy::Always } else { default_policy }, mode }
    }

    /// Fails if `path` is not writable, without modifying the destination. Commands call this before they start to
    /// measure or record.
    pub async fn check_writable(&self) -> Result<()> {
        self.run_operation_with_timeout(|output| {
            match output.resolve_destination()? {
                // Opening a FIFO would block, and closing it would send EOF to its reader.
                OutputDestination::Stream => access(&output.path, Access::WRITE_OK)?,
                // Writing one byte detects a full file system or an exhausted quota.
                _ => output.open_file()?.0.write_all(b"\n")?,
            }
            Ok(())
        })
        .await
    }

    /// Replaces the file's content with `content`, or appends `content` to a stream.
    pub async fn write_content(&self, content: String) -> Result<()> {
        self.run_operation_with_timeout(move |output| {
            let (mut file, rename) = output.open_file()?;
            file.write_all(content.as_bytes())?;
            rename.commit_file(&file)
        })
        .await
    }

    /// Opens the stream or a temporary file, without a timeout. The file stays writable after
    /// [`PendingRename::commit_file`].
    pub fn open_file(&self) -> Result<(File, PendingRename)> {
        let (file, temporary_path) = match self.resolve_destination()? {
            OutputDestination::Stream => (File::options().append(true).open(&self.path)?, None),
            OutputDestination::NewFile => create_temporary_file(&self.path, self.mode)?,
            OutputDestination::ExistingFile(target) => create_temporary_file(&target, self.mode)?,
        };
        Ok((file, PendingRename { output: self.clone(), temporary_path }))
    }

    async fn run_operation_with_timeout(
        &self,
        operation: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let output = self.clone();
        let result =
            run_blocking_with_timeout(move || operation(&output)).await.unwrap_or_else(|error| Err(error.into()));
        result.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Classifies `self.path`. Fails if the file type is unsupported, or if `self.overwrite` forbids replacing the
    /// file.
    fn resolve_destination(&self) -> Result<OutputDestination> {
        // The kernel follows the links first, so that `fs.protected_symlinks` applies.
        let metadata = match self.path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                ensure!(!self.path.is_symlink(), "the path is a dangling symbolic link");
                ensure!(
                    !self.path.as_os_str().as_encoded_bytes().ends_with(b"/"),
                    "the path ends with a slash, which denotes a directory"
                );
                return Ok(OutputDestination::NewFile);
            }
            result => result?,
        };
        if metadata.file_type().is_fifo() || metadata.file_type().is_char_device() {
            return Ok(OutputDestination::Stream);
        }
        ensure!(metadata.is_file(), "the path is a directory, a block device or a socket");
        let target = resolve_symlinks(&self.path)?;
        if target.is_symlink() {
            // The mode of a link in /proc/PID/fd shows how the descriptor was opened.
            let mode = Mode::from_raw_mode(target.symlink_metadata()?.mode());
            ensure!(mode.contains(Mode::WUSR), "the path resolves to a file descriptor that is not open for writing");
            return Ok(OutputDestination::Stream);
        }
        match self.overwrite {
            OverwritePolicy::Never => bail!("the file exists; --force overwrites it"),
            OverwritePolicy::Report if metadata.len() > 0 && !is_report(&read_head(&target)?) => {
                bail!("the file exists and is not an ioregime report; --force overwrites it")
            }
            OverwritePolicy::Rules
                if metadata.len() > 0 && !read_head(&target)?.starts_with(RULES_HEADER.as_bytes()) =>
            {
                bail!("the file exists and `ioregime rules` did not write it; --force overwrites it")
            }
            _ => access(&target, Access::WRITE_OK)?,
        }
        Ok(OutputDestination::ExistingFile(target))
    }
}

impl PendingRename {
    /// Syncs `file` and renames it. The destination is checked again, since it may have changed after `open_file`.
    pub fn commit_file(self, file: &File) -> Result<()> {
        let Some(temporary_path) = self.temporary_path else { return Ok(()) };
        file.sync_all()?;
        if let OutputDestination::ExistingFile(target) = self.output.resolve_destination()? {
            return Ok(temporary_path.persist(target).map_err(io::Error::from)?);
        }
        let result = match temporary_path.persist_noclobber(&self.output.path) {
            // Some file systems have neither RENAME_NOREPLACE nor hard links.
            Err(error) if error.error.kind() != ErrorKind::AlreadyExists => error.path.persist(&self.output.path),
            result => result,
        };
        Ok(result.map_err(io::Error::from)?)
    }
}

/// Syncs `file` if it is regular, which reports delayed write errors. Pipes and terminals cannot be synced.
pub fn sync_regular_file(file: &File) -> io::Result<()> {
    if file.metadata()?.is_file() { file.sync_all() } else { Ok(()) }
}

fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

/// Creates a temporary file with the permission bits `mode` in the directory of `target`.
fn create_temporary_file(target: &Path, mode: u32) -> io::Result<(File, Option<TempPath>)> {
    let (file, path) = NamedTempFile::with_prefix_in(".ioregime-", get_parent_directory(target))?.into_parts();
    // Some file systems reject every change of mode, so the mode with which `tempfile` creates a file is not set again.
    if mode != PRIVATE_MODE {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    Ok((file, Some(path)))
}

/// Resolves the symbolic links in the last component of `path`. Stops at a link in procfs, such as `/proc/self/fd/1`
/// (the target of `/dev/stdout`), because such a link represents a file descriptor.
fn resolve_symlinks(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_SYMLINK_COUNT {
        let directory = get_parent_directory(&path);
        if !path.is_symlink() || statfs(directory)?.f_type == PROC_SUPER_MAGIC {
            return Ok(path);
        }
        path = directory.join(fs::read_link(&path)?);
    }
    bail!("path resolution exceeds the limit of {MAX_SYMLINK_COUNT} symbolic links")
}

fn read_head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path)?.take(REPORT_HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

/// Returns whether `head` has the doctype and the title suffix that the reports of every release have.
fn is_report(head: &[u8]) -> bool {
    head.starts_with(b"<!doctype html>") && memchr::memmem::find(head, " · ioregime</title>".as_bytes()).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_dropped_before_commit_keeps_previous_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("out");
        fs::write(&path, "previous").unwrap();
        OutputFile::new_for_recording(&path, true).open_file().unwrap().0.write_all(b"partial").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "previous");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }

    #[test]
    fn commit_with_file_created_after_open_is_rejected() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("out");
        let (file, rename) = OutputFile::new_for_report(&path, false).open_file().unwrap();
        fs::write(&path, "notes").unwrap();
        assert!(rename.commit_file(&file).unwrap_err().to_string().contains("--force"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "notes");
    }

    #[test]
    fn output_to_dangling_symlink_directory_or_read_only_descriptor_is_rejected() {
        use std::os::fd::AsRawFd;
        let directory = tempfile::tempdir().unwrap();
        let [link, input] = ["link", "input"].map(|name| directory.path().join(name));
        std::os::unix::fs::symlink("missing", &link).unwrap();
        fs::write(&input, "data").unwrap();
        let reader = File::open(&input).unwrap();
        let descriptor = PathBuf::from(format!("/dev/fd/{}", reader.as_raw_fd()));
        for path in [link, directory.path().into(), directory.path().join("missing/"), descriptor] {
            assert!(
                OutputFile::new_for_report(&path, true).open_file().is_err(),
                "expected open_file to fail for {path:?}, got Ok"
            );
        }
    }
}
