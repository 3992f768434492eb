//! What an item's subagent has been told so far, and has answered.

use crate::store::StoreError;
use crate::store::event::AttemptEnd;
use crate::store::journal::Journal;
use crate::store::ledger::Prompt;

/// How a turn ended, if it did, and what was asked next.
pub struct Exchange {
    pub end: Option<AttemptEnd>,
    pub message: String,
    pub were_edits_discarded: bool,
}

/// One exchange for each follow-up since the item was given its task, oldest first.
pub fn exchanges(journal: &Journal, index: usize) -> Result<Vec<Exchange>, StoreError> {
    let turns = journal.ledger.items[index].turns();
    let mut exchanges = Vec::new();
    for (before, turn) in turns.clone().zip(turns.skip(1)) {
        match &turn.prompt {
            Prompt::Task => exchanges.clear(),
            Prompt::FollowUp(follow_up) => exchanges.push(Exchange {
                end: journal.attempt_at(before.end_at)?,
                message: follow_up.message.to_string(),
                were_edits_discarded: follow_up.were_edits_discarded,
            }),
        }
    }
    Ok(exchanges)
}
