//! What one server's call log shows of a trial. Every line counts, from every start of the server.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::domain::counts::Counts;
use crate::domain::outcome::{Exchange, Reason};
use crate::mcp::stand_in;
use crate::store::StoreError;
use crate::store::call_log::{self, CallEvent};
use crate::store::history::History;
use crate::store::runs::RunStore;

#[derive(Default)]
pub struct Evidence {
    /// The description and instructions of each start.
    pub served: Vec<(String, Option<String>)>,
    pub was_listed: bool,
    pub received: usize,
    /// The field and cause of each refusal.
    pub refusals: Vec<(String, String)>,
    /// Calls of a stand-in that got a result that was not empty.
    pub answered: usize,
    /// Counts are cumulative, so only a run's last line is kept.
    runs: BTreeMap<String, Counts>,
    pub failures: Vec<Reason>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Calls {
    pub total: usize,
    pub refused: usize,
    pub launched: usize,
    pub completed: usize,
}

impl Evidence {
    pub fn read(state_dir: &Path) -> Result<Self, StoreError> {
        let mut found = Self::default();
        call_log::for_each(state_dir, |record| match record.event {
            CallEvent::ServerStarted { description, instructions, .. } => {
                found.served.push((description, instructions))
            }
            CallEvent::ToolsListed { .. } => found.was_listed = true,
            CallEvent::CallReceived { .. } => found.received += 1,
            CallEvent::CallRefused { field, cause, .. } => found.refusals.push((field, cause)),
            CallEvent::StandInAnswered { is_empty, .. } => found.answered += usize::from(!is_empty),
            CallEvent::CallAnswered { run, .. } => found.runs.extend([(run.run_id, run.counts)]),
            CallEvent::RunEnded { run, failure_reasons } => {
                found.runs.insert(run.run_id, run.counts);
                found.failures.extend(failure_reasons);
            }
            CallEvent::ServerRefused { .. }
            | CallEvent::CallCancelled { .. }
            | CallEvent::RunStarted { .. } => {}
        })?;
        let consultations = state_dir.join(stand_in::RUNS_DIR);
        if consultations.exists() {
            found.add_consultations(&consultations)?;
        }
        Ok(found)
    }

    /// One counts only if the relay saw the provider answer, whatever the stand-in logged.
    fn add_consultations(&mut self, state_dir: &Path) -> Result<(), StoreError> {
        let log = Self::read(state_dir)?;
        self.answered = 0;
        for (run_id, _) in log.runs.iter().filter(|(_, counts)| counts.completed > 0) {
            let history =
                History::read(&RunStore::new(state_dir).find(run_id, state_dir)?, Some(0))?;
            let is_answer = |exchange: &Exchange| {
                exchange.status.is_some_and(|status| (200..300).contains(&status))
                    && exchange.response_bytes > 0
            };
            let outputs = history.outputs(0)?;
            self.answered +=
                usize::from(outputs.values().any(|output| output.relayed.iter().any(is_answer)));
        }
        // The host chose only the question, so no other fault may pass for its choice.
        self.failures.extend(log.failures.into_iter().map(|reason| match reason {
            Reason::Timeout | Reason::ExitCode => Reason::AgentError,
            other => other,
        }));
        let faults = log.refusals.into_iter().filter(|(field, _)| field != "items");
        self.refusals.extend(faults.map(|(field, cause)| {
            if field.starts_with("credential") {
                (field, cause)
            } else {
                ("internal".into(), format!("{field}: {cause}"))
            }
        }));
        Ok(())
    }

    /// For a stand-in, an answered call counts as one launched and completed.
    pub fn calls(&self, answered_only: bool) -> Calls {
        let sum = |count: fn(&Counts) -> usize| {
            self.runs.values().map(count).sum::<usize>() + self.answered
        };
        Calls {
            total: if answered_only { self.answered } else { self.received },
            refused: if answered_only { 0 } else { self.refusals.len() },
            launched: sum(|counts| counts.launched),
            completed: sum(|counts| counts.completed),
        }
    }
}
