//! Noticing that a run is set up wrong, or has broken, before it has paid for every item.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::domain::outcome::{Failure, Reason};
use crate::domain::text::head;

/// With fewer, a bad item or two would stop a good run.
const SMALLEST_WAVE: usize = 3;
/// Once items have differed, it takes this many alike in a row, since a table may have a run of bad rows.
const SMALLEST_LATER_WAVE: usize = 10;
/// Request ids and paths, which differ between like failures, tend to come later.
const COMPARED_BYTES: usize = 48;

#[derive(Serialize, Deserialize)]
pub struct CircuitBreaker {
    /// The breaker trips once this many items have failed alike in a row.
    size: usize,
    signature: Option<(Reason, String)>,
    failed: HashSet<usize>,
    /// Something has succeeded, or failed in another way, so the set-up was sound at the start.
    was_sound: bool,
    verify: Verify,
}

/// What is known of the run's `verify` command.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Verify {
    Untried,
    CannotRun,
    Runs,
}

impl CircuitBreaker {
    pub fn new(max_parallel: usize, verify_has_passed: bool) -> Self {
        Self {
            size: max_parallel.max(SMALLEST_WAVE),
            signature: None,
            failed: HashSet::new(),
            was_sound: false,
            verify: if verify_has_passed { Verify::Runs } else { Verify::Untried },
        }
    }

    pub fn passed(&mut self) {
        self.end_streak();
        self.verify = Verify::Runs;
    }

    pub fn failed(&mut self, index: usize, failure: &Failure) {
        if failure.reason == Reason::VerifyFailed {
            self.verify = Verify::Runs;
        }
        // An answer that fails its checks shows that the agent still works.
        let has_answered = !matches!(
            failure.reason,
            Reason::ExitCode
                | Reason::AgentError
                | Reason::NoAnswer
                | Reason::Timeout
                | Reason::ReviewFailed
        );
        let signature = Some((failure.reason, signature_of(failure)));
        if self.signature.is_some() && self.signature != signature {
            self.end_streak();
        }
        self.signature = signature;
        if !(self.was_sound && has_answered) {
            self.failed.insert(index);
        }
    }

    fn end_streak(&mut self) {
        self.was_sound = true;
        self.size = self.size.max(SMALLEST_LATER_WAVE);
        self.failed.clear();
    }

    /// Returns whether that is the item's doing, as it is if the command ran for another.
    pub fn verify_could_not_run(&mut self) -> bool {
        if self.verify == Verify::Untried {
            self.verify = Verify::CannotRun;
        }
        self.verify == Verify::Runs
    }

    pub fn reset_if_tripped(&mut self) {
        if self.is_tripped() {
            *self = Self::new(self.size, false);
        }
    }

    /// New items wait while this holds. Running ones and retries may still clear it.
    pub fn is_tripped(&self) -> bool {
        self.verify == Verify::CannotRun || self.failed.len() >= self.size
    }
}

/// What two failures with one cause have in common.
fn signature_of(Failure { reason, detail, .. }: &Failure) -> String {
    let (summary, output) = detail.split_once('\n').unwrap_or((detail, ""));
    let varies: fn(&str) -> bool = match reason {
        // Paths and times vary. Other numbers are what tells one failed assertion from another.
        Reason::VerifyFailed => {
            |word| word.contains('/') || (word.contains('.') && has_digit(word))
        }
        // These summaries say nothing but the exit code.
        Reason::ExitCode => |word| word.contains('/') || has_digit(word),
        _ => |_| true,
    };
    let words = output.split_whitespace().filter(|word| !varies(word));
    std::iter::once(head(summary, COMPARED_BYTES)).chain(words).collect::<Vec<_>>().join(" ")
}

fn has_digit(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit())
}
