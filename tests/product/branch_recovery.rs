//! A `branch` run, killed at any point, ends with each item on its branch once.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::project::Project;
use crate::support::*;

const KILLS: u64 = 30;
const ITEMS: [&str; 6] = ["a/1", "b/1", "c/1", "a/2", "b/2", "c/2"];

fn project() -> Project {
    Project::with_identity(&ITEMS.map(|path| (path, "old\n")))
}

fn records(project: &Project) -> Vec<String> {
    let run = project.state.join("runs").read_dir().ok().and_then(|mut runs| runs.next()?.ok());
    run.map_or_else(Vec::new, |run| complete_lines(&run.path().join("journal.jsonl")))
}

#[track_caller]
fn assert_delivered_once(project: &Project, case: &str) {
    for folder in ["a", "b", "c"] {
        let touched = project.sh(&format!("git log --format= --name-only main..fix/{folder}"));
        assert_eq!(touched, format!("{folder}/2\n{folder}/1\n"), "{case}");
        assert_eq!(
            project.sh(&format!("git show fix/{folder}:{folder}/1")),
            "old\nnew\n",
            "{case}"
        );
    }
    assert_eq!(project.sh("git status --short; git for-each-ref").lines().count(), 4, "{case}");
}

fn call() -> serde_json::Value {
    json!({
        "task": "echo new >>{{item}}", "items": ITEMS, "edit": true, "max_parallel": 1,
        "branch": "fix/{{folder}}", "verify_all": "true",
    })
}

#[test]
fn killed_at_30_seeded_points_each_item_is_on_its_branch_once() {
    let whole = project();
    whole.serve().call(call()).assert_finished(6, 0);
    assert_delivered_once(&whole, "whole");
    let count = records(&whole).len();

    for seed in 0..KILLS {
        // The points are spread over the journal, each at a seeded place in its own stretch.
        let place = (seed as f64 + fastrand::Rng::with_seed(seed).f64()) / KILLS as f64;
        let point = 1 + (place * (count - 2) as f64) as usize;
        let project = project();
        let mut server = project.serve();
        server.start(call());
        wait_until("the point to kill at", || records(&project).len() >= point);
        server.signal(Signal::SIGKILL);
        server.wait_for_exit();

        let has_ended = records(&project).iter().any(|record| record.contains("\"pass_ended\""));
        let again = if has_ended { json!({"run_id": "last"}) } else { call() };
        project.serve().call(again).assert_finished(6, 0);
        assert_delivered_once(&project, &format!("seed {seed}"));
    }
}

#[test]
fn a_branch_that_was_made_just_before_the_kill_is_still_the_runs_own() {
    let project = project();
    let git = system_tool("git");
    let pausing = format!(
        r#"case " $* " in *" update-ref "*) {0} "$@" || exit; mark made; gate go ;; *) exec {0} "$@" ;; esac"#,
        git.display()
    );
    project.script("git", &pausing);
    let mut server = project.serve();
    server.start(call());
    project.wait_for_marks("made", 1);
    server.signal(Signal::SIGKILL);
    server.wait_for_exit();
    project.open("go");

    project.serve().call(call()).assert_finished(6, 0);
    assert_delivered_once(&project, "after update-ref");
    assert_eq!(project.launches().len(), 6);
}
