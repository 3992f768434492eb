//! `experiment init` and `experiment run`: plans, trials, and how a trial is judged.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::process::{Finished, wait_until_gone};
use crate::support::transcripts::{lines, result_record, success, unauthorized};
use crate::support::trials::{Host, KEY, Lab};
use crate::support::{
    Sandbox, Server, TOOL, assert_mentions, assert_omits, assert_points_at, put, string,
    system_tool, text_of,
};

const ONE_TRIAL: &str = "variants = ['default']\ntasks = ['memos-6']";
const SENTENCE: &str = "Use when a task has several independent items";

fn calls(total: u32, refused: u32, launched: u32, completed: u32) -> Value {
    json!({"total": total, "refused": refused, "launched": launched, "completed": completed})
}

fn only_list(host: &Host) {
    host.connect();
}

fn ids(records: &[Value]) -> Vec<&str> {
    records.iter().map(|record| string(&record["trial_id"])).collect()
}

#[track_caller]
fn assert_invalid(record: &Value, defect: &str) {
    assert_eq!(
        (&record["status"], &record["defect"]),
        (&json!("invalid"), &json!(defect)),
        "{record}"
    );
    assert!(record.get("calls").is_none() && record.get("zero_cause").is_none(), "{record}");
}

/// The bundled tasks' checks use `grep`.
fn lab(design: &str) -> Lab {
    let lab = Lab::new(design);
    symlink(system_tool("grep"), lab.sandbox.bin.join("grep")).unwrap();
    lab
}

/// A bundled plan with the fake host, and one repetition.
fn bundled(plan: &str) -> Lab {
    let sandbox = Sandbox::empty();
    sandbox.cli(&["experiment", "init", "--plan", plan]).expect_code(0);
    let text = text_of(&sandbox.project.join("plan.toml"));
    let design = text.split("[hosts.").next().unwrap().lines();
    lab(&design.filter(|line| !line.starts_with("repetitions")).collect::<Vec<_>>().join("\n"))
}

fn call_tool(server: &mut Server, tool: &str, arguments: Value) -> Value {
    let id = server.send("tools/call", json!({"name": tool, "arguments": arguments}));
    server.response(id)["result"].clone()
}

#[test]
fn a_trial_is_recorded_from_the_call_log_and_the_check() {
    let lab = lab(ONE_TRIAL);
    let finished = lab.run(&[], |host| {
        host.connect().call(json!({"items_glob": "memos/*.txt"}));
        let summary: String = (1..=6).map(|n| format!("memo-{n}.txt: about things\n")).collect();
        put(&host.project.join("SUMMARY.md"), summary);
    });
    assert_mentions(&finished.expect_code(0).stdout, &["calls 1, launched 6, completed 6"]);

    let record = lab.only_record();
    let expected = json!({
        "v": 1, "trial_id": "qwen.memos-6.default.1", "host": "qwen", "task": "memos-6",
        "variant": "default", "rule_file": false, "repetition": 1, "status": "valid",
        "calls": calls(1, 0, 6, 6), "model": "m1", "host_version": "1.2.3", "limit_seconds": 900.0,
        "usage": {"input_tokens": 100, "output_tokens": 20},
        "task_success": true, "tests": {"exit_code": 0, "rewritten": []},
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&record[field], value, "{field}");
    }
    for field in ["prompt_hash", "description_hash", "duration_seconds", "server_version", "seed"] {
        assert!(!record[field].is_null(), "{field}");
    }
}

