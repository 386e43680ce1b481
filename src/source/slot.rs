//! Stores one source in a sample, with its read schedule and its health.

use std::sync::Arc;

use super::context::ReadSchedule;
use super::{ReadContext, Source, SourceError, SourceHealth};

/// The entry of the source `S` in a [`Sample`](super::Sample).
#[derive(Clone, Debug, Default)]
pub struct SourceSlot<S> {
    /// The parsed values of `S`, shared with the previous sample until the next read (copy-on-write).
    values: Arc<S>,
    /// Whether the last read succeeded.
    is_valid: bool,
    schedule: ReadSchedule,
    /// The error of the last read and the cumulative count of unparsable lines.
    pub health: SourceHealth,
}

impl<S: Source> SourceSlot<S> {
    /// Returns the values, or `None` if the last read failed.
    pub fn get(&self) -> Option<&S> {
        self.is_valid.then_some(&self.values)
    }

    /// Reads the source if its period has elapsed.
    pub(super) fn read_source_if_due(&mut self, context: &mut ReadContext) {
        if !self.schedule.start_period_if_due(context, self.values.get_period_seconds()) {
            return;
        }
        let (result, health) = context
            .run_source(S::NAME, &self.health, |context| Arc::make_mut(&mut self.values).update_from_files(context));
        self.is_valid = result.is_some();
        self.health = health;
    }

    /// If `is_valid` is set, clears the flag and stores `error` in `health`. An invalid source retains its own error.
    pub(super) fn invalidate_values(&mut self, error: &Arc<SourceError>) {
        if self.is_valid {
            self.is_valid = false;
            self.health.error = Some(error.clone());
        }
    }
}
