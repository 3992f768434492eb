//! What one server's call log shows of a trial. Every line counts, from every start of the server.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::domain::counts::Counts;
use crate::domain::outcome::{Exchange, Reason};
use crate::mcp::mock_server;
use crate::store::StoreError;
use crate::store::call_log::{self, CallEvent};
use crate::store::runs::RunStore;
use crate::store::views::history::History;

#[derive(Default)]
pub struct LogSummary {
    /// The description and instructions of each start.
    pub served: Vec<(String, Option<String>)>,
    pub was_listed: bool,
    pub received: usize,
    pub refusals: Vec<LoggedRefusal>,
    /// Calls of a mock server that got a result that was not empty.
    pub answered: usize,
    /// Counts are cumulative, so only a run's last line is kept.
    runs: BTreeMap<String, Counts>,
    pub failures: Vec<Reason>,
}

pub struct LoggedRefusal {
    pub field: String,
    pub cause: String,
    /// Whether the refused call was a mock server's own, in which the host had no say.
    pub is_nested: bool,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Calls {
    pub total: usize,
    pub refused: usize,
    pub launched: usize,
    pub completed: usize,
}

impl LogSummary {
    pub fn read(state_dir: &Path) -> Result<Self, StoreError> {
        let mut found = Self::default();
        call_log::for_each(state_dir, |record| match record.event {
            CallEvent::ServerStarted { description, instructions, .. } => {
                found.served.push((description, instructions))
            }
            CallEvent::ToolsListed { .. } => found.was_listed = true,
            CallEvent::CallReceived { .. } => found.received += 1,
            CallEvent::CallRefused { field, cause, .. } => {
                found.refusals.push(LoggedRefusal { field, cause, is_nested: false })
            }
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
        let nested = state_dir.join(mock_server::RUNS_DIR);
        if nested.exists() {
            found.add_nested_runs(&nested)?;
        }
        Ok(found)
    }

    /// A call counts as answered only if the relay saw the provider answer, whatever the mock
    /// server logged.
    fn add_nested_runs(&mut self, state_dir: &Path) -> Result<(), StoreError> {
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
        // The host chose only the question, so no other failure may pass for its choice.
        self.failures.extend(log.failures.into_iter().map(|reason| match reason {
            Reason::Timeout | Reason::ExitCode => Reason::AgentError,
            other => other,
        }));
        let nested = log.refusals.into_iter().filter(|refusal| refusal.field != "items");
        self.refusals.extend(nested.map(|refusal| LoggedRefusal { is_nested: true, ..refusal }));
        Ok(())
    }

    /// For a mock server, an answered call counts as one launched and completed.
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
