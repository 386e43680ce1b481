//! Decides whether an HTCondor job with the default `cpu.weight` has one CPU.
//!
//! HTCondor writes 100 per CPU (`vanilla_proc.cpp`, HTCondor 26.3), and the kernel rejects a weight above 10,000. A job
//! with over 100 CPUs therefore retains the default of 100, which is also the weight of a job with one CPU.

use super::cgroup::CpuAllocation;

/// The largest number of CPUs that `cpu.weight` can represent.
const MAX_WEIGHT_CPUS: f64 = 100.0;
/// The maximum usage in CPUs that is plausible for a job with one CPU, whose auxiliary threads can use idle CPUs.
const MAX_SINGLE_CPU_USAGE: f64 = 2.0;

/// The CPUs of a node that remain for the jobs with [`CpuAllocation::DefaultWeight`].
pub struct DefaultWeightBudget {
    /// The node's CPUs minus all allocations, with one CPU for each such job. `None` if the node's size is unknown.
    spare_cpus: Option<f64>,
    job_count: f64,
}

impl DefaultWeightBudget {
    /// Creates the budget from the `allocations` of all jobs on a node with `node_cpus` online CPUs.
    pub fn new(node_cpus: Option<f64>, allocations: impl Iterator<Item = CpuAllocation>) -> Self {
        let (mut allocated_cpus, mut job_count) = (0.0, 0.0);
        for allocation in allocations {
            match allocation {
                CpuAllocation::Known(cpu_count) => allocated_cpus += cpu_count,
                CpuAllocation::DefaultWeight => job_count += 1.0,
                CpuAllocation::Unknown => {}
            }
        }
        Self { spare_cpus: node_cpus.map(|node_cpus| node_cpus - allocated_cpus - job_count), job_count }
    }

    /// Returns the CPUs of a job with `allocation` that has used at most `peak_used_cpus`, or `None` if they are unknown.
    pub fn resolve_allocation(&self, allocation: CpuAllocation, peak_used_cpus: f64) -> Option<f64> {
        match allocation {
            CpuAllocation::Known(cpu_count) => Some(cpu_count),
            CpuAllocation::Unknown => None,
            CpuAllocation::DefaultWeight => {
                let can_one_be_large = self.spare_cpus.is_none_or(|spare_cpus| spare_cpus >= MAX_WEIGHT_CPUS);
                let can_all_be_large = self.spare_cpus >= Some(self.job_count * MAX_WEIGHT_CPUS);
                let max_usage = if can_one_be_large { MAX_SINGLE_CPU_USAGE } else { MAX_WEIGHT_CPUS };
                (!can_all_be_large && peak_used_cpus <= max_usage).then_some(1.0)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_weight_is_one_cpu_unless_large_job_is_plausible() {
        for (node_cpus, other_cpus, job_count, peak_used_cpus, expected) in [
            (Some(100.0), 0.0, 1, 8.0, Some(1.0)),
            (Some(101.0), 0.0, 1, 0.0, None),
            (Some(256.0), 160.0, 1, 8.0, Some(1.0)),
            (Some(256.0), 0.0, 2, 0.5, None),
            (Some(256.0), 0.0, 40, 1.0, Some(1.0)),
            (Some(256.0), 0.0, 40, 30.0, None),
            (None, 0.0, 1, 1.0, Some(1.0)),
            (None, 0.0, 1, 30.0, None),
        ] {
            let allocations = std::iter::repeat_n(CpuAllocation::DefaultWeight, job_count);
            let budget = DefaultWeightBudget::new(node_cpus, allocations.chain([CpuAllocation::Known(other_cpus)]));
            assert_eq!(
                budget.resolve_allocation(CpuAllocation::DefaultWeight, peak_used_cpus),
                expected,
                "node_cpus={node_cpus:?} other_cpus={other_cpus} job_count={job_count} peak_used_cpus={peak_used_cpus}"
            );
        }
    }
}
