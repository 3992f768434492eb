//! What a checker reports, and how two of its reports differ.

pub mod cheats;
mod json;
mod pytest;
pub mod report;
mod text;

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::cells::Cells;
use super::digest;
use super::item::Item;
use super::text::{counted, cut_middle};

/// The columns of an item that is a file with findings.
pub const COLUMNS: [&str; 2] = ["item", "findings"];
const MAX_FINDING_BYTES: usize = 4000;
const MAX_CELL_BYTES: usize = 16_000;
/// With 48 bits, two messages in one file are all but certain to differ.
const ID_DIGITS: usize = 12;

/// Turns a path as a checker printed it into a path from the project, if it is a project file.
pub type Locate<'a> = dyn FnMut(&str) -> Option<String> + 'a;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The same for a finding whose line has moved.
    pub id: String,
    /// As the checker printed it, with its notes.
    pub text: String,
}

/// A finding as a parser reads it.
struct Located {
    file: String,
    /// The line and the column, as printed.
    place: String,
    message: String,
    text: String,
}

impl Located {
    fn finding(&self) -> Finding {
        static PLACES: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"(?i-u)\blines? \d+|:\d+(:\d+)?\b|\(\d+,\d+\)").ok());
        // Some checkers pad their messages to the width of the longest.
        let mut message = self.message.split_whitespace().collect::<Vec<_>>().join(" ");
        if let Some(places) = &*PLACES {
            message = places.replace_all(&message, "").into_owned();
        }
        let mut id = digest(message.as_bytes());
        id.truncate(ID_DIGITS);
        Finding { id, text: cut_middle(self.text.trim_end(), MAX_FINDING_BYTES).into_owned() }
    }
}

/// By file, in the order that they were printed.
pub type Findings = BTreeMap<String, Vec<Finding>>;

/// The ids of each file's findings, sorted. This is what a run stores of a report.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FindingIds(pub BTreeMap<String, Vec<String>>);

impl FindingIds {
    pub fn of(findings: &Findings) -> Self {
        let sorted_ids = |own: &Vec<Finding>| {
            let mut ids: Vec<_> = own.iter().map(|finding| finding.id.clone()).collect();
            ids.sort_unstable();
            ids
        };
        Self(findings.iter().map(|(file, own)| (file.clone(), sorted_ids(own))).collect())
    }

    pub fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    pub fn in_file(&self, file: &str) -> &[String] {
        self.0.get(file).map_or(&[], Vec::as_slice)
    }

    /// The file's findings that are not among these. A third copy of one that is here twice is new.
    pub fn new_among<'a>(&self, file: &str, findings: &'a [Finding]) -> Vec<&'a Finding> {
        let mut known = copies(self.in_file(file));
        findings.iter().filter(|finding| !take_copy(&mut known, &finding.id)).collect()
    }

    /// Whether one of these findings is not in the later report.
    pub fn has_any_gone(&self, later: &Self) -> bool {
        self.0.iter().any(|(file, ids)| {
            let mut left = copies(later.in_file(file));
            ids.iter().any(|id| !take_copy(&mut left, id))
        })
    }
}

fn copies(ids: &[String]) -> HashMap<&str, usize> {
    let mut counts = HashMap::new();
    for id in ids {
        *counts.entry(id.as_str()).or_default() += 1;
    }
    counts
}

fn take_copy(counts: &mut HashMap<&str, usize>, id: &str) -> bool {
    let Some(count) = counts.get_mut(id).filter(|count| **count > 0) else { return false };
    *count -= 1;
    true
}

/// As many findings as fit, and at least one, then a count of the rest.
pub fn listed<'a>(findings: impl IntoIterator<Item = &'a Finding>, bytes: usize) -> String {
    let mut findings = findings.into_iter().peekable();
    let mut text = String::new();
    if let Some(first) = findings.next() {
        text += &cut_middle(&first.text, bytes);
    }
    while let Some(next) = findings.next_if(|next| text.len() + next.text.len() < bytes) {
        text.extend(["\n", &next.text]);
    }
    match findings.count() {
        0 => text,
        rest => format!("{text}\n… and {}", counted(rest, "more finding")),
    }
}

/// The findings are the item's element, so a task that does not name them gets them appended.
pub fn item(file: &str, findings: &[Finding]) -> Item {
    let cells = Cells::from_iter([file.to_owned(), listed(findings, MAX_CELL_BYTES)]);
    Item { cells, element: vec![1], ..Item::from_text(file) }
}

/// The text of the item's findings, if it is a file with findings.
pub fn text_of(item: &Item) -> Option<&str> {
    (item.element == [1] && item.text.as_deref() == Some(item.cell(0))).then(|| item.cell(1))
}
