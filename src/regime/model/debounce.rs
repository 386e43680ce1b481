//! Reads one boolean vote per interval, and yields a state that short bursts and short pauses do not change.

use crate::regime::thresholds::Thresholds;

/// The latest votes, and the debounced state.
#[derive(Clone, Copy, Debug, Default)]
pub struct VoteWindow {
    /// One bit per vote, with the latest vote in bit 0.
    vote_bits: u64,
    is_active: bool,
}

impl VoteWindow {
    /// Adds `vote`, and updates the state.
    ///
    /// The state becomes active at `enter_vote_count` true votes in one more interval than that. It stays active until
    /// `leave_vote_count` consecutive votes are false, or most votes of twice `enter_vote_count` intervals are.
    pub fn add_vote(&mut self, vote: bool, thresholds: &Thresholds) {
        self.vote_bits = self.vote_bits << 1 | u64::from(vote);
        self.is_active = if self.is_active {
            self.count_true_votes(thresholds.leave_vote_count) > 0.0 && self.is_frequent(thresholds)
        } else {
            self.count_true_votes(thresholds.enter_vote_count + 1.0) >= thresholds.enter_vote_count
        };
    }

    /// Returns whether at least half of the votes of twice `enter_vote_count` intervals are true.
    pub fn is_frequent(self, thresholds: &Thresholds) -> bool {
        self.count_true_votes(2.0 * thresholds.enter_vote_count) >= thresholds.enter_vote_count
    }

    /// Returns whether the last `enter_vote_count` votes are all true.
    pub fn is_unanimous(self, thresholds: &Thresholds) -> bool {
        self.count_true_votes(thresholds.enter_vote_count) >= thresholds.enter_vote_count
    }

    /// Returns whether any vote that can still contribute to an active state is true.
    pub fn has_recent_vote(self, thresholds: &Thresholds) -> bool {
        self.count_true_votes(thresholds.enter_vote_count + 1.0) > 0.0
    }

    /// Returns the argument of the latest `add_vote` call.
    pub fn get_last_vote(self) -> bool {
        self.vote_bits & 1 == 1
    }

    /// Returns the debounced state.
    pub fn is_active(self) -> bool {
        self.is_active
    }

    fn count_true_votes(self, interval_count: f64) -> f64 {
        let mask = !u64::MAX.unbounded_shl(interval_count as u32);
        (self.vote_bits & mask).count_ones().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the state after each vote of `votes`, in which `1` is a true vote.
    fn collect_states(votes: &str) -> String {
        let mut window = VoteWindow::default();
        let add_vote = |vote| {
            window.add_vote(vote == '1', &Thresholds::default());
            if window.is_active() { '1' } else { '0' }
        };
        votes.chars().map(add_vote).collect()
    }

    #[test]
    fn state_ignores_bursts_and_pauses_of_two_seconds() {
        for (votes, expected) in [
            ("1110011100", "0000000000"),
            ("1101100000", "0000111000"),
            ("1111001111001111", "0001111111111111"),
            ("111100100100100", "000111111100000"),
        ] {
            assert_eq!(collect_states(votes), expected, "states for the votes {votes}");
        }
    }
}
