//! The README, the tutorial and the jobs work as they are typed.

use std::os::unix::fs::symlink;

use crate::support::checkout::{self, blocks};
use crate::support::project::Project;
use crate::support::*;

#[test]
fn the_tutorial_prints_what_it_shows() {
    let (page, project) = (checkout::text("docs/tutorial.md"), Project::plain(&[]));
    symlink(BINARY, project.bin.join("parallel-subagents")).unwrap();
    symlink(system_tool("wc"), project.bin.join("wc")).unwrap();
    let printed = project.sh(&blocks(&page, "sh").concat());

    let mut rest = printed.as_str();
    for shown in blocks(&page, "text") {
        rest =
            rest.split_once(shown.trim_end()).unwrap_or_else(|| panic!("no {shown} in {rest}")).1;
    }
    assert_eq!(project.sh("cd tutorial/site; git status --short"), "");

    // The step that needs an account, with a script in the CLI's place.
    std::fs::remove_file(&project.config).unwrap();
    let answer = transcripts::success("claude", "Corrected.");
    let correct = r#"sed -i.old s/teh/the/ "$(grep -o '[a-z]*\.txt')"; rm ./*.old"#;
    project.script("claude", &format!("{correct}\ncat <<'END'\n{answer}END"));
    project.sh(&format!("cd tutorial/site\n{}\nsh check.sh *.txt", blocks(&page, "bash")[1]));
}

/// Answers by the task's first word, and reports a cost as Claude Code does.
const AGENT: &str = r#"
    prompt=$(cat); file=$(echo "$prompt" | grep -o 'src/[a-z]*\.py' | head -n 1)
    case $PARALLEL_STAGE$prompt in
        combine*) answer=$(echo "$prompt" | grep -c 'status="completed"') ;;
        review*) answer='{"approve": true, "reason": "It is just the rename."}' ;;
        Audit*) answer='{"findings": [{"line": 1, "claim": "a"}, {"line": 2, "claim": "b"}]}' ;;
        Which*) answer=$(echo "{$PARALLEL_ITEM_INDEXES}" | sed 's/[0-9][0-9]*/"&": {"team": "billing"}/g') ;;
        Rename*) sed -i s/total/subtotal/ "$file"; answer=Done ;;
        *untyped*) sed -i s/untyped/typed/ "$file"; answer=Done ;;
        Move* | Fix*) echo "try = $PARALLEL_ITEM_INDEX" >>"$file"; answer=Done ;;
        *) answer=Read ;;
    esac
    printf '{"type":"result","subtype":"success","total_cost_usd":0.01,"result":"%s"}\n' \
        "$(echo "$answer" | sed 's/"/\\"/g')""#;

fn project() -> Project {
    let tickets = format!(
        "text,team\n{}late,shipping\n{}",
        "refund,billing\n".repeat(4),
        "late,\n".repeat(40)
    );
    let project = Project::with_identity(&[
        ("src/a.py", "total untyped\n"),
        ("src/b.py", "total untyped\n"),
        ("src/price.py", ""),
        ("memos/1.txt", "We move."),
        ("memos/2.txt", "We stay."),
        ("tickets.csv", &tickets),
    ]);
    project.sh("git checkout -qb topic; echo changed >src/price.py; git commit -qam Change");
    project.script("fake", AGENT);
    // The tests pass only while both files use one name.
    project.script(
        "python3",
        r#"test "$(grep -o '[a-z]*total' src/a.py)" = "$(grep -o '[a-z]*total' src/b.py)""#,
    );
    project.script("mypy", "if grep -n untyped src/*.py; then exit 1; fi");
    project.configure("format = 'claude'");
    project
}

/// Sends each JSON block, and finds each text block in the reply before it. `…` skips any text.
fn follow(section: &str) -> (Project, Vec<Reply>) {
    let project = project();
    let mut server = project.serve();
    let mut replies = Vec::new();
    for block in section.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("json", call) => replies.push(server.call(serde_json::from_str(call).unwrap())),
            (_, shown) => {
                let whole = replies.last().unwrap().text.as_str();
                let mut rest = whole;
                for part in shown.split('…').map(str::trim) {
                    rest =
                        rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in {whole}")).1;
                }
            }
        }
    }
    (project, replies)
}

fn job(title: &str) -> (Project, Vec<Reply>) {
    let page = checkout::text("docs/jobs.md");
    follow(page.split("\n## ").find(|section| section.starts_with(title)).unwrap())
}

#[test]
fn the_readmes_call_gets_the_readmes_reply() {
    let (project, _) = follow(checkout::text("README.md").split("\n## ").next().unwrap());
    assert_eq!(project.text("src/a.py"), "total typed\n");
}

/// tests/real has the experiment, which needs a model.
#[test]
fn every_job_gets_the_reply_that_it_shows() {
    let page = checkout::text("docs/jobs.md");
    let jobs: Vec<_> = page.split("\n## ").filter(|section| section.contains("```json")).collect();
    assert_eq!(jobs.len(), 8);
    for section in jobs {
        assert!(section.contains("```text"), "{section}");
        follow(section);
    }
}

#[test]
fn the_review_is_refreshed_at_no_cost() {
    let (_project, replies) = job("Review");
    assert_eq!([&replies[1].data["reused"], &replies[1].data["subagents"]], [1, 0]);
}

#[test]
fn the_table_is_labelled_in_batches() {
    let (project, replies) = job("Label");
    assert_eq!(replies[0].data["forecast"]["cost_usd"], 0.02);
    assert_eq!(replies[1].data["subagents"], 3);
    assert_eq!(project.text("labelled.csv").matches(",billing,completed").count(), 45);
}

#[test]
fn the_best_of_three_lands_alone() {
    let (project, replies) = job("Pick");
    assert_omits(string(&replies[0].data["next"]), &["FAILED"]);
    assert_eq!(project.text("src/price.py"), "changed\ntry = 1\n");
}