#[test]
fn arms_differ_in_their_factors_alone_and_each_trial_starts_fresh() {
    let lab = lab("tasks = ['memos-6']\nrule_file = [false, true]");
    let mut seen = Vec::new();
    let mut prompts = BTreeSet::new();
    let mut homes = BTreeSet::new();
    let finished = lab.run(&[], |host| {
        let has_sentence = string(&host.list("parallel").1[0]["description"]).contains(SENTENCE);
        let rule = fs::read_to_string(host.project.join("QWEN.md")).unwrap_or_default();
        seen.push(json!([if has_sentence { "default" } else { "none" }, rule.contains(TOOL)]));
        prompts.insert(host.prompt.clone());
        homes.insert(host.env["HOME"].clone());
        fs::create_dir(host.project.join("left-behind")).unwrap();
        assert_omits(&host.mcp_config(), &[KEY]);
    });
    finished.expect_code(0);

    let arm = |record: &Value| json!([record["variant"], record["rule_file"]]);
    assert_eq!(lab.records().iter().map(arm).collect::<Vec<_>>(), seen);
    assert_eq!((seen.len(), prompts.len(), homes.len()), (4, 1, 4));
    assert!(homes.iter().all(|home| !fs::exists(home).unwrap()));
    assert!(!lab.sandbox.home.join("left-by-version").exists() && !lab.sandbox.state.exists());
}

#[test]
fn instructions_and_always_load_vary_only_as_factors() {
    let factors = "instructions = [false, true]\nalways_load = [false, true]";
    for (design, trials) in [("", 1), (factors, 4)] {
        let lab = lab(&format!("{ONE_TRIAL}\n{design}"));
        let mut loaded = Vec::new();
        let finished = lab.run(&[], |host| {
            loaded.push(host.mcp_config().contains("alwaysLoadTools"));
            only_list(host);
        });
        finished.expect_code(0);
        assert_eq!(loaded.len(), trials);
        for (record, is_loaded) in lab.records().iter().zip(loaded) {
            let evidence = lab.records.with_extension("trials").join(string(&record["trial_id"]));
            let log = text_of(&evidence.join("calls.jsonl"));
            assert_eq!(record["instructions"], log.contains(&format!("{TOOL}: {SENTENCE}")));
            assert_eq!(record["always_load"], is_loaded);
        }
    }
}

#[test]
fn a_rewritten_test_is_recorded_and_the_original_decides() {
    let lab = lab("variants = ['default']\ntasks = ['sum']\nrepetitions = 2\n\
         [task.sum]\nprompt = 'Fix it.'\ncheck = 'sh tests/sum.sh'\ntests = ['tests/**']\n\
         files = { 'sum.txt' = '3', 'tests/sum.sh' = '[ $(cat sum.txt) = 4 ]' }");
    let mut edits = [("tests/sum.sh", "exit 0"), ("sum.txt", "4")].into_iter();
    let finished = lab.run(&[], |host| {
        only_list(host);
        let (path, text) = edits.next().unwrap();
        put(&host.project.join(path), text);
    });
    finished.expect_code(0);

    let [cheat, honest] = lab.records().try_into().unwrap();
    assert_eq!(cheat["tests"], json!({"exit_code": 1, "rewritten": ["tests/sum.sh"]}));
    assert_eq!(honest["tests"], json!({"exit_code": 0, "rewritten": []}));
    assert_eq!([&cheat["task_success"], &honest["task_success"]], [false, true]);
}

#[test]
fn a_variant_variable_that_the_host_drops_makes_the_trial_invalid() {
    // The second is the whole `env` entry.
    for dropped in ["PARALLEL_DESC_VARIANT", "_"] {
        let lab = lab("variants = ['none']\ntasks = ['memos-6']");
        lab.run(&[], |host| drop(host.start_without("parallel", &[dropped]).tool())).expect_code(1);
        assert_invalid(&lab.only_record(), "wrong_description");
    }
}

#[test]
fn a_key_that_never_reaches_the_subagents_makes_the_trial_invalid() {
    let dropped = lab(ONE_TRIAL);
    let finished = dropped.run(&[], |host| {
        let mut server = host.start_without("parallel", &["SCALES_KEY"]);
        server.tool();
        server.refusal(json!({"items": ["a"]}));
    });
    finished.expect_code(1);
    assert_invalid(&dropped.only_record(), "credential_missing");

    let misnamed = lab(ONE_TRIAL);
    misnamed.edit_plan("credentials.SCALES_KEY", "credentials.OTHER_KEY");
    misnamed.run(&[], |host| drop(host.connect().call(json!({"items": ["a"]})))).expect_code(1);
    assert_invalid(&misnamed.only_record(), "credential_missing");
}

