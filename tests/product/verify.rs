//! `verify` and `protect`: the checks that an item's edits must pass.

use serde_json::json;

use crate::support::project::{Project, editing};
use crate::support::{Counts, assert_mentions, assert_omits, string, text_of};

#[test]
fn verify_decides_and_a_false_claim_lands_nothing() {
    let project = Project::committed(&[]);
    let items = ["echo right >0", "echo wrong >1; echo All tests pass", "echo All tests pass"];
    let verify = "grep right $PARALLEL_ITEM_INDEX || { echo not-right >&2; exit 1; }";

    let reply = project.edit(&items, json!({"verify": verify}));

    reply.assert_finished(1, 2);
    let item = reply.failed_item(1, "verify_failed");
    assert_mentions(string(&item["detail"]), &["not-right"]);
    assert_mentions(&text_of(string(&item["patch_file"]).as_ref()), &["+wrong"]);
    assert_eq!(item["edits"], "not_applied");
    assert_eq!(reply.failed_item(2, "verify_failed")["changed_files"], json!([]));
    assert_eq!(project.sh("ls"), "0\n");
}

#[test]
fn a_failure_goes_back_with_the_outputs_tail_on_top_of_the_items_own_work() {
    let project = Project::committed(&[("log", "")]);
    let verify = "touch by-verify; grep -q try-2 log && exit; echo spoiled >>log
        yes noise | head -n 50000; echo the-last-line; exit 1";
    let item = "[ ! -e by-verify ]; echo try-$PARALLEL_ATTEMPT >>log";

    let reply = project.edit(&[item], json!({"verify": verify}));

    reply.assert_finished(1, 0);
    assert_eq!(reply.item(0)["attempts"], 2);
    assert_mentions(&project.prompt(0, 2), &["the-last-line"]);
    assert!(project.prompt(0, 2).len() < 20_000);
    assert_eq!(project.sh("ls; cat log"), "log\ntry-1\ntry-2\n");
}

#[test]
fn verify_gets_the_answer_and_no_credentials() {
    let project = Project::committed(&[]);
    project.configure("credentials.KEY = { env = 'MY_KEY' }");
    let verify = format!("{{ cat; env; }} >{}/seen", project.scratch.display());
    let mut server = project.serve_with(&[("MY_KEY", "Zq7madeupXk9notreal")]);
    server.call(editing(&["echo the-answer"], json!({"verify": verify}))).assert_finished(1, 0);
    assert!(project.read("seen").starts_with("the-answer"));
    assert_omits(&project.read("seen"), &["Zq7madeup"]);
}

#[test]
fn a_verify_that_cannot_run_halts_the_run_and_costs_no_subagent() {
    for verify in ["no-such-program", "./not-executable", "./missing", "cd . && no-such-program"] {
        let project = Project::committed(&[("not-executable", "true\n")]);
        let reply = project.edit(&["touch a"; 5], json!({"verify": verify, "max_parallel": 1}));
        reply.assert_stopped(
            "repeated_failure",
            Counts { failed: 1, pending: 4, ..Counts::default() },
        );
        assert_mentions(
            string(&reply.failed_item(0, "verify_failed")["detail"]),
            &[verify.trim_start_matches("cd . && ")],
        );
        assert_eq!(project.launches(), [0; 0]);
        assert!(!project.has("a"));
    }
}

#[test]
fn a_verify_that_hangs_times_out() {
    let project = Project::committed(&[]);
    project.script("endless", "hang");
    let reply = project.edit(&["touch a"], json!({"verify": "endless", "timeout_seconds": 1}));
    reply.failed_item(0, "timeout");
    assert!(!project.has("a"));
}

