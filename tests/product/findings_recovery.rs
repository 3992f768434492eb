//! A run of several rounds, killed at any point, ends as it would have.

use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::checked::{FIX, checked, fixing};
use crate::support::project::Project;
use crate::support::*;

const KILLS: u64 = 30;

fn project() -> Project {
    let files = [
        ("a.txt", "ONE\n"),
        ("b.txt", "ONE\n"),
        ("c.txt", "TWO\n"),
        ("d.txt", "TWO\n"),
        ("e.txt", "THREE\n"),
        ("f.txt", "THREE\n"),
    ];
    checked(&files)
}

fn journal_of(project: &Project) -> Option<PathBuf> {
    let run = project.state.join("runs").read_dir().ok()?.next()?.ok()?;
    Some(run.path().join("journal.jsonl"))
}

fn record_count(project: &Project) -> usize {
    journal_of(project).map_or(0, |journal| complete_lines(&journal).len())
}

#[test]
fn killed_at_30_seeded_points_it_ends_with_the_same_tree_and_pays_for_nothing_twice() {
    // Each edit depends on what the earlier rounds had gathered.
    let task = format!("echo \"$(grep -l fixed *.txt)\" >{{{{item}}}}.saw; {FIX}");
    let call = fixing(&task, json!({"verify_all": "true", "max_parallel": 1}));
    let whole = project();
    whole.serve().call(call.clone()).assert_finished(6, 0);
    let records = record_count(&whole);

    for seed in 0..KILLS {
        // The points are spread over the journal, each at a seeded place in its own stretch.
        let place = (seed as f64 + fastrand::Rng::with_seed(seed).f64()) / KILLS as f64;
        let point = 1 + (place * (records - 2) as f64) as usize;
        let project = project();
        let mut server = project.serve();
        let id = server.start(call.clone());
        wait_until("the point to kill at", || record_count(&project) >= point);
        server.signal(Signal::SIGKILL);
        server.wait_for_exit();
        let ended = json_lines(&journal_of(&project).unwrap());
        let finished: Vec<_> = ended
            .iter()
            .filter(|it| it["event"] == "attempt_ended" && it["verdict"] == "completed")
            .collect();
        let has_ended =
            server.has_answered(id) || ended.iter().any(|it| it["event"] == "pass_ended");

        let again = if has_ended { json!({"run_id": "last"}) } else { call.clone() };
        let reply = project.serve().call(again);

        assert_eq!(project.tree(), whole.tree(), "seed {seed}: {}", reply.text);
        assert_eq!(
            reply.data["findings"],
            json!({"start": 2, "now": 0, "rounds": 3}),
            "seed {seed}"
        );
        for end in finished {
            let launches = project.launches().into_iter().filter(|index| end["index"] == *index);
            assert_eq!(launches.count(), 1, "seed {seed}: {end}");
        }
    }
}
