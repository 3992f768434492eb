//! `show RUN`: where a run stands, and its items.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use jiff::Timestamp;
use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::wording;
use crate::cli::{CliError, say, table};
use crate::domain::is_default;
use crate::domain::outcome::Usage;
use crate::store::StoreError;
use crate::store::call_log::RunSummary;
use crate::store::event::AgentSummary;
use crate::store::journal::Journal;
use crate::store::views::results;
use crate::store::views::summary::Summary;

/// A run without its items.
#[derive(Serialize)]
pub struct Overview {
    #[serde(flatten)]
    pub run: RunSummary,
    pub project: String,
    created: Timestamp,
    updated: Timestamp,
    description_variant: String,
    #[serde(skip_serializing_if = "is_default")]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    refreshes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    agents: Vec<AgentSummary>,
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Usage,
    warnings: Vec<String>,
}

impl Overview {
    pub fn of(journal: &Journal) -> Result<Self, StoreError> {
        let ledger = &journal.ledger;
        Ok(Self {
            run: journal.run_summary(),
            project: ledger.header.project.display().to_string(),
            created: ledger.created,
            updated: ledger.updated,
            description_variant: ledger.pass.description_variant.clone(),
            task: ledger.pass.spec.task.clone(),
            refreshes: ledger.header.refreshes.clone(),
            summary: Summary::of(journal)?,
            agents: ledger.pass.agents.clone(),
            usage: ledger.usage.get(),
            warnings: ledger.warnings.texts().collect(),
        })
    }
}

pub fn show(dir: &Path, json: bool) -> Result<(), CliError> {
    let journal = Journal::read(dir)?;
    if json {
        return Ok(print_json(Overview::of(&journal)?, &journal)?);
    }
    let ledger = &journal.ledger;
    say(&format!("Run {} {}: {}", journal.id, wording::state(ledger), ledger.counts()))?;
    say(&(wording::about(ledger, Summary::of(&journal)?.as_ref()).join("\n") + "\n"))?;
    if ledger.items.is_empty() {
        return say(wording::NO_ITEMS);
    }
    table::print_results(&journal, (0..journal.ledger.items.len()).collect())?;
    say(&format!("\n`show {} INDEX` prints an item's attempts.", journal.id))
}

/// Streamed, since all of a run's answers may not fit in memory.
fn print_json(overview: Overview, journal: &Journal) -> io::Result<()> {
    #[derive(Serialize)]
    struct Whole<'a> {
        #[serde(flatten)]
        overview: Overview,
        #[serde(serialize_with = "each_result")]
        items: &'a Journal,
    }
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut out, &Whole { overview, items: journal })?;
    writeln!(out)?;
    out.flush()
}

fn each_result<S: Serializer>(journal: &Journal, serializer: S) -> Result<S::Ok, S::Error> {
    let mut items = serializer.serialize_seq(None)?;
    for result in results::all(journal) {
        items.serialize_element(&result.map_err(S::Error::custom)?)?;
    }
    items.end()
}
