//! `watch`: a run that another process owns, as it goes.

use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::wording;
use crate::cli::{CliError, Success, say};
use crate::domain::counts::Status;
use crate::domain::is_default;
use crate::domain::outcome::Verdict;
use crate::domain::text::one_line;
use crate::store::StoreError;
use crate::store::event::Event;
use crate::store::follower::Follower;
use crate::store::journal::Journal;

const POLL: Duration = Duration::from_millis(200);
const SHOWN_RUNNING: usize = 8;

pub fn watch(dir: &Path) -> Success {
    let mut follower = Follower::start(dir, |_, _| {})?;
    let mut screen = Screen::new();
    if follower.journal.ledger.is_running {
        say(&format!("Watching run {}. Ctrl-C leaves it running.", follower.journal.id))?;
    }
    while follower.journal.ledger.is_running {
        screen.update(&follower.journal)?;
        std::thread::sleep(POLL);
        let mut news = Vec::new();
        follower.advance(|_, record| news.extend(ending(&record.event)))?;
        for (index, what) in news {
            screen.print(&item_line(&follower.journal, index, &what)?)?;
        }
    }
    screen.bar.finish_and_clear();
    let Journal { id, ledger, .. } = &follower.journal;
    say(&format!("Run {id} {}: {}", wording::state(ledger), tally(&follower.journal)))?;
    let counts = ledger.counts();
    Ok(counts.completed == counts.total)
}

/// The item whose attempt this event ends, and how.
fn ending(event: &Event) -> Option<(usize, String)> {
    let Event::AttemptEnded(end) = event else { return None };
    let what = match &end.outcome.verdict {
        Verdict::Completed => "completed".to_owned(),
        Verdict::Cancelled => "cancelled".to_owned(),
        Verdict::Failed(failure) => {
            let again = if end.tried_again { ", to be tried again" } else { "" };
            wording::with_reason(Status::Failed, Some(failure.reason)) + again
        }
    };
    Some((end.index, what))
}

fn item_line(journal: &Journal, index: usize, what: &str) -> Result<String, StoreError> {
    let item = journal.item(index)?;
    let node = journal.ledger.node_of(index).map(|node| format!(" on {node}")).unwrap_or_default();
    Ok(format!(
        "[{index}] {what}{node}: {}",
        one_line(&item.text(&journal.ledger.header.columns), 50)
    ))
}

fn tally(Journal { ledger, .. }: &Journal) -> String {
    let usage = (!is_default(&ledger.usage)).then(|| ledger.usage.to_string());
    [Some(ledger.counts().to_string()), usage, ledger.placement()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("; ")
}

/// A terminal gets a panel that is redrawn in place; anything else gets the lines that changed.
struct Screen {
    bar: ProgressBar,
    last_tally: String,
}

impl Screen {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:48}\n{msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout());
        Self { bar: bar.with_style(style), last_tally: String::new() }
    }

    fn print(&self, line: &str) -> Result<(), CliError> {
        self.bar.suspend(|| say(line))
    }

    fn update(&mut self, journal: &Journal) -> Result<(), CliError> {
        let tally = tally(journal);
        if self.bar.is_hidden() {
            if tally != self.last_tally {
                say(&tally)?;
                self.last_tally = tally;
            }
            return Ok(());
        }
        let mut lines = vec![tally];
        let entries = journal.ledger.entries.iter().enumerate();
        let running = entries.filter(|(_, entry)| entry.status() == Status::Running);
        for (index, _) in running.take(SHOWN_RUNNING) {
            lines.push(item_line(journal, index, "running")?);
        }
        let counts = journal.ledger.counts();
        self.bar.update(|state| {
            state.set_len(counts.total as u64);
            state.set_pos(counts.settled() as u64);
        });
        self.bar.set_message(lines.join("\n"));
        Ok(())
    }
}
