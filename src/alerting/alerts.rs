//! The alerts of the rules, with the properties that a site can change.

/// Whether an `[[exempt]]` table applies to an alert.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExemptionPolicy {
    /// The alert is about shared storage or about Prometheus, so no node can be exempt.
    Never,
    /// The table applies only if its `alerts` key names the alert.
    IfNamed,
    /// The alert is about the speed of a node's jobs, so a table without `alerts` applies too.
    ByDefault,
}

/// The defaults of one alert.
#[derive(Clone, Copy)]
pub struct AlertDefinition {
    /// The name of the alert in Prometheus.
    pub name: &'static str,
    /// The time for which the fault must last. `None` if the alert has no duration of its own.
    pub duration_minutes: Option<u64>,
    pub exemption_policy: ExemptionPolicy,
}

impl AlertDefinition {
    pub fn accepts_exemptions(&self) -> bool {
        self.exemption_policy != ExemptionPolicy::Never
    }
}

const fn define_alert(
    name: &'static str,
    duration_minutes: Option<u64>,
    exemption_policy: ExemptionPolicy,
) -> AlertDefinition {
    AlertDefinition { name, duration_minutes, exemption_policy }
}

/// All alerts, in the order of the rule file. A stall pages after 2 minutes, which is longer than a failover.
pub const ALERTS: [AlertDefinition; 27] = {
    use ExemptionPolicy::{ByDefault, IfNamed, Never};
    [
        // This alert has the duration of `IoregimeTargetStalled`.
        define_alert("IoregimeServerStalled", None, Never),
        define_alert("IoregimeTargetStalled", Some(2), Never),
        define_alert("IoregimeFileSystemStalled", Some(2), Never),
        define_alert("IoregimePoolSuspended", Some(2), Never),
        define_alert("IoregimeHealthCheckFailed", Some(2), IfNamed),
        define_alert("IoregimeTargetSlow", Some(2), Never),
        define_alert("IoregimeCanaryStalled", Some(2), Never),
        define_alert("IoregimeNodeStalled", Some(2), IfNamed),
        define_alert("IoregimeThroughputPerCoreDropped", Some(3), ByDefault),
        define_alert("IoregimeJobsLosingTime", Some(3), ByDefault),
        define_alert("IoregimeTargetMissing", Some(5), Never),
        define_alert("IoregimeTargetFull", Some(2), Never),
        define_alert("IoregimeTargetFilling", Some(30), Never),
        define_alert("IoregimeEviction", None, IfNamed),
        define_alert("IoregimeConditionPersists", Some(5), IfNamed),
        define_alert("IoregimeCanaryStreamDropped", None, ByDefault),
        define_alert("IoregimeCanaryFailing", Some(5), IfNamed),
        define_alert("IoregimeCanarySlow", Some(10), ByDefault),
        define_alert("IoregimeBelowFloorPerCore", Some(5), ByDefault),
        define_alert("IoregimeSaturated", Some(15), ByDefault),
        define_alert("IoregimeImportLost", Some(5), IfNamed),
        define_alert("IoregimeTuningDrift", Some(15), IfNamed),
        define_alert("IoregimeBlind", Some(5), IfNamed),
        define_alert("IoregimeAbsent", Some(5), IfNamed),
        define_alert("IoregimeNotScraped", Some(5), Never),
        define_alert("IoregimeScrapedTooSeldom", Some(10), Never),
        define_alert("IoregimeReloadFailed", Some(5), IfNamed),
    ]
};
