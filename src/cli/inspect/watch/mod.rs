//! `watch`: a run as it goes. A terminal gets a screen to steer it from, and a pipe gets lines.

mod app;
mod draw;
mod lines;
mod operator;
mod pager;
mod screen;
mod watched;

use std::io::{self, IsTerminal};
use std::path::Path;

use self::watched::Watched;
use super::wording;
use crate::cli::{Success, say};
use crate::config::Settings;
use crate::domain::counts::Status;
use crate::reply::summary_text;

pub fn watch(dir: &Path, is_plain: bool, settings: &Settings) -> Success {
    let has_screen = !is_plain
        && io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    let mut run = Watched::open(dir)?;
    if has_screen {
        screen::show(&mut run, settings)?;
        run.advance()?;
    } else {
        lines::follow(&mut run)?;
    }
    run.summary.iter().try_for_each(|summary| say(&summary_text(summary)))?;
    let id = &run.journal().id;
    let ledger = run.ledger();
    say(&format!("Run {id} {}: {}", wording::state(ledger), lines::tally(ledger)))?;
    let counts = ledger.counts();
    let lacks_summary = run.summary.as_ref().is_some_and(|it| it.status != Status::Completed);
    Ok(ledger.is_running() || (counts.completed == counts.total && !lacks_summary))
}
