//! What the call log says has happened lately.

use std::collections::VecDeque;
use std::path::Path;

use super::{Finding, LABEL};
use crate::hosts::{self, Host};
use crate::store::call_log::{self, CallEvent};

const CHECK: &str = "last calls";
const SHOWN: usize = 3;

pub(super) fn check(state_dir: &Path, host: Option<&Host>) -> Finding {
    let is_ours = |client: &Option<String>| {
        host.is_none_or(|host| {
            client
                .as_deref()
                .and_then(hosts::recognise)
                .is_some_and(|other| other.name == host.name)
        })
    };
    let (mut servers, mut calls) = (std::collections::HashSet::new(), VecDeque::new());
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
        calls.push_front((
            format!("\n      {:.0} [{}] {what}", record.ts, record.description_variant),
            went_well,
        ));
        calls.truncate(SHOWN);
    });
    let lines: String = calls.iter().map(|(line, _)| line.as_str()).collect();
    match (read, calls.front()) {
        (Err(error), _) => {
            Finding::fail(CHECK, error, "Point PARALLEL_STATE_DIR at a folder that you can write.")
        }
        (_, Some((_, true))) => Finding::ok(CHECK, format!("newest first{lines}")),
        (_, Some(_)) => Finding::warn(
            CHECK,
            format!("newest first{lines}"),
            "The cause is above, or in `parallel-subagents show RUN`.",
        ),
        (_, None) if servers.is_empty() => Finding::warn(
            CHECK,
            "no host has listed the tool yet",
            "Restart the host, and run this again.",
        ),
        (_, None) => Finding::warn(
            CHECK,
            format!("the tool was listed in {} sessions and never called", servers.len()),
            "Fix any warning above, add the provision with `install --rules`, or name the tool in your prompt.",
        ),
    }
}