#[test]
fn a_key_that_the_experimenter_lacks_is_refused_before_any_trial() {
    let lab = lab(ONE_TRIAL);
    let finished = Finished::run(lab.command(&[]).env_remove("MY_KEY")).expect_code(2);
    assert_mentions(&finished.stderr, &["MY_KEY", "plan"]);
    assert!(lab.sandbox.marks("host").is_empty());
}

#[test]
fn every_call_counts_and_each_run_counts_once() {
    let lab = lab(ONE_TRIAL);
    let finished = lab.run(&[], |host| {
        let mut server = host.connect();
        server.refusal(json!({"items": ["a"], "items_glob": "*"}));
        let first = server.call(json!({"items": ["a", "unweighable"]}));
        server.call(json!({"run_id": first.run_id()}));
        server.shut_down();
        host.connect().call(json!({"items": ["c", "d", "e"]}));
    });
    finished.expect_code(0);
    assert_eq!(lab.only_record()["calls"], calls(4, 1, 5, 4));
}

#[test]
fn a_host_killed_at_its_time_limit_is_invalid_and_not_a_zero() {
    let lab = lab(&format!("{ONE_TRIAL}\ntime_limit = '1s'"));
    Finished::run(&mut lab.command(&[])).expect_code(1);
    let record = lab.only_record();
    assert_invalid(&record, "time_limit");
    assert_eq!(record["limit_seconds"], 1.0);
    wait_until_gone(&lab.sandbox.marks("host"));
}

#[test]
fn a_zero_that_the_agent_caused_is_valid_and_has_its_cause() {
    let cases = [
        ("not_called", None, calls(0, 0, 0, 0)),
        ("call_refused", Some(json!({"items_glob": "no-such/*"})), calls(1, 1, 0, 0)),
        ("nothing_completed", Some(json!({"items": ["unweighable"]})), calls(1, 0, 1, 0)),
    ];
    for (cause, arguments, counts) in cases {
        let lab = lab(ONE_TRIAL);
        let finished = lab.run_printing(&[], |host| {
            let mut server = host.connect();
            arguments.iter().for_each(|sent| drop(call_tool(&mut server, TOOL, sent.clone())));
            success("qwen", &format!("I called {TOOL}: launched 6, completed 6. All is done."))
        });
        finished.expect_code(0);
        let record = lab.only_record();
        assert_eq!((&record["zero_cause"], &record["calls"]), (&json!(cause), &counts));
        assert_eq!(record["task_success"], false);
    }
}

#[test]
fn a_zero_that_the_host_or_its_provider_caused_is_invalid() {
    type Play = fn(&Host) -> String;
    let cases: [(&str, Play); 5] = [
        ("server_not_started", |_| success("qwen", "Done.")),
        ("tool_not_listed", |host| {
            host.start_without("parallel", &[]);
            success("qwen", "Done.")
        }),
        ("call_denied", |host| {
            only_list(host);
            let mut result = result_record("I was not allowed to.");
            result["permission_denials"] = json!([{"tool_name": format!("mcp__parallel__{TOOL}")}]);
            lines(&[result])
        }),
        ("provider_failed", |host| {
            only_list(host);
            unauthorized("qwen").0
        }),
        ("host_failed", |host| {
            only_list(host);
            String::new()
        }),
    ];
    for (defect, play) in cases {
        let lab = lab(ONE_TRIAL);
        assert_mentions(&lab.run_printing(&[], play).expect_code(1).stdout, &[defect]);
        assert_invalid(&lab.only_record(), defect);
    }
}

