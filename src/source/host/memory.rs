//! Reads `/proc/meminfo`, and yields the size of the page cache that is dirty or under writeback.

use crate::source::text::split_lines;
use crate::source::{ReadContext, Source, SourceError};

const MEMINFO_PATH: &str = "proc/meminfo";

/// The `Dirty` and `Writeback` page cache sizes from `/proc/meminfo`.
#[derive(Clone, Debug, Default)]
pub struct MemorySource {
    /// The `Dirty` value: page cache bytes that await writeback.
    pub dirty_bytes: u64,
    /// The `Writeback` value: page cache bytes under writeback.
    pub writeback_bytes: u64,
}

impl Source for MemorySource {
    const NAME: &'static str = "memory";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let text = context.read_file(MEMINFO_PATH)?;
        let parse_field =
            |key| parse_meminfo_bytes(&text, key).ok_or_else(|| SourceError::from_unparsable_file(MEMINFO_PATH));
        *self = Self { dirty_bytes: parse_field("Dirty:")?, writeback_bytes: parse_field("Writeback:")? };
        Ok(())
    }
}

/// Returns the value in bytes of the line of `meminfo` that starts with `key`, such as `Dirty:`.
pub fn parse_meminfo_bytes(meminfo: &str, key: &str) -> Option<u64> {
    let value = split_lines(meminfo).find_map(|line| line.strip_prefix(key))?;
    let kibibytes: u64 = value.split_ascii_whitespace().next()?.parse().ok()?;
    kibibytes.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::SourceState;
    use crate::source::test_support::read_source;

    #[test]
    fn meminfo_with_unrelated_malformed_line_yields_bytes() {
        let mut memory = MemorySource::default();
        read_source(&mut memory, &[(MEMINFO_PATH, "garbage\nWritebackTmp: 1 kB\nDirty:   4 kB\nWriteback: 8 kB\n")]);
        assert_eq!((memory.dirty_bytes, memory.writeback_bytes), (4096, 8192));
    }

    #[test]
    fn meminfo_with_missing_or_overflowing_value_fails() {
        for text in ["Dirty: 4 kB\n", "Dirty: 18446744073709551615 kB\nWriteback: 8 kB\n"] {
            let health = read_source(&mut MemorySource::default(), &[(MEMINFO_PATH, text)]);
            assert_eq!(health.get_state(), SourceState::Failed, "source state for /proc/meminfo content {text:?}");
        }
    }
}
