//! `experiment report` and `experiment invalidate`, on records with only the contract's fields.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::process::Finished;
use crate::support::transcripts::lines;
use crate::support::{Sandbox, array, assert_mentions, assert_omits, assert_points_at, text_of};

fn trial(host: &str, task: &str, variant: &str, repetition: u32, called: bool) -> Value {
    let count = u32::from(called);
    json!({
        "v": 1, "trial_id": format!("{host}.{task}.{variant}.{repetition}"), "host": host,
        "task": task, "variant": variant, "rule_file": true, "repetition": repetition,
        "status": "valid",
        "calls": {"total": count, "refused": 0, "launched": 8 * count, "completed": 6 * count},
    })
}

/// Hits and trials, for the variants `default` and `none`.
fn two_arms(default: (u32, u32), none: (u32, u32)) -> Vec<Value> {
    let arm = |variant, (hits, n)| (1..=n).map(move |r| trial("qwen", "a", variant, r, r <= hits));
    arm("default", default).chain(arm("none", none)).collect()
}

/// Calls in 7 of 12 trials, 5 of 6 conditions and 3 of 3 hosts, against none.
fn study() -> Vec<Value> {
    let hits = [("openhands", [2, 1]), ("opencode", [1, 0]), ("qwen", [2, 1])];
    let mut trials = Vec::new();
    for (host, by_task) in hits {
        for (task, hits) in ["memos-6", "fix-8"].into_iter().zip(by_task) {
            for repetition in 1..=2 {
                trials.push(trial(host, task, "default", repetition, repetition <= hits));
                trials.push(trial(host, task, "none", repetition, false));
            }
        }
    }
    trials
}

struct Records {
    sandbox: Sandbox,
    path: PathBuf,
}

impl Records {
    fn new(text: impl AsRef<[u8]>) -> Self {
        let sandbox = Sandbox::empty();
        Self { path: sandbox.write("records.jsonl", text), sandbox }
    }

    fn of(trials: &[Value]) -> Self {
        Self::new(lines(trials))
    }

    fn run(&self, command: &str, flags: &[&str]) -> Finished {
        self.sandbox.cli(&[&["experiment", command, self.path.to_str().unwrap()], flags].concat())
    }

    fn report(&self, flags: &[&str]) -> Value {
        self.run("report", &[flags, &["--json"]].concat()).expect_code(0).json()
    }
}

/// The comparison of the variants, as `7/12 0/12 0.0046`.
fn compared(report: &Value, unit: &str, digits: usize) -> String {
    let is_wanted = |entry: &&Value| entry["factor"] == "variant" && entry["unit"] == unit;
    let entry = array(&report["comparisons"]).iter().find(is_wanted).unwrap();
    let [a, b] = [0, 1].map(|at| &entry["levels"][at]);
    assert_eq!([&a["level"], &b["level"]], ["default", "none"]);
    let p = entry["p"].as_f64().unwrap();
    format!("{}/{} {}/{} {p:.digits$}", a["hits"], a["n"], b["hits"], b["n"])
}

#[test]
fn the_published_p_values_come_out() {
    let published = [
        ((7, 12), (0, 12), "0.0046"),
        ((5, 6), (0, 6), "0.0152"),
        ((3, 6), (0, 6), "0.182"),
        ((5, 6), (2, 6), "0.242"),
        ((6, 6), (0, 6), "0.0022"),
        ((3, 3), (0, 3), "0.10"),
    ];
    for (a, b, p) in published {
        let report = Records::of(&two_arms(a, b)).report(&[]);
        let expected = format!("{}/{} {}/{} {p}", a.0, a.1, b.0, b.1);
        assert_eq!(compared(&report, "trial", p.len() - 2), expected);
    }
}

#[test]
fn a_factor_is_tested_by_trial_by_condition_and_by_host() {
    let records = Records::of(&study());
    let report = records.report(&[]);
    assert_eq!(
        ["trial", "condition", "host"].map(|unit| compared(&report, unit, 4)),
        ["7/12 0/12 0.0046", "5/6 0/6 0.0152", "3/3 0/3 0.1000"]
    );
    assert_eq!(array(&report["warnings"]).len(), 1);
    assert_eq!(report["sample_sizes"][0]["trials_per_arm"], 12);
    let text = records.run("report", &[]).expect_code(0).stdout;
    assert_mentions(&text, &["7/12 58% (32–81)", "42/56", "0.0046", "not independent", "needed"]);
}

#[test]
fn controls_are_false_calls_and_stay_out_of_the_comparisons() {
    let mut trials = two_arms((2, 2), (0, 2));
    trials.push(trial("qwen", "one-item", "default", 1, true));
    trials[4]["control"] = true.into();
    let report = Records::of(&trials).report(&[]);
    assert_eq!(compared(&report, "trial", 2), "2/2 0/2 0.33");
    assert_eq!(report["false_calls"][0]["called"]["hits"], 1);
}

