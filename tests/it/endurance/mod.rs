//! Injects faults and overload, and checks that the daemon keeps serving, reports the errors and recovers.

mod churn;
mod corrupt_files;
mod overload;
mod process;
mod process_control;
mod soak;