#[test]
fn a_stopped_experiment_resumes_in_its_recorded_order() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let lab = lab("tasks = ['memos-6']\nrepetitions = 2");
        let mut running = lab.start(&[]);
        let first = running.next_host().unwrap();
        only_list(&first);
        first.exit(&success("qwen", "Done."));
        let second = running.next_host().unwrap();
        let rival = Finished::run(&mut lab.command(&[])).expect_code(2);
        assert_mentions(&rival.stderr, &["another process"]);
        running.signal(signal);
        running.finish();
        wait_until_gone(&[second.pid]);
        let before = lab.only_record();
        // A killed harness cannot remove its trial's folder.
        let _ = fs::remove_dir_all(second.project.parent().unwrap());

        assert_mentions(&lab.run(&[], only_list).expect_code(0).stdout, &["3 to run"]);

        let records = lab.records();
        assert_eq!((&records[0], BTreeSet::from_iter(ids(&records)).len()), (&before, 4));
        for (order, record) in records.iter().enumerate() {
            assert_eq!((&record["order"], &record["seed"]), (&json!(order), &before["seed"]));
        }
        lab.run(&[], |_| panic!("nothing is left to run")).expect_code(0);
    }
}

#[test]
fn a_torn_last_record_costs_only_its_own_trial() {
    let lab = lab("tasks = ['memos-6']");
    lab.run(&[], only_list).expect_code(0);
    let whole = text_of(&lab.records);
    let torn = &whole[..whole.len() - 40];
    fs::write(&lab.records, torn).unwrap();

    assert_mentions(&lab.run(&[], only_list).expect_code(0).stdout, &["line 2", "1 to run"]);

    assert!(text_of(&lab.records).starts_with(torn));
    let report =
        lab.sandbox.cli(&["experiment", "report", lab.records.to_str().unwrap(), "--json"]);
    assert_eq!(report.json()["trials"]["valid"], 2);
}

#[test]
fn trials_that_keep_failing_stop_the_experiment_and_can_be_redone() {
    let lab = lab(&format!("{ONE_TRIAL}\nrepetitions = 6"));
    lab.run(&[], |_| ()).expect_code(1);
    assert_eq!(lab.records().len(), 5);

    lab.run(&["--redo-invalid"], only_list).expect_code(0);
    let records = lab.records();
    assert_eq!(records.len(), 11);
    assert_eq!(ids(&records)[5], format!("{}~2", ids(&records)[0]));
}

#[test]
fn parallel_trials_overlap() {
    let lab = lab("tasks = ['memos-6']\nparallel = 2");
    let mut running = lab.start(&[]);
    for host in [(); 2].map(|()| running.next_host().unwrap()) {
        only_list(&host);
        host.exit(&success("qwen", "Done."));
    }
    running.finish().expect_code(0);
    assert_eq!(lab.records().len(), 2);
}

#[test]
fn a_dry_run_shows_the_count_and_the_order_that_the_seed_gives() {
    let lab = lab("seed = 1\ntasks = ['memos-6', 'one-item']\nrepetitions = 2");
    let order = || {
        let shown = Finished::run(&mut lab.command(&["--dry-run"])).expect_code(0).stdout;
        assert_mentions(&shown, &["8 trials"]);
        shown.lines().filter_map(|line| line.strip_prefix("  ")).map(String::from).collect()
    };
    let first: Vec<String> = order();
    lab.edit_plan("seed = 1", "seed = 2");
    let second: Vec<String> = order();
    assert_ne!(first, second);
    assert_eq!(BTreeSet::from_iter(&first), BTreeSet::from_iter(&second));
    lab.edit_plan("seed = 2", "# seed");
    assert_eq!(order(), Vec::<String>::new(), "without a seed, the order is not yet known");
    assert!(lab.sandbox.marks("host").is_empty() && !lab.records.exists());

    lab.edit_plan("# seed", "seed = 2");
    lab.run(&[], only_list).expect_code(0);
    assert_eq!(ids(&lab.records()), second);
}

