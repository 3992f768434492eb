//! An action does the same to a run that is live as to one that has ended.

use serde_json::{Value, json};

use crate::follow_ups::{follow_up, project};
use crate::support::project::{Contents, editing};
use crate::support::*;

/// Item 1 fails until it is mended. Item 3 edits nothing, and keeps a live run from ending.
const ITEMS: [&str; 4] =
    ["$ touch a", r#"$ touch b; [ -e "$SCRATCH/mended" ]"#, "$ touch c", "$ gate end"];

const COMPARED: [&str; 8] =
    ["status", "reason", "answer", "earlier_turn", "attempts", "turns", "edits", "changed_files"];

#[derive(Clone, Copy)]
enum Step {
    Mend,
    /// An action that takes nothing but `only`.
    Act(&'static str, usize),
    Continue(usize, &'static str),
    /// A follow-up that is cancelled with `only` while its subagent runs.
    ContinueAndCancel(usize),
}

use Step::{Act, Continue, ContinueAndCancel, Mend};

#[derive(Debug, PartialEq)]
struct Outcome {
    /// The first three items, after each step.
    items: Vec<Value>,
    launches: Vec<usize>,
    files: String,
    tree: Contents,
}

fn action(name: &str, index: usize) -> Value {
    json!({"run_id": "last", "action": name, "only": [index]})
}

/// The first three items, once none of them has work under way.
fn settled_items(watcher: &mut Server) -> Value {
    wait_for("the items to settle", || {
        let reply = watcher.call(json!({"run_id": "last"}));
        let items = [0, 1, 2].map(|index| reply.item(index));
        if items.iter().any(|item| item["status"] == "running" || item["status"] == "pending") {
            return None;
        }
        Some(json!(items.map(|item| COMPARED.map(|field| &item[field]))))
    })
}

fn play(settings: &Value, steps: &[Step], is_live: bool) -> Outcome {
    let project = project(&[]);
    project.configure("[limits]\nattempts = 1\nmax_parallel = 4");
    let mut server = project.serve();
    let mut watcher = project.serve_with(&[("PARALLEL_WAIT", "0.1")]);
    let first_call = server.start(editing(&ITEMS, settings.clone()));
    wait_until("the launches", || project.launches().len() == ITEMS.len());
    if !is_live {
        project.open("end");
        server.reply(first_call);
    }

    let mut items = vec![settled_items(&mut watcher)];
    for step in steps {
        match *step {
            Mend => {
                project.write("mended", "");
            }
            Act(name, index) => {
                server.call(action(name, index));
            }
            Continue(index, task) => {
                server.call(follow_up(&[index], task));
            }
            ContinueAndCancel(index) => {
                let task = "$ touch cut-short; mark on; [ -e \"$SCRATCH/mended\" ] || hang";
                let call = server.start(follow_up(&[index], task));
                project.wait_for_marks("on", 1);
                server.call(action("cancel", index));
                server.reply(call);
            }
        }
        items.push(settled_items(&mut watcher));
    }
    assert_eq!(watcher.call(json!({"run_id": "last"})).data["state"] == "running", is_live);

    project.open("end");
    server.reply(first_call);
    items.push(settled_items(&mut watcher));
    if settings["hold"] == true {
        server.call(json!({"run_id": "last", "action": "apply"}));
        items.push(settled_items(&mut watcher));
    }
    Outcome { items, launches: project.launches(), files: project.sh("ls"), tree: project.tree() }
}

#[track_caller]
fn check(settings: Value, steps: &[Step], files: &[&str]) {
    let ended = play(&settings, steps, false);
    assert_eq!(ended.files.lines().collect::<Vec<_>>(), files);
    assert_eq!(play(&settings, steps, true), ended, "the live run is on the left");
}

#[test]
fn retries_and_follow_ups_land_alike() {
    let steps = [
        Act("retry", 1),
        Mend,
        Act("retry", 1),
        Continue(0, "$ echo more >>a; touch d"),
        Continue(2, "$ touch junk; false"),
    ];
    check(json!({"verify_all": "true"}), &steps, &["a", "b", "c", "d"]);
}

#[test]
fn held_edits_are_continued_and_discarded_alike() {
    let steps = [
        Continue(0, "$ touch d"),
        Act("discard", 2),
        Continue(2, "$ touch e"),
        Act("discard", 1),
        Continue(0, "$ touch junk; false"),
    ];
    check(json!({"hold": true}), &steps, &["a", "d", "e"]);
}

#[test]
fn a_cancelled_follow_up_stays_out_alike_when_another_item_is_retried() {
    let steps = [ContinueAndCancel(0), Mend, Act("retry", 1), Act("cancel", 2)];
    check(json!({}), &steps, &["a", "b", "c"]);
}

#[test]
fn a_cancelled_follow_up_is_sent_again_alike() {
    let steps = [ContinueAndCancel(0), Mend, Act("retry", 0), Act("discard", 2)];
    check(json!({"hold": true}), &steps, &["a", "cut-short"]);
}
