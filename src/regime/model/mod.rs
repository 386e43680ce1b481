//! The queueing model: reads the counters of a queue, and yields its rates, baseline latency, capacity and stalls.
//!
//! No code in this module depends on the kind of a resource. The adapters describe a resource by its `QueueTraits`.

pub mod activity;
pub mod baseline;
pub mod capacity;
pub mod comparison;
pub mod debounce;
pub mod flow;
pub mod interval;
pub mod latency_estimate;
pub mod limit;
mod migration;
pub mod op_class;
pub mod prior;
pub mod probe_baseline;
pub mod queue_sample;
pub mod recent_peak;
pub mod request_size;
pub mod size_bin;
pub mod slow_run;
pub mod stall;
pub mod store;