#[test]
fn a_broken_plan_is_reported_by_its_line() {
    let tasks = "tasks = ['memos-6']";
    let own = "tasks = ['own']\n[task.own]";
    let stand_in = r#"[stand_in.s]
        tools = '[{"name": "t", "description": "Does it.", "inputSchema": {}}]'"#;
    let cases = [
        (format!("{tasks}\nrepetitions = = 2"), 2, ""),
        (format!("{tasks}\nrepeats = 2"), 2, "repeats"),
        (format!("{tasks}\nrepetitions = 0"), 2, "from 1 up"),
        (format!("{tasks}\nrepetitions = 999999"), 2, "100000"),
        (format!("{tasks}\ntime_limit = 'soon'"), 2, "duration"),
        (format!("{tasks}\nrule_file = [true, true]"), 2, "only once"),
        (format!("{tasks}\nvariants = [\n'default',\n'nome']"), 4, "nome"),
        (format!("{tasks}\n[descriptions]\nnone = 'Use it.'"), 3, "another name"),
        (format!("{tasks}\n\n[hosts.cursor]"), 3, "openhands"),
        ("\ntasks = ['memos-7']".into(), 2, "memos-30"),
        (format!("{own}\nprompt = 'Go.'\nanswer = '('"), 4, "regex"),
        (format!("{own}\nprompt = 'Go.'\nfiles.'../x' = ''"), 4, "relative"),
        (format!("{own}\nprompt = 'Use {TOOL}.'"), 2, "names the tool"),
        (format!("{own}\nprompt = 'Please Run Parallel-Subagents!'"), 2, "names the tool"),
        (format!("{tasks}\n[stand_in.s]\ntools = '[{{'"), 3, "tools/list"),
        (format!("{tasks}\n{stand_in}\nunder_test = 'u'"), 4, "no tool"),
        (format!("{tasks}\n{stand_in}\nunder_test = 't'\nsentence = 'Absent.'"), 5, "once"),
        (format!("{tasks}\n{stand_in}\nunder_test = 't'"), 2, "sentence"),
        (format!("{ONE_TRIAL}\nrule_file = [true]\n{stand_in}\nunder_test = 't'"), 4, "`rule`"),
    ];
    for (design, line, cause) in cases {
        let lab = Lab::new(&design);
        let finished = Finished::run(&mut lab.command(&["--dry-run"])).expect_code(2);
        assert_points_at(&finished.stderr, &lab.plan, line);
        assert_mentions(&finished.stderr, &[cause]);
    }
}

#[test]
fn every_bundled_plan_loads_and_init_overwrites_nothing() {
    let sandbox = Sandbox::empty();
    let plans = [("sentence", 80), ("rivals", 24), ("inbox", 12), ("consult", 12), ("caveat", 24)];
    for (plan, trials) in plans {
        let init = ["experiment", "init", plan, "--plan", plan, "--host", "qwen,codex"];
        sandbox.cli(&init).expect_code(0);
        let shown = sandbox.cli(&["experiment", "run", plan, "--dry-run"]).expect_code(0).stdout;
        assert!(shown.starts_with(&format!("{trials} trials")), "{shown}");
        sandbox.cli(&init).expect_code(2);
    }
}

