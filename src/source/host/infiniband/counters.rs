//! Finds and reads the byte counters of an RDMA port, whose files and unit depend on the driver.

use std::sync::Arc;

use crate::source::{ReadContext, SourceError};
use crate::util::ReadWrite;

/// The value at which a 32-bit counter of the performance management agent (PMA) stops.
const SATURATED_PMA_VALUE: u64 = u32::MAX as u64;

/// The files that count the traffic of a port, relative to its directory. The files of one direction are summed.
#[derive(Debug)]
pub struct CounterFiles {
    /// The paths, with those of the received traffic as `read`.
    paths: ReadWrite<&'static [&'static str]>,
    /// Whether the PMA provides the counters, in a unit of several bytes. Other counters are in bytes.
    is_pma: bool,
}

/// The known sets of counters, in order of preference.
static COUNTER_FILES: [CounterFiles; 5] = [
    // Older Mellanox OFED has these beside 32-bit counters under `counters`.
    CounterFiles {
        paths: ReadWrite::new(&["counters_ext/port_rcv_data_64"], &["counters_ext/port_xmit_data_64"]),
        is_pma: true,
    },
    CounterFiles { paths: ReadWrite::new(&["counters/port_rcv_data"], &["counters/port_xmit_data"]), is_pma: true },
    // efa (`efa_verbs.c`, from Linux 5.3) and bnxt_re (`hw_counters.c`, Linux 6.1).
    CounterFiles { paths: ReadWrite::new(&["hw_counters/rx_bytes"], &["hw_counters/tx_bytes"]), is_pma: false },
    // irdma (`verbs.c`, Linux 6.1).
    CounterFiles {
        paths: ReadWrite::new(
            &["hw_counters/ip4InOctets", "hw_counters/ip6InOctets"],
            &["hw_counters/ip4OutOctets", "hw_counters/ip6OutOctets"],
        ),
        is_pma: false,
    },
    // erdma (`erdma_verbs.c`), which has these counters only after Linux 6.1.
    CounterFiles {
        paths: ReadWrite::new(&["hw_counters/hw_rx_bytes_cnt"], &["hw_counters/hw_tx_bytes_cnt"]),
        is_pma: false,
    },
];

impl CounterFiles {
    /// Returns the first set of which the port in `directory` provides a counter, and the result of
    /// [`Self::read_bytes`].
    pub fn find_and_read(
        context: &mut ReadContext,
        directory: &str,
        pma_unit_bytes: u64,
    ) -> Option<(&'static Self, ReadWrite<Option<u64>>)> {
        COUNTER_FILES.iter().find_map(|files| {
            let bytes = files.read_bytes(context, directory, pma_unit_bytes);
            (bytes.read.is_some() || bytes.write.is_some()).then_some((files, bytes))
        })
    }

    /// Returns the raw byte count of each direction, or `None` for a direction without a valid counter. Records read
    /// and parse errors in `context`.
    pub fn read_bytes(
        &self,
        context: &mut ReadContext,
        directory: &str,
        pma_unit_bytes: u64,
    ) -> ReadWrite<Option<u64>> {
        let unit_bytes = if self.is_pma { pma_unit_bytes } else { 1 };
        self.paths.map(|paths| {
            let sum = paths.iter().try_fold(0_u64, |sum, path| {
                let value = read_counter(context, &format!("{directory}/{path}"))
                    .map_err(|error| context.record_partial_error(&Arc::new(error)))
                    .ok()??;
                (!self.is_pma || value != SATURATED_PMA_VALUE).then(|| sum.saturating_add(value))
            })?;
            Some(sum.saturating_mul(unit_bytes))
        })
    }
}

/// Returns `Ok(None)` if the file at `path` does not exist, or reads `N/A (no PMA)`.
fn read_counter(context: &mut ReadContext, path: &str) -> Result<Option<u64>, SourceError> {
    match context.read_optional_value::<String>(path)? {
        Some(text) if !text.starts_with("N/A") => {
            text.parse().map(Some).map_err(|_| SourceError::from_unparsable_file(path))
        }
        _ => Ok(None),
    }
}
