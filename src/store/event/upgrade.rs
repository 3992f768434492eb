//! The one place that knows what earlier releases wrote. Every record passes through it as it is
//! decoded, so the rest of the program sees only today's form.

use super::{AgentSummary, AttemptEnd, JournalEvent};
use crate::domain::outcome::{Cause, Reason, Verdict};
use crate::domain::text::list;

/// Brings the event up to date, and returns any event that today's writer would add after it.
pub fn upgrade(event: &mut JournalEvent) -> Option<JournalEvent> {
    match event {
        JournalEvent::AttemptEnded(end) => upgrade_failure(end),
        JournalEvent::PassStarted(pass) => {
            // `hold` could be set for single items, and now belongs to the run.
            pass.spec.hold |= pass.overrides.hold;
            pass.agents.iter_mut().for_each(name_account);
            if !pass.reopens.is_empty() {
                return Some(JournalEvent::Requeued { indexes: std::mem::take(&mut pass.reopens) });
            }
        }
        _ => {}
    }
    None
}

fn upgrade_failure(end: &mut AttemptEnd) {
    let has_changes = end.outcome.changes.is_some();
    let Verdict::Failed(failure) = &mut end.outcome.verdict else { return };
    // A merge conflict is a second verdict on an attempt, and was not always marked as one.
    end.replaces_verdict |= failure.reason == Reason::Conflict && has_changes;
    // Before failures had a cause, only their text told which program had timed out.
    if failure.reason == Reason::Timeout && failure.detail.starts_with("verify ") {
        failure.cause.get_or_insert(Cause::CheckTimeout);
    }
}

fn name_account(agent: &mut AgentSummary) {
    agent.account.get_or_insert_with(|| {
        if !agent.keys.is_empty() {
            format!("key {}", list(&agent.keys, 100))
        } else if agent.access.is_some() && !agent.has_base_url {
            "the CLI's stored login".into()
        } else {
            "no key or login from this server".into()
        }
    });
}
