//! A line for each attempt that ends, and for each change in the counts.

use super::watched::{POLL, Watched};
use super::wording;
use crate::cli::{CliError, say};
use crate::domain::counts::Status;
use crate::domain::is_default;
use crate::domain::outcome::Verdict;
use crate::domain::text::one_line;
use crate::run::progress::placement;
use crate::store::StoreError;
use crate::store::event::JournalEvent;
use crate::store::journal::Journal;
use crate::store::ledger::Ledger;

pub fn follow(run: &mut Watched) -> Result<(), CliError> {
    if run.ledger().is_running() {
        say(&format!("Watching run {}. Ctrl-C leaves it running.", run.journal().id))?;
    }
    let mut last_tally = String::new();
    while run.ledger().is_running() {
        let tally = tally(run.ledger());
        if tally != last_tally {
            say(&tally)?;
            last_tally = tally;
        }
        std::thread::sleep(POLL);
        let mut news = Vec::new();
        run.advance_with(|event| news.extend(ending(event)))?;
        for (index, what) in news {
            say(&item_line(run.journal(), index, &what)?)?;
        }
    }
    Ok(())
}

/// The item whose attempt this event ends, and how.
fn ending(event: &JournalEvent) -> Option<(usize, String)> {
    let JournalEvent::AttemptEnded(end) = event else { return None };
    let what = match &end.outcome.verdict {
        Verdict::Completed => "completed".to_owned(),
        Verdict::Cancelled => "cancelled".to_owned(),
        Verdict::Failed(failure) => {
            let again = if end.will_retry { ", to be tried again" } else { "" };
            wording::with_reason(Status::Failed, Some(failure.reason)) + again
        }
    };
    Some((end.index, what))
}

fn item_line(journal: &Journal, index: usize, what: &str) -> Result<String, StoreError> {
    if let Some(part) = index.checked_sub(journal.ledger.items.len()) {
        return Ok(format!("[summary, part {part}] {what}"));
    }
    let item = journal.item(index)?;
    let node = journal
        .ledger
        .provenance
        .node(&journal.ledger.items[index])
        .map(|node| format!(" on {node}"))
        .unwrap_or_default();
    Ok(format!(
        "[{index}] {what}{node}: {}",
        one_line(&item.text(&journal.ledger.header.columns), 50)
    ))
}

pub fn tally(ledger: &Ledger) -> String {
    let usage = (!is_default(&ledger.usage.get())).then(|| ledger.usage.get().to_string());
    [Some(ledger.counts().to_string()), usage, placement(ledger)]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("; ")
}