#[test]
fn an_item_stays_text_in_verify_however_it_is_quoted() {
    let items = ["a b'; touch x; $(touch y)", r#""; touch x; `touch y` * \ $HOME"#, "a\ntouch x"];
    let forms = ["{{item}}", "'{{item}}'", r#""{{item}}""#, r#""$(printf %s {{item}})""#];
    for edit in [false, true] {
        let project = Project::committed(&[]);
        let seen = format!("{}/seen-$PARALLEL_ITEM_INDEX", project.scratch.display());
        let verify = format!("printf '[%s]' {} >{seen}; ls >>{seen}", forms.join(" "));
        let call =
            json!({"task": "true\n{{item}}", "items": items, "verify": verify, "edit": edit});

        project.serve().call(call).assert_finished(3, 0);

        for (index, item) in items.iter().enumerate() {
            assert_eq!(project.read(&format!("seen-{index}")), format!("[{item}]").repeat(4));
        }
    }
}

#[test]
fn any_change_to_a_protected_file_fails_the_whole_item() {
    let project = Project::committed(&[("tests/deep/t", "t\n"), ("src/a.lock", "a\n")]);
    project.configure("[limits]\nattempts = 1");
    let changes = [
        ("echo x >tests/deep/t", "tests/deep/t"),
        ("rm -r tests", "tests/deep/t"),
        ("touch tests/new", "tests/new"),
        ("mv tests/deep/t moved", "tests/deep/t"),
        ("chmod +x tests/deep/t", "tests/deep/t"),
        ("echo x >src/a.lock; git commit -qam hidden", "src/a.lock"),
        ("git update-index --assume-unchanged src/a.lock; echo x >src/a.lock", "src/a.lock"),
    ];
    let mut items = vec!["touch tests-of-mine".to_owned()];
    items.extend(changes.map(|(change, _)| format!("touch harmless; {change}")));

    let call = json!({"protect": ["tests", "*.lock"], "max_parallel": 1});
    let reply = project.serve().call(editing(&items, call));

    for (at, (_, path)) in changes.iter().enumerate() {
        assert_mentions(string(&reply.failed_item(at + 1, "protected_path")["detail"]), &[path]);
    }
    assert_eq!(project.sh("git status --porcelain"), "?? tests-of-mine\n");
}

#[test]
fn an_item_that_broke_protection_may_try_again_with_those_files_restored() {
    let project = Project::committed(&[("test", "strict\n")]);
    let item = "cat test >>seen; [ $PARALLEL_ATTEMPT = 2 ] || echo lax >test";
    project.edit(&[item], json!({"protect": ["test"]})).assert_finished(1, 0);
    assert_eq!([project.text("test"), project.text("seen")], ["strict\n", "strict\nstrict\n"]);
}

#[test]
fn an_ignored_file_among_the_protected_cannot_sway_verify() {
    let project = Project::committed(&[("tests/t", "")]);
    let item = "echo skip >.gitignore; touch tests/skip";
    let reply = project.edit(&[item], json!({"protect": ["tests"], "verify": "ls tests/skip"}));
    reply.assert_finished(0, 1);
}

#[test]
fn a_call_cannot_ask_for_more_than_the_user_allows() {
    let cases = [
        ("run", json!({"items": ["true"], "hold": true}), "hold"),
        ("run", editing(&["true"], json!({"protect": ["a["]})), "protect"),
        ("read", editing(&["true"], json!({})), "allow"),
        ("read", json!({"items": ["true"], "verify": "true"}), "allow"),
        ("edit", editing(&["true"], json!({"verify": "true"})), "verify"),
    ];
    for (allow, call, named) in cases {
        let project = Project::plain(&[]);
        project.configure(&format!("[limits]\nallow = '{allow}'"));
        assert_mentions(&project.serve().refusal(call), &[named]);
        assert!(project.launches().is_empty());
    }
}

#[test]
fn a_verify_that_cannot_run_for_one_item_fails_that_item_alone() {
    let per_item = ["./check-{{n}}", "./check-$PARALLEL_ITEM_INDEX"];
    for (verify, missing) in [(per_item[0], 0), (per_item[0], 2), (per_item[1], 2)] {
        let project = Project::committed(&[]);
        project.sh(&format!(
            "for n in 0 1 2 3 4; do echo true >check-$n; done; chmod +x check-*; rm check-{missing}"
        ));
        let items: Vec<_> = (0..5).map(|n| json!({"n": n})).collect();
        let call =
            json!({"task": "true {{n}}", "items": items, "verify": verify, "max_parallel": 1});

        let reply = project.serve().call(call);

        reply.assert_finished(4, 1);
        reply.failed_item(missing, "verify_failed");
    }
}

#[test]
fn protect_takes_placeholders_whose_values_stay_literal() {
    let project = Project::committed(&[("tests/a.sh", "a\n"), ("tests/[b].sh", "b\n")]);
    project.configure("[limits]\nattempts = 1");
    let items = [("a", "a"), ("[b]", "[b]"), ("*", "a")]
        .map(|(own, changed)| json!({"own": own, "changed": changed}));
    let task = "echo x >'tests/{{changed}}.sh'";
    let call = json!({"task": task, "items": items, "edit": true, "protect": ["tests/{{own}}.sh"]});

    let reply = project.serve().call(call);

    reply.assert_finished(1, 2);
    reply.failed_item(0, "protected_path");
    reply.failed_item(1, "protected_path");
}

#[test]
fn protect_finds_a_file_however_it_is_spelled() {
    let project = Project::committed(&[("tests/[id]/a.sh", "a\n"), ("tests/[z-a].sh", "a\n")]);
    project.sh("ln -s tests link; ln -s project ../alias");
    project.configure("[limits]\nattempts = 1");
    let aliased = format!("{}/tests", project.project.with_file_name("alias").display());
    let spellings =
        ["tests/[id]/*.sh", "tests/[z-a].sh", "tests/{{file}}", "link", "/link/**", &aliased];
    for pattern in spellings {
        let task = "for f in tests/*/a.sh tests/*.sh; do echo x >$f; done # {{file}}";
        let items = [json!({"file": "./x/..//[id]/a.sh"})];
        let call = json!({"task": task, "items": items, "edit": true, "protect": [pattern]});

        let reply = project.serve().call(call);

        reply.failed_item(0, "protected_path");
        assert_eq!(reply.warnings(), "", "{pattern}");
    }
}

#[test]
fn a_protect_pattern_that_matches_nothing_is_named_or_refused() {
    let project = Project::committed(&[("tests/a.sh", ""), ("docs/a.md", "")]);
    let patterns = ["*.md", "/tests", "test/**", "vendor/**"];
    let reply = project.edit(&["true"], json!({"protect": patterns}));
    assert_mentions(&reply.warnings(), &["match no file", ": test/**, vendor/**."]);

    let elsewhere = editing(&["true"], json!({"protect": [project.scratch.join("tests")]}));
    assert_mentions(&project.serve().refusal(elsewhere), &["protect", "would match nothing"]);
}
