//! Reads `/proc/self/mountinfo`, and yields the [`MountTable`].

use crate::source::{ReadContext, Source, SourceError};
use crate::sys::mounts::{MOUNTINFO_PATH, Mount, MountTable};

const PERIOD_SECONDS: f64 = 10.0;

impl Source for MountTable {
    const NAME: &'static str = "mounts";

    fn get_period_seconds(&self) -> f64 {
        PERIOD_SECONDS
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let text = context.read_file(MOUNTINFO_PATH)?;
        self.update_mounts_if_changed(&text, || {
            context.parse_lines(MOUNTINFO_PATH, text.lines(), Mount::parse_mountinfo_line)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::test_support::read_source;

    #[test]
    fn mountinfo_with_malformed_line_yields_other_mounts() {
        let mut table = MountTable::default();
        let health = read_source(&mut table, &[(MOUNTINFO_PATH, "garbage\n20 1 8:0 / /data rw - xfs /dev/sda rw\n")]);
        assert_eq!(Vec::from_iter(table.mounts.iter().map(|mount| &*mount.point)), ["/data"]);
        assert_eq!(health.bad_line_count, 1);
    }
}
