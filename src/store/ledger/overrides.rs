//! The arguments that retries have sent for single items. One call may send a long task or a schema
//! for thousands of items, so each distinct set is stored once, and an item has its id.

use crate::domain::request::{ItemOverrides, TaskSpec};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OverridesId(u32);

#[derive(Debug, Clone, Default)]
pub struct Overrides(Vec<Entry>);

#[derive(Debug, Clone)]
struct Entry {
    overrides: ItemOverrides,
    /// The run's spec with those overrides.
    spec: TaskSpec,
}

impl Overrides {
    pub fn get(&self, id: OverridesId) -> &ItemOverrides {
        &self.0[id.0 as usize].overrides
    }

    pub(super) fn spec(&self, id: OverridesId) -> &TaskSpec {
        &self.0[id.0 as usize].spec
    }

    pub(super) fn add(&mut self, overrides: ItemOverrides, run_spec: &TaskSpec) -> OverridesId {
        let known = self.0.iter().rposition(|entry| entry.overrides == overrides);
        let position = known.unwrap_or_else(|| {
            let spec = run_spec.clone().overridden_by(overrides.clone().into());
            self.0.push(Entry { overrides, spec });
            self.0.len() - 1
        });
        OverridesId(position as u32)
    }

    pub(super) fn on_new_run_spec(&mut self, run_spec: &TaskSpec) {
        for entry in &mut self.0 {
            entry.spec = run_spec.clone().overridden_by(entry.overrides.clone().into());
        }
    }
}
