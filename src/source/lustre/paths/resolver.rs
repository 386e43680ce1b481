//! Reads a Lustre file from the first search root that contains that file.

use std::io::{self, ErrorKind};
use std::str::FromStr;
use std::sync::Arc;

use compact_str::CompactString;

use super::SEARCH_ROOTS;
use super::errors::{convert_io_error, create_not_found_error};
use crate::source::{ReadContext, SourceError};
use crate::sys::rootfs::RootFs;

/// The content and the resolved path of a Lustre parameter file.
pub struct LustreFile {
    /// The resolved path of the parameter file, relative to the `RootFs` root.
    pub path: String,
    /// The text read from `path`.
    pub text: String,
}

/// Caches the search root in which each file name was last found, and tries that root first.
///
/// In all methods, `directory` is relative to a search root, and is empty or ends in a slash like `osc/DEVICE/`.
#[derive(Clone, Debug, Default)]
pub struct PathResolver {
    cache: Vec<CachedSearchRoot>,
}

#[derive(Clone, Debug)]
struct CachedSearchRoot {
    file_name: CompactString,
    /// The index into [`SEARCH_ROOTS`].
    root_index: usize,
}

impl PathResolver {
    /// Reads the file `file_name` in `directory`.
    pub fn read_file(
        &mut self,
        context: &mut ReadContext,
        directory: &str,
        file_name: &str,
    ) -> Result<LustreFile, SourceError> {
        let (path, text) =
            self.read_file_with(context, directory, file_name, |root_fs, path| root_fs.read_file(path))?;
        Ok(LustreFile { path, text })
    }

    /// Calls `read_path` with the file's path under each search root until a call succeeds, and returns that path and
    /// the result. If no call succeeds, the first error other than `NotFound` takes precedence.
    pub fn read_file_with<T>(
        &mut self,
        context: &mut ReadContext,
        directory: &str,
        file_name: &str,
        mut read_path: impl FnMut(&mut dyn RootFs, &str) -> io::Result<T>,
    ) -> Result<(String, T), SourceError> {
        let cached = self.get_or_insert_cache_entry(file_name);
        let mut first_error = None;
        for attempt in 0..SEARCH_ROOTS.len() {
            let root_index = (cached.root_index + attempt) % SEARCH_ROOTS.len();
            let path = [SEARCH_ROOTS[root_index], "/", directory, file_name].concat();
            match read_path(context.root_fs, &path) {
                Ok(content) => {
                    cached.root_index = root_index;
                    return Ok((path, content));
                }
                Err(error) if error.kind() != ErrorKind::NotFound && first_error.is_none() => {
                    first_error = Some((path, error));
                }
                Err(_) => {}
            }
        }
        Err(match first_error {
            Some((path, error)) => convert_io_error(&path, &error),
            None => create_not_found_error(context, &format!("{directory}{file_name}")),
        })
    }

    /// Returns the text of `file_name` in `directory`, or `None` after any error. A read that blocks or fails is
    /// recorded in `context` as a partial error; a missing file or a denied permission is not.
    ///
    /// In contrast, `ReadContext::read_optional_value` returns every error except a missing file to its caller.
    pub fn read_text_or_record_failure(
        &mut self,
        context: &mut ReadContext,
        directory: &str,
        file_name: &str,
    ) -> Option<String> {
        match self.read_file(context, directory, file_name) {
            Ok(file) => Some(file.text),
            Err(error) => {
                if error.is_blocked_or_failed() {
                    context.record_partial_error(&Arc::new(error));
                }
                None
            }
        }
    }

    /// Parses the content of `file_name` in `directory` as one `T`. Returns `None` after a read or parse error, and
    /// records no error in `context`.
    pub fn read_value<T: FromStr>(&mut self, context: &mut ReadContext, directory: &str, file_name: &str) -> Option<T> {
        self.read_file(context, directory, file_name).ok()?.text.trim().parse().ok()
    }

    fn get_or_insert_cache_entry(&mut self, file_name: &str) -> &mut CachedSearchRoot {
        let index = self.cache.iter().position(|cached| cached.file_name == file_name).unwrap_or(self.cache.len());
        if index == self.cache.len() {
            self.cache.push(CachedSearchRoot { file_name: file_name.into(), root_index: 0 });
        }
        &mut self.cache[index]
    }
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;
    use crate::source::SourceState;
    use crate::source::lustre::test_support::{create_root_fs, run_source};

    #[test]
    fn search_root_of_previous_read_is_tried_first() {
        let mut root_fs = create_root_fs(&[("proc/fs/lustre/osc/a/limit", "1"), ("proc/fs/lustre/osc/b/limit", "2")]);
        root_fs.set_file("sys/fs/lustre/osc/b/limit", "3");
        let mut read_limit = |resolver: &mut PathResolver, directory| {
            run_source(&mut root_fs, 0.0, |context| Ok(resolver.read_value::<u8>(context, directory, "limit")))
                .0
                .unwrap()
        };
        let mut resolver = PathResolver::default();
        assert_eq!(read_limit(&mut resolver, "osc/a/"), Some(1));
        assert_eq!(read_limit(&mut resolver, "osc/b/"), Some(2));
        assert_eq!(read_limit(&mut PathResolver::default(), "osc/b/"), Some(3));
    }

    #[test]
    fn optional_file_records_only_blocked_or_failed_reads() {
        for (errno, expected_state) in [
            (Errno::NOENT, SourceState::Up),
            (Errno::ACCESS, SourceState::Up),
            (Errno::IO, SourceState::Failed),
            (Errno::TIMEDOUT, SourceState::Blocked),
        ] {
            let mut root_fs = create_root_fs(&[]);
            root_fs.errors.insert("sys/fs/lustre/mntdev".into(), errno.raw_os_error());
            let (text, health) = run_source(&mut root_fs, 0.0, |context| {
                Ok(PathResolver::default().read_text_or_record_failure(context, "", "mntdev"))
            });
            assert_eq!(text, Some(None), "file text after errno {errno}");
            assert_eq!(health.get_state(), expected_state, "source state after errno {errno}");
        }
    }
}
