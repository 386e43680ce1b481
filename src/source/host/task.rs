//! Reads the name and the scheduler state of one thread from `/proc/PID/stat`.

use std::fmt::Display;

use crate::source::ReadContext;

/// The fields of `/proc/PID/stat` that the sources use.
#[derive(Debug, PartialEq)]
pub struct TaskStatus {
    /// The command name.
    pub name: String,
    /// The letter of the state, such as `R` for running.
    state: char,
}

impl TaskStatus {
    /// Reads the `stat` file in `task_directory`, which is relative to `/proc`.
    pub fn read_from_directory(context: &mut ReadContext, task_directory: impl Display) -> Option<Self> {
        Self::parse_line(&context.read_value::<String>(&format!("proc/{task_directory}/stat"))?)
    }

    /// Returns whether the task is in an uninterruptible sleep that counts toward the load average.
    pub fn is_blocked(&self) -> bool {
        self.state == 'D'
    }

    /// Returns whether a user thread is in any uninterruptible sleep. Lustre 2.17 waits for most RPCs in `TASK_IDLE`.
    pub fn is_blocked_or_idle(&self) -> bool {
        matches!(self.state, 'D' | 'I')
    }

    /// Parses `PID (NAME) STATE …`, where `NAME` can contain spaces and parentheses.
    fn parse_line(line: &str) -> Option<Self> {
        let (_pid, after_pid) = line.split_once('(')?;
        let (name, fields) = after_pid.rsplit_once(") ")?;
        Some(Self { name: name.into(), state: fields.chars().next()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn task_name_with_parentheses_ends_at_last_parenthesis() {
        let expected = TaskStatus { name: "a) D (b".into(), state: 'S' };
        assert_eq!(TaskStatus::parse_line("9 (a) D (b) S 1"), Some(expected));
        assert_eq!(TaskStatus::parse_line("9 (truncated)"), None);
    }
}
