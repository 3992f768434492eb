//! Aligned columns for the terminal.

use super::{CliError, say};
use crate::domain::text::one_line;
use crate::domain::wire_name;
use crate::store::journal::Journal;
use crate::store::views::results::ItemResult;

/// Nobody reads a longer table, and the results file has the rest.
const MAX_ROWS: usize = 1000;

pub fn print(header: &[&str], mut rows: Vec<Vec<String>>) -> Result<(), CliError> {
    rows.insert(0, header.iter().map(|name| (*name).to_owned()).collect());
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..header.len()).map(width).collect();
    rows.iter().try_for_each(|row| {
        let cells: Vec<String> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        say(cells.join("  ").trim_end())
    })
}

pub fn print_results(journal: &Journal, indexes: Vec<usize>) -> Result<(), CliError> {
    let has_agents = journal.ledger.provenance.has_several_agents();
    let mut rows = Vec::new();
    for index in indexes.iter().take(MAX_ROWS) {
        let item = ItemResult::of(journal, *index)?;
        let status = wire_name(item.status);
        let status = match item.reason {
            Some(reason) => format!("{status} ({})", wire_name(reason)),
            None if item.earlier_task => format!("{status} (earlier task)"),
            None if item.reused => format!("{status} (reused)"),
            None => status,
        };
        let mut row = vec![item.index.to_string(), status, item.attempts.to_string()];
        if has_agents {
            row.push(one_line(item.agent.as_deref().unwrap_or_default(), 20));
        }
        row.push(one_line(&item.item, 32));
        row.push(one_line(item.detail.as_ref().unwrap_or(&item.answer), 80));
        rows.push(row);
    }
    let agent: &[&str] = if has_agents { &["AGENT"] } else { &[] };
    print(&[&["#", "STATUS", "TRIES"], agent, &["ITEM", "ANSWER"]].concat(), rows)?;
    match indexes.len().saturating_sub(MAX_ROWS) {
        0 => Ok(()),
        more => say(&format!("… and {more} more")),
    }
}
