//! What the call log says has happened lately.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use super::findings::Findings;
use crate::hosts::{self, Host};
use crate::store::call_log::{self, CallEvent};

/// Marks the log lines of the server that `doctor` starts.
pub const LABEL: &str = "doctor";
const CHECK: &str = "last calls";
const SHOWN: usize = 3;

pub fn check(state_dir: &Path, host: Option<&Host>, findings: &mut Findings) {
    let is_ours = |client: &Option<String>| {
        let caller = client.as_deref().and_then(hosts::recognise);
        host.is_none_or(|host| caller.is_some_and(|caller| caller.name == host.name))
    };
    let mut servers = HashSet::new();
    let mut calls = VecDeque::new();
    let read = call_log::for_each(state_dir, |record| {
        let (what, went_well) = match &record.event {
            _ if record.label.as_deref() == Some(LABEL) => return,
            CallEvent::ToolsListed { host } | CallEvent::CallReceived { host, .. }
                if is_ours(host) =>
            {
                servers.insert(record.server_id);
                return;
            }
            _ if !servers.contains(&record.server_id) => return,
            CallEvent::CallRefused { field, cause, .. } => {
                (format!("refused ({field}: {cause})"), false)
            }
            CallEvent::CallCancelled { run_id, .. } => {
                (format!("run {run_id}: the host gave up waiting"), false)
            }
            CallEvent::CallAnswered { run, .. } => {
                (format!("run {}: {}", run.run_id, run.counts), run.counts.failed == 0)
            }
            _ => return,
        };
        let line = format!("\n      {:.0} [{}] {what}", record.ts, record.description_variant);
        calls.push_front((line, went_well));
        calls.truncate(SHOWN);
    });
    if let Err(error) = read {
        let fix = "Point PARALLEL_STATE_DIR at a folder that you can write.";
        return findings.fail(CHECK, error, fix);
    }
    let lines: String = calls.iter().map(|(line, _)| line.as_str()).collect();
    match calls.front() {
        Some((_, true)) => findings.ok(CHECK, format!("newest first{lines}")),
        Some((_, false)) => {
            let fix = "The cause is above, or in `parallel-subagents show RUN`.";
            findings.warn(CHECK, format!("newest first{lines}"), fix);
        }
        None if servers.is_empty() => {
            let fix = "Restart the host, and run this again.";
            findings.warn(CHECK, "no host has listed the tool yet", fix);
        }
        None => findings.warn(
            CHECK,
            format!("the tool was listed in {} sessions and never called", servers.len()),
            "Fix any warning above, add the rule with `install --rules`, or name the tool in your prompt.",
        ),
    }
}