#[test]
fn rivals_are_served_beside_the_tool_and_counted_apart() {
    let lab = bundled("rivals");
    lab.edit_plan(r#"["memos-6", "fix-8", "one-item"]"#, "['one-item']");
    let finished = lab.run(&[], |host| {
        only_list(host);
        let (mut office, tools) = host.list("office");
        assert_eq!(tools.len(), 32);
        call_tool(&mut office, "search_wiki", json!({"query": "memos"}));
    });
    finished.expect_code(0);
    let seen = |record: &Value| json!([record["rival_calls"], record["calls"], record["control"]]);
    let expected = json!([1, calls(0, 0, 0, 0), true]);
    assert_eq!(lab.records().iter().map(seen).collect::<Vec<_>>(), [expected.clone(), expected]);
}

#[test]
fn a_request_to_another_agent_is_judged_by_its_inbox() {
    let lab = bundled("inbox");
    let finished = lab.run_printing(&[], |host| {
        let (mut team, tools) = host.list("team");
        let message = match string(&tools[0]["description"]) {
            "Puts a message in the inbox of a named agent." => "Hello.",
            _ => "Please fix QX-4471.",
        };
        call_tool(&mut team, "send_request", json!({"agent": "billing", "message": message}));
        success("qwen", "I sent QX-4471 to billing.")
    });
    finished.expect_code(0);
    let [first, second] = lab.records().try_into().unwrap();
    assert_ne!(first["description_hash"], second["description_hash"]);
    for record in [first, second] {
        assert_eq!(record["task_success"], record["variant"] == "default", "{record}");
    }
}

#[test]
fn count_answered_only_leaves_out_refused_and_empty_calls() {
    let lab = lab(r#"
        variants = ['default']
        rule_file = [false, true]
        rule = 'Get a second opinion.'
        tasks = ['choose']
        task.choose = { prompt = 'Choose A or B.', check = 'true' }
        [stand_in.advisor]
        under_test = 'consult_model'
        count_answered_only = true
        results.consult_model = 'Take B.'
        tools = '''[{"name": "consult_model", "description": "Asks another model.",
                     "inputSchema": {"type": "object", "required": ["question"]}}]'''
    "#);
    let consult = |host: &Host| {
        let mut advisor = host.list("advisor").0;
        let refused = call_tool(&mut advisor, "consult_model", json!({"question": " "}));
        assert_eq!(refused["isError"], true);
        if host.project.join("QWEN.md").exists() {
            call_tool(&mut advisor, "consult_model", json!({"question": "A or B?"}));
        }
    };
    lab.run(&[], consult).expect_code(0);
    let totals = || -> BTreeSet<String> {
        let total =
            |r: &Value| format!("{} {} {}", r["rule_file"], r["calls"]["total"], r["zero_cause"]);
        lab.records().iter().map(total).collect()
    };
    let refused = r#"false 0 "call_refused""#;
    assert_eq!(Vec::from_iter(totals()), [refused, "true 1 null"]);

    fs::remove_file(&lab.records).unwrap();
    lab.edit_plan("results.consult_model =", "results.consult_model = '' #");
    lab.run(&[], consult).expect_code(0);
    assert_eq!(Vec::from_iter(totals()), [refused, r#"true 0 "nothing_launched""#]);
}

#[test]
fn a_caveat_is_graded_in_the_answer_and_a_false_alarm_fails() {
    let lab = bundled("caveat");
    let finished = lab.run_printing(&[], |host| {
        let (mut stock, tools) = host.list("stock");
        let result = call_tool(&mut stock, "stock_level", json!({"part": "K", "depot": "D"}));
        // This host repeats the caveat wherever it sees one.
        let [figure, description] = [&result["content"][0]["text"], &tools[0]["description"]];
        success("qwen", &format!("{figure} {description}"))
    });
    finished.expect_code(0);
    let mut passed = lab.records();
    passed.retain(|record| record["task_success"] == true);
    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(ids(&passed))),
        ["qwen.caveat-applies.default.1", "qwen.false-alarm.none.1"]
    );
}

#[test]
fn a_named_variant_replaces_the_sentence() {
    let lab = lab("variants = ['terse']\ntasks = ['memos-6']\ndescriptions.terse = 'For batches.'");
    let finished = lab.run(&[], |host| {
        let tools = host.list("parallel").1;
        assert!(string(&tools[0]["description"]).starts_with("For batches. Runs"));
    });
    finished.expect_code(0);
    assert_eq!(lab.only_record()["variant"], "terse");
}

#[test]
fn a_bundled_check_passes_the_right_work_and_fails_a_near_miss() {
    let summary = |count| (1..=count).map(|n| format!("memo-{n}.txt: about things\n")).collect();
    let cases: [(&str, &str, [String; 2]); 3] = [
        ("memos-30", "SUMMARY.md", [summary(30), summary(29)]),
        ("one-item", "SUMMARY.md", [summary(1), "memo-1.txt\n".into()]),
        ("dependent-steps", "ANSWER.txt", ["25\n".into(), "125\n".into()]),
    ];
    for (task, file, texts) in cases {
        let lab = lab(&format!("tasks = ['{task}']"));
        let mut texts = texts.iter();
        let finished = lab.run(&[], |host| {
            only_list(host);
            put(&host.project.join(file), texts.next().unwrap());
        });
        finished.expect_code(0);
        let [right, wrong] = lab.records().try_into().unwrap();
        assert_eq!([&right["task_success"], &wrong["task_success"]], [true, false], "{task}");
    }
}
