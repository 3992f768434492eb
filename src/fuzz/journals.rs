//! Run journals. An input is records, which follow the start of a run of three items.

use std::io::Write;
use std::path::Path;

use super::{Check, choices};
use crate::domain::counts::Status;
use crate::run::progress::placement;
use crate::store::event::{JournalEvent, Launch};
use crate::store::journal::{JOURNAL, Journal, OwnedJournal};
use crate::store::views::history::History;
use crate::store::views::results;

pub const CHECKS: &[Check] = &[Check {
    run: journal,
    samples: &[
        r#"{"event":"launched","index":0,"attempt":1,"node":"n1"}
{"event":"attempt_ended","index":0,"attempt":1,"verdict":"completed","answer":"a","usage":{"input_tokens":1,"cost_usd":0.5}}
{"event":"launched","index":1,"attempt":1}
{"event":"attempt_ended","index":1,"attempt":1,"tried_again":true,"verdict":{"failed":{"reason":"conflict","detail":"d"}},"warnings":["w"]}
{"event":"pass_ended","stop_reason":"pilot"}"#,
        r#"{"event":"pass_started","work":{"edit":true},"only":[2]}
{"event":"slots_queued","count":2}
{"event":"launched","index":2,"attempt":1}
{"event":"attempt_ended","index":2,"attempt":1,"verdict":"completed","changes":{"paths":["a"]}}
{"event":"edits_applied","merge":"m","index":2,"steps":[]}
{"event":"edits_undone","merge":"n","indexes":[2,7]}
{"event":"warning","text":"w"}"#,
    ],
}];

const START: &str = r#"{"event":"run_created","project":"p","fingerprint":"f","total":3}
{"event":"item","index":0,"text":"a"}
{"event":"item","index":1,"cells":["b"]}
{"event":"item","index":2,"text":"c"}
{"event":"pass_started"}
"#;

/// Adds what every record begins with, so that mutations are spent on the rest.
fn stamped(records: &[u8]) -> Vec<u8> {
    let stamp = |line: &[u8]| match line.strip_prefix(br#"{"event""#) {
        Some(rest) => [br#"{"v":1,"ts":"2026-01-01T00:00:00Z","event""#, rest, b"\n"].concat(),
        None => [line, b"\n"].concat(),
    };
    records.split(|byte| *byte == b'\n').flat_map(stamp).collect()
}

/// All that a reader is told.
fn view(journal: &Journal) -> String {
    let results: Vec<_> = results::all(journal).map(Result::unwrap).collect();
    let ledger = &journal.ledger;
    format!(
        "{:?}",
        (results, ledger.counts(), ledger.state(), ledger.usage.get(), placement(ledger))
    )
}

fn read(dir: &Path, bytes: &[u8]) -> Option<Journal> {
    std::fs::write(dir.join(JOURNAL), bytes).unwrap();
    Journal::read(dir).ok()
}

pub fn journal(input: &[u8]) {
    let scratch = super::scratch();
    let dir = scratch.path();
    let start = stamped(START.as_bytes());
    let bytes = [start.clone(), stamped(input)].concat();
    let Some(journal) = read(dir, &bytes) else {
        return assert!(History::read(dir, None).is_err(), "only one reader refuses it");
    };
    counts_add_up(&journal);
    let whole = view(&journal);
    let history = History::read(dir, None).unwrap();
    assert_eq!(view(&history.journal), whole, "the readers differ");
    for attempt in &history.attempts {
        assert!(attempt.pass < history.passes.len() && attempt.status != Status::Running);
        history.outcome(attempt).unwrap();
    }

    // A crash in the middle of a line costs that line alone.
    let cut = choices(input).usize(start.len()..bytes.len());
    let line_start = memchr::memrchr(b'\n', &bytes[..cut]).unwrap() + 1;
    let Some(before) = read(dir, &bytes[..line_start]).as_ref().map(view) else { return };
    if serde_json::from_slice::<serde::de::IgnoredAny>(&bytes[line_start..cut]).is_ok() {
        return;
    }
    assert_eq!(read(dir, &bytes[..cut]).as_ref().map(view).as_ref(), Some(&before));

    // A follower reads that line once it is whole. The lock says that its writer is alive.
    let mut file = std::fs::OpenOptions::new().append(true).open(dir.join(JOURNAL)).unwrap();
    file.lock().unwrap();
    let mut follower = Journal::read(dir).unwrap();
    file.write_all(&bytes[cut..]).unwrap();
    file.unlock().unwrap();
    follower.catch_up().unwrap();
    assert_eq!(view(&follower), whole, "the follower differs");

    // What the next owner appends after it is read back.
    file.set_len(cut as u64).unwrap();
    let mut owner = Journal::read(dir).and_then(OwnedJournal::take).unwrap();
    assert_eq!(view(&owner), before);
    owner.append(JournalEvent::PassStarted(Box::default())).unwrap();
    owner.append(JournalEvent::Launched(Launch { attempt: 1, ..Launch::default() })).unwrap();
    assert_eq!(view(&Journal::read(dir).unwrap()), view(&owner));
}

fn counts_add_up(journal: &Journal) {
    let ledger = &journal.ledger;
    let counts = journal.ledger.counts();
    assert!(counts.total >= ledger.header.total);
    assert_eq!(counts.total, counts.settled() + counts.running + counts.pending);
    assert!(counts.launched + counts.pending <= counts.total, "{counts}");
    let results: Vec<_> = results::all(journal).map(Result::unwrap).collect();
    let with = |status| results.iter().filter(|result| result.status == status).count();
    assert_eq!((with(Status::Completed), with(Status::Failed)), (counts.completed, counts.failed));
    assert_eq!(results.iter().filter(|result| result.reason.is_some()).count(), counts.failed);
    let spent: crate::domain::outcome::Usage = results.iter().map(|result| result.usage).sum();
    assert_eq!(spent.tokens(), ledger.usage.get().tokens());
    assert!(ledger.usage.get().cost_usd.is_none_or(f64::is_finite));
}
