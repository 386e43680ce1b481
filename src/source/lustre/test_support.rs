//! Runs the Lustre sources on in-memory files, for unit tests.

pub use crate::source::test_support::create_root_fs;
use crate::source::{ReadContext, ReadHints, SourceError, SourceHealth};
use crate::sys::rootfs::MemoryRootFs;

/// Calls `read_values` as one source at the monotonic time `now_seconds`, and returns its result and the
/// `SourceHealth`.
pub fn run_source<T>(
    root_fs: &mut MemoryRootFs,
    now_seconds: f64,
    read_values: impl FnOnce(&mut ReadContext) -> Result<T, SourceError>,
) -> (Option<T>, SourceHealth) {
    let hints = ReadHints::default();
    ReadContext::new(root_fs, now_seconds, &hints)
        .run_source("test", &SourceHealth::default(), |context| read_values(context))
}
