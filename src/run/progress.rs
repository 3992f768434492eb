//! What a waiting caller is told of a run.

use std::collections::BTreeMap;
use std::fmt;

use crate::domain::counts::Counts;
use crate::domain::text::{counted, list, shorten};
use crate::store::ledger::{Ledger, Phase};
use crate::store::live::activity::LiveAttempts;

const SHOWN_ACTIVITIES: usize = 3;

/// Apart from `activity`, it only ever describes what is on disk.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub counts: Counts,
    /// How the findings have fallen.
    pub findings: Option<String>,
    pub placement: Option<String>,
    /// What the first few running items are doing.
    pub activity: String,
    pub has_ended: bool,
    /// Why the journal could not be written. The journal cannot say so itself.
    pub write_error: Option<String>,
}

impl Progress {
    pub fn of(ledger: &Ledger) -> Self {
        Self {
            counts: ledger.counts(),
            findings: ledger.findings.trend(),
            placement: placement(ledger),
            ..Self::default()
        }
    }

    pub(super) fn show(&mut self, attempts: &LiveAttempts) {
        let active = attempts.iter().filter(|(_, live)| !live.activity.is_empty());
        let name =
            |index| if index < self.counts.total { format!("{index}") } else { "combine".into() };
        let lines = active.map(|(index, live)| format!("; [{}] {}", name(*index), live.activity));
        self.activity = lines.take(SHOWN_ACTIVITIES).collect();
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.counts)?;
        if let Some(findings) = &self.findings {
            write!(f, "; findings {findings}")?;
        }
        if let Some(placement) = &self.placement {
            write!(f, "; {placement}")?;
        }
        f.write_str(&self.activity)
    }
}

/// Where a run on a cluster stands, such as "2 slots queued; on n1: 0, 3; on n2: 1".
pub fn placement(ledger: &Ledger) -> Option<String> {
    let mut parts = Vec::new();
    let queued = ledger.running()?.queued_slots;
    if queued > 0 {
        parts.push(format!("{} queued", counted(queued, "slot")));
    }
    if ledger.provenance.has_nodes() {
        let mut by_node: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for index in ledger.indexes_where(|item| item.turn.phase == Phase::Running) {
            let node = ledger.provenance.node(&ledger.items[index]).unwrap_or("this machine");
            by_node.entry(node).or_default().push(index.to_string());
        }
        parts.extend(by_node.iter().map(|(node, items)| format!("on {node}: {}", list(items, 60))));
    }
    (!parts.is_empty()).then(|| shorten(&parts.join("; "), 600).into_owned())
}
