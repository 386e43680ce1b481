//! Compares Lustre's tunables and a directory's stripe layout with a profile, and yields findings. Audits are
//! read-only.

mod fix;
mod inheritance;
mod layout;
mod parameters;
mod profile;
mod profile_file;
mod tunables;

pub use inheritance::{LayoutError, LayoutSources, ResolvedLayout, StripeSettings, read_default_striping, read_layout};
pub use layout::audit_layout;
pub use profile::AuditProfile;
pub use tunables::{TunableValue, audit_tunables, read_tunables};

use serde::{Deserialize, Serialize};

/// The result of checking one profile rule against all devices that have the same parameter value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditFinding {
    /// The rule's parameter pattern, such as `osc.*.max_dirty_mb` or `layout.stripe_count`.
    pub parameter: String,
    /// The expected value or range, in the unit in which Lustre reports the parameter.
    pub expected: String,
    /// The parameter value read from the devices, or `None` if the read failed.
    pub actual: Option<String>,
    /// Whether `actual` satisfies the rule.
    #[serde(rename = "ok")]
    pub is_compliant: bool,
    /// The number of devices on which `parameter` has the value `actual`.
    #[serde(rename = "devices")]
    pub device_count: usize,
    /// The name of one of the devices, or the directory of a layout rule.
    #[serde(rename = "example")]
    pub example_device: String,
    /// The error message, if reading `parameter` failed.
    #[serde(rename = "problem")]
    pub read_error: Option<String>,
    /// Shell lines that fix a mismatch. A command is commented out, after a line with the reason, if Lustre would
    /// reject the value or if the command would disable checksums or replace a composite layout.
    #[serde(rename = "fix")]
    pub fix_lines: Vec<String>,
}

impl AuditFinding {
    /// Returns whether `actual` is `Some` and `is_compliant` is false.
    pub fn is_mismatch(&self) -> bool {
        !self.is_compliant && self.actual.is_some()
    }
}
