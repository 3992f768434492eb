//! What a reviewer is asked. It gets none of the author's conversation.

use super::placeholders::Placeholders;
use super::prompt;
use crate::domain::request::TaskSpec;
use crate::domain::{patch, template};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::views::conversation;

const FRAME: &str = include_str!("../../prompts/review.md").trim_ascii();
/// About 100,000 tokens. Nothing is cut to fit, since what was not read must not be approved.
pub const MAX_REVIEWED_BYTES: usize = 400_000;

/// What the author made.
pub struct Authored {
    pub answer: String,
    pub diff: String,
}

impl Authored {
    /// The diff has the item's earlier turns too.
    pub fn of(journal: &Journal, index: usize) -> Result<Self, StoreError> {
        let answer = journal.last_attempt(index)?.map(|end| end.outcome.checked_text());
        let state = &journal.ledger.items[index];
        let applied = state.applied_edits().map(|applied| &applied.changes);
        let turns = applied.chain(state.latest_changes()).map(|it| journal.changes_at(Some(it)));
        let patch = journal.patch_of(&turns.collect::<Result<Vec<_>, _>>()?)?;
        // A very long text file is stored as a binary patch, which would be shown as one line.
        let diff = if patch.len() > 4 * MAX_REVIEWED_BYTES {
            String::from_utf8_lossy(&patch).into_owned()
        } else {
            patch::readable(&patch)
        };
        Ok(Self { answer: answer.unwrap_or_default(), diff })
    }

    pub fn bytes(&self) -> usize {
        self.answer.len() + self.diff.len()
    }
}

pub fn prompt(
    journal: &Journal,
    index: usize,
    spec: &TaskSpec,
    authored: &Authored,
) -> Result<String, StoreError> {
    let item = journal.item(index)?;
    let placeholders = Placeholders::new(&journal.ledger.header.columns);
    let mut blocks = vec![
        ("task", prompt::for_item(spec, &placeholders, &item)),
        ("item", item.full_text(&journal.ledger.header.columns).into_owned()),
    ];
    for exchange in conversation::exchanges(journal, index)? {
        blocks.push(("follow-up to the task", placeholders.fill(&exchange.message, &item)));
    }
    blocks.push(("answer", authored.answer.clone()));
    if spec.edit {
        let diff = Some(authored.diff.trim_end_matches('\n')).filter(|diff| !diff.is_empty());
        blocks.push(("diff", diff.unwrap_or("No file was changed.").to_owned()));
    }
    let tag = prompt::data_tag();
    let wrap =
        |(kind, text): &(&str, String)| format!("\n<{tag} kind=\"{kind}\">\n{text}\n</{tag}>\n");
    let blocks: String = blocks.iter().map(wrap).collect();
    let instruction = placeholders.fill(spec.review.as_deref().unwrap_or_default(), &item);
    Ok(template::fill(FRAME, |name| {
        Some(match name {
            "instruction" => instruction.as_str().into(),
            "blocks" => blocks.as_str().into(),
            _ => tag.as_str().into(),
        })
    }))
}
