//! Which command a run's edits have to pass together before they land.

use serde::{Deserialize, Serialize};

use crate::domain::request::TaskSpec;
use crate::plan::placeholders::Placeholders;
use crate::store::ledger::Ledger;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Gate {
    #[default]
    None,
    /// A `verify` with no placeholder. It may read an item's answer, so it cannot run without one.
    Verify,
    VerifyAll,
    /// `items_command` alone. With either of the others, it has to pass as well.
    Findings,
}

impl Gate {
    /// Whether the gate is `verify` or `verify_all`. Unlike findings, those hold for `apply` too.
    pub fn is_verify_command(self) -> bool {
        matches!(self, Self::Verify | Self::VerifyAll)
    }

    /// The run's own gate, which an item's overrides never change.
    pub fn of_run(ledger: &Ledger) -> Self {
        Self::of(&ledger.pass.spec, ledger)
    }

    /// In a run with no gate, a `verify` that a retry gave to all of these items serves as one.
    pub fn for_items(ledger: &Ledger, mut indexes: impl Iterator<Item = usize>) -> Self {
        let run_gate = Self::of_run(ledger);
        if run_gate != Self::None {
            return run_gate;
        }
        let Some(first) = indexes.next() else { return Self::None };
        let spec = ledger.spec_for(first);
        let is_shared = indexes.all(|index| ledger.spec_for(index).verify == spec.verify);
        if is_shared { Self::of(spec, ledger) } else { Self::None }
    }

    fn of(spec: &TaskSpec, ledger: &Ledger) -> Self {
        let placeholders = Placeholders::new(&ledger.header.columns);
        if !spec.edit || ledger.items.is_empty() {
            Self::None
        } else if spec.verify_all.is_some() {
            Self::VerifyAll
        } else if spec.verify.as_ref().is_some_and(|verify| !placeholders.are_used_by(verify)) {
            Self::Verify
        } else if ledger.findings_command().is_some() {
            Self::Findings
        } else {
            Self::None
        }
    }
}
