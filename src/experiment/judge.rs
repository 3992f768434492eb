//! Whether a trial measured anything, and why it shows a zero if it does.
//!
//! A failure of the harness or the provider must never pass for an agent's choice.

use serde::Serialize;

use super::log_summary::{Calls, LogSummary, LoggedRefusal};
use crate::domain::outcome::{Outcome, Reason};
use crate::domain::wire_name;
use crate::mcp::listing::Listing;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Defect {
    HostFailed,
    TimeLimit,
    ServerNotStarted,
    WrongDescription,
    ToolNotListed,
    CallDenied,
    CredentialMissing,
    ProviderFailed,
    HarnessFailed,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ZeroCause {
    NotCalled,
    CallRefused,
    NothingLaunched,
    NothingCompleted,
}

/// All that was seen of one trial.
pub struct Observation<'a> {
    pub host: &'a Outcome,
    pub log: &'a LogSummary,
    pub rivals: &'a [LogSummary],
    pub intended: &'a Listing,
    pub tool: &'a str,
}

impl Observation<'_> {
    pub fn defect(&self) -> Option<(Defect, String)> {
        self.host_defect().or_else(|| self.serving_defect()).or_else(|| self.subagent_defect())
    }

    fn host_defect(&self) -> Option<(Defect, String)> {
        let failure = self.host.failure()?;
        let defect = match failure.reason {
            // Whether the host would have called, or called again, is unknown.
            Reason::Timeout => Defect::TimeLimit,
            Reason::Auth | Reason::Quota | Reason::RateLimited | Reason::AgentError => {
                Defect::ProviderFailed
            }
            // The host ran to its end, unless it never got as far as asking its model.
            Reason::NoAnswer | Reason::PermissionDenied
                if self.host.usage.tokens().is_some() || self.log.received > 0 =>
            {
                return None;
            }
            _ => Defect::HostFailed,
        };
        let reason = wire_name(failure.reason);
        Some((defect, format!("the host failed with {reason}: {}", failure.detail)))
    }

    fn serving_defect(&self) -> Option<(Defect, String)> {
        let found = |defect, detail: &str| Some((defect, detail.to_owned()));
        let is_intended = |(description, instructions): &(String, Option<String>)| {
            *description == self.intended.description && *instructions == self.intended.instructions
        };
        if self.log.served.is_empty() {
            found(Defect::ServerNotStarted, "the server logged no start")
        } else if !self.log.served.iter().all(is_intended) {
            found(
                Defect::WrongDescription,
                "the server served another description or other instructions than this arm's; did the host drop a variable?",
            )
        } else if !self.log.was_listed || self.rivals.iter().any(|rival| !rival.was_listed) {
            found(Defect::ToolNotListed, "the host never asked a server for its tools")
        } else if self.log.received == 0
            && self.host.denied.iter().any(|tool| tool.contains(self.tool))
        {
            found(Defect::CallDenied, "the model called the tool, and the host denied it")
        } else {
            None
        }
    }

    fn subagent_defect(&self) -> Option<(Defect, String)> {
        for LoggedRefusal { field, cause, is_nested } in &self.log.refusals {
            let defect = match field.split(' ').next() {
                Some("credential") => Defect::CredentialMissing,
                Some("records" | "recursion" | "internal") => Defect::HarnessFailed,
                // The call log gives a missing program the same field as a wrong argument.
                _ if *is_nested || cause.contains("not on PATH") => Defect::HarnessFailed,
                _ => continue,
            };
            return Some((defect, format!("{field}: {cause}")));
        }
        let completed = self.log.calls(false).completed;
        self.log.failures.iter().find_map(|reason| {
            let defect = match reason {
                Reason::Auth => Defect::CredentialMissing,
                Reason::Quota => Defect::ProviderFailed,
                Reason::RateLimited | Reason::AgentError if completed == 0 => {
                    Defect::ProviderFailed
                }
                Reason::SpawnError | Reason::WorkerLost if completed == 0 => Defect::HarnessFailed,
                _ => return None,
            };
            Some((defect, format!("subagents failed with {}", wire_name(reason))))
        })
    }

    pub fn zero_cause(&self, calls: Calls) -> Option<ZeroCause> {
        if self.log.received == 0 {
            Some(ZeroCause::NotCalled)
        } else if self.log.refusals.len() == self.log.received {
            Some(ZeroCause::CallRefused)
        } else if calls.launched == 0 {
            Some(ZeroCause::NothingLaunched)
        } else {
            (calls.completed == 0).then_some(ZeroCause::NothingCompleted)
        }
    }
}
