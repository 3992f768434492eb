//! What the reports of `items_command` mean for a run: for one item, for the next round, and for
//! the edits that have accumulated. A checker stops at the first phase that fails, so a lower count
//! proves nothing until it is zero.

mod next_round;
mod verdicts;

pub use self::next_round::{first_survey, next_round};
pub use self::verdicts::{judge_item, obstacle_to_landing};
