//! Reads `/sys/devices/system/cpu`, or else `/proc/cpuinfo`, and yields the number of physical cores: the distinct
//! pairs of socket and core ID among the online CPUs.

use std::collections::BTreeSet;

use procfs::{CpuInfo, FromBufRead};

use crate::source::{ReadContext, SLOW_PERIOD_SECONDS, Source, SourceError};

const CPU_DIRECTORY: &str = "sys/devices/system/cpu";
const CPUINFO_PATH: &str = "proc/cpuinfo";

/// The CPU topology of the node.
#[derive(Clone, Debug, Default)]
pub struct TopologySource {
    /// The number of online cores, excluding hyperthreads.
    pub physical_core_count: usize,
    /// The content of the `online` file when the cores were last counted.
    online_cpu_list: Option<String>,
}

impl Source for TopologySource {
    const NAME: &'static str = "topology";

    fn get_period_seconds(&self) -> f64 {
        SLOW_PERIOD_SECONDS
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        // `count_cores_in_sysfs` reads two files per CPU, so recount only if `online_cpu_list` has changed.
        let online_cpu_list = context.read_value(&format!("{CPU_DIRECTORY}/online"));
        if online_cpu_list.is_some() && online_cpu_list == self.online_cpu_list && !context.hints.reads_all_files {
            return Ok(());
        }
        self.online_cpu_list = None;
        self.physical_core_count = match count_cores_in_sysfs(context)? {
            0 => count_cores_in_cpuinfo(&context.read_file(CPUINFO_PATH)?)
                .ok_or_else(|| SourceError::from_unparsable_file(CPUINFO_PATH))?,
            core_count => core_count,
        };
        self.online_cpu_list = online_cpu_list;
        Ok(())
    }
}

fn count_cores_in_sysfs(context: &mut ReadContext) -> Result<usize, SourceError> {
    let mut cores = BTreeSet::new();
    for name in context.list_directory(CPU_DIRECTORY)? {
        if name.strip_prefix("cpu").is_some_and(|number| number.parse::<u32>().is_ok()) {
            // An offline CPU has no `topology` directory.
            let mut read_id =
                |file_name| context.read_optional_value::<i64>(&format!("{CPU_DIRECTORY}/{name}/topology/{file_name}"));
            cores.extend(read_id("physical_package_id")?.zip(read_id("core_id")?));
        }
    }
    Ok(cores.len())
}

/// Returns `None` if `text` has no CPU with both a `physical id` and a `core id`.
fn count_cores_in_cpuinfo(text: &str) -> Option<usize> {
    let cpuinfo = CpuInfo::from_buf_read(text.as_bytes()).ok()?;
    let get_core = |cpu_index| cpuinfo.get_field(cpu_index, "physical id").zip(cpuinfo.get_field(cpu_index, "core id"));
    let cores: BTreeSet<_> = (0..cpuinfo.num_cores()).filter_map(get_core).collect();
    (!cores.is_empty()).then_some(cores.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::test_support::read_source;

    #[test]
    fn cpuinfo_counts_distinct_socket_and_core_pairs() {
        let blocks = (0..8).map(|cpu| {
            format!("processor\t: {cpu}\nphysical id\t: {}\ncore id\t\t: {}\npower management:\n\n", cpu / 4, cpu % 2)
        });
        assert_eq!(count_cores_in_cpuinfo(&blocks.collect::<String>()), Some(4));
    }

    #[test]
    fn cpuinfo_without_core_ids_has_no_count() {
        for text in ["", "\n", "garbage", "processor\t: 0\nBogoMIPS\t: 50.00\n\n"] {
            assert_eq!(count_cores_in_cpuinfo(text), None, "expected no core count for cpuinfo {text:?}");
        }
    }

    #[test]
    fn cores_are_recounted_only_if_online_cpus_change() {
        let mut topology = TopologySource::default();
        for (online_cpu_list, second_core_id, expected_count) in [("0-1", "0", 1), ("0-1", "1", 1), ("0-2", "1", 2)] {
            let files = [
                ("sys/devices/system/cpu/online", online_cpu_list),
                ("sys/devices/system/cpu/cpu0/topology/physical_package_id", "0"),
                ("sys/devices/system/cpu/cpu0/topology/core_id", "0"),
                ("sys/devices/system/cpu/cpu1/topology/physical_package_id", "0"),
                ("sys/devices/system/cpu/cpu1/topology/core_id", second_core_id),
            ];
            read_source(&mut topology, &files);
            assert_eq!(topology.physical_core_count, expected_count, "core count with online CPUs {online_cpu_list}");
        }
    }
}
