//! `diff`: the patches that a run's items made.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use crate::cli::{CliError, say};
use crate::domain::text::one_line;
use crate::domain::wire_name;
use crate::plan;
use crate::store::journal::Journal;
use crate::store::views::results::ItemResult;

#[derive(Clone, Copy, PartialEq)]
pub enum LineKind {
    File,
    Hunk,
    Added,
    Removed,
    Other,
}

impl LineKind {
    pub fn of(line: &str) -> Self {
        let marks = ["diff ", "--- a/", "+++ b/", "--- \"a/", "+++ \"b/", "--- /dev", "+++ /dev"];
        match line.chars().next() {
            _ if marks.iter().any(|mark| line.starts_with(mark)) => Self::File,
            Some('@') => Self::Hunk,
            Some('+') => Self::Added,
            Some('-') => Self::Removed,
            _ => Self::Other,
        }
    }
}

pub fn diff(dir: &Path, index: Option<usize>) -> Result<(), CliError> {
    let journal = Journal::read(dir)?;
    let total = journal.ledger.items.len();
    plan::check_indexes(index.as_slice(), total)?;
    let mut has_shown = false;
    for index in plan::selected(index.as_slice(), total) {
        let result = ItemResult::of(&journal, index)?;
        let patch = journal.patch(index)?;
        if patch.is_empty() {
            continue;
        }
        // `git apply` skips such a line.
        say(&format!(
            "# item {index}, {}: {}",
            wire_name(result.edits),
            one_line(&result.item, 80)
        ))?;
        if let Some(review) = &result.review {
            say(&format!("# {}", one_line(&review.line(), usize::MAX)))?;
        }
        if io::stdout().is_terminal() {
            say(&String::from_utf8_lossy(&patch))?;
        } else {
            io::stdout().write_all(&patch)?;
        }
        has_shown = true;
    }
    if has_shown { Ok(()) } else { say("# No files changed.") }
}
