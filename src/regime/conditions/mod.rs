//! Reads each `Sample`, and yields the conditions that hold. Each submodule covers one area.

mod fabric;
mod lustre;
mod redundancy;

use super::adapters::AdapterContext;
use super::condition::Condition;

/// The state of all conditions between samples.
#[derive(Debug, Default)]
pub struct ConditionTracker {
    lustre: lustre::LustreConditions,
    fabric: fabric::FabricConditions,
}

impl ConditionTracker {
    /// Returns the conditions that hold in the sample of `context`, the most urgent first.
    pub fn list_conditions(&mut self, context: &AdapterContext) -> Vec<Condition> {
        let mut conditions = Vec::new();
        self.lustre.add_conditions(context, &mut conditions);
        self.fabric.add_conditions(context, &mut conditions);
        redundancy::add_conditions(context, &mut conditions);
        conditions.sort_by(|left, right| (left.kind, &left.resource).cmp(&(right.kind, &right.resource)));
        conditions.dedup_by(|later, earlier| later.kind == earlier.kind && later.resource == earlier.resource);
        conditions
    }
}