#[test]
fn time_and_tokens_are_averaged_over_the_trials_that_record_them() {
    let mut trials = two_arms((1, 3), (0, 1));
    for (trial, figure) in trials.iter_mut().zip([10, 30]) {
        trial["duration_seconds"] = figure.into();
        trial["usage"] = json!({"input_tokens": figure * 10});
    }
    let arms = &Records::of(&trials).report(&[])["arms"];
    assert_eq!([&arms[0]["median_seconds"], &arms[0]["mean_input_tokens"]], [20.0, 200.0]);
    assert!(arms[1]["mean_input_tokens"].is_null());
}

#[test]
fn arms_that_differ_in_anything_else_get_a_warning() {
    for field in ["model", "prompt_hash", "host_version", "limit_seconds", "task"] {
        let mut trials = two_arms((2, 2), (0, 2));
        trials.iter_mut().for_each(|trial| trial[field] = trial["variant"].clone());
        let warnings = Records::of(&trials).report(&[])["warnings"].to_string();
        assert_mentions(&warnings, &["arms of variant also differ", field]);
    }
}

#[test]
fn where_keeps_the_matching_trials() {
    let records = Records::of(&study());
    let kept = |filters: &[&str]| {
        let flags: Vec<&str> = filters.iter().flat_map(|filter| ["--where", filter]).collect();
        compared(&records.report(&flags), "trial", 2)
    };
    assert_eq!(kept(&["task=memos-6"]), "5/6 0/6 0.02");
    assert_eq!(kept(&["host=qwen", "host=opencode", "repetition=1"]), "3/4 0/4 0.14");
    assert_eq!(kept(&["rule_file=true"]), "7/12 0/12 0.00");
    for (filter, cause) in [("hots=qwen", "hots"), ("host=x", "no trial"), ("host", "FIELD=VALUE")]
    {
        let refused = records.run("report", &["--where", filter]).expect_code(2);
        assert_mentions(&refused.stderr, &[cause]);
    }
}

#[test]
fn invalidate_appends_a_flag_and_the_trial_leaves_every_rate() {
    let records = Records::of(&two_arms((3, 3), (0, 3)));
    let before = text_of(&records.path);
    records.run("invalidate", &["qwen.a.none.1", "nobody", "--defect", "x"]).expect_code(2);
    assert_eq!(text_of(&records.path), before);

    records.run("invalidate", &["qwen.a.none.1", "--defect", "proxy was down"]).expect_code(0);

    assert_eq!(text_of(&records.path).strip_prefix(&before).unwrap().lines().count(), 1);
    let report = records.report(&[]);
    assert_eq!(compared(&report, "trial", 2), "3/3 0/2 0.10");
    assert_eq!(report["invalid"][1]["defects"], json!({"proxy was down": 1}));
    assert_mentions(&report["warnings"].to_string(), &["lost different shares"]);
}

#[test]
fn a_broken_record_is_reported_by_its_line() {
    let good = two_arms((1, 1), (0, 1));
    let with = |field: &str, value: Value| {
        let mut changed = trial("qwen", "a", "none", 2, false);
        changed[field] = value;
        changed.to_string()
    };
    let cases = [
        ("{not json}".to_owned(), "JSON"),
        ("[]".to_owned(), "object"),
        (with("v", json!(2)), "`v`"),
        (with("calls", Value::Null), "calls.total"),
        (with("rule_file", json!("yes")), "rule_file"),
        (with("status", json!("invalid")), "defect"),
        (good[0].to_string(), "already"),
        (json!({"v": 1, "invalidates": "nobody", "defect": "x"}).to_string(), "nobody"),
    ];
    for (line, cause) in cases {
        let records = Records::new(format!("{}\n{line}\n{}\n", good[0], good[1]));
        let refused = records.run("report", &[]).expect_code(2);
        assert_points_at(&refused.stderr, &records.path, 2);
        assert_mentions(&refused.stderr, &[cause]);
    }
}

#[test]
fn a_last_record_torn_at_any_byte_loses_nothing_else() {
    let last = r#"{"v":1,"a":"é\u00e9\n","b":[true,null,-1.5e-3],"c":{"d":false}}"#.as_bytes();
    let whole = lines(&two_arms((3, 3), (0, 3)));
    let records = Records::new("");
    for cut in 1..last.len() {
        fs::write(&records.path, [whole.as_bytes(), &last[..cut]].concat()).unwrap();
        let report = records.report(&[]);
        assert_eq!(compared(&report, "trial", 2), "3/3 0/3 0.10");
        assert_mentions(&report["warnings"].to_string(), &["line 7"]);
    }
    records.run("invalidate", &["qwen.a.none.1", "--defect", "x"]).expect_code(0);
    assert_eq!(compared(&records.report(&[]), "trial", 2), "3/3 0/2 0.10");
}

#[test]
fn the_page_has_plots_and_escapes_what_the_records_say() {
    let mut trials = study();
    trials.push(trial("<script>", "fix-8", "none", 1, false));
    let records = Records::of(&trials);
    records.run("report", &["--html", "page.html"]).expect_code(0);
    let page = text_of(&records.sandbox.project.join("page.html"));
    assert_mentions(&page, &["<svg", "7/12", "&lt;script&gt;", "not independent"]);
    assert_omits(&page, &["<script"]);

    records.run("report", &["--html", records.path.to_str().unwrap()]).expect_code(2);
    assert_eq!(text_of(&records.path), lines(&trials));
}
