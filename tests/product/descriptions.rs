//! Description variants: what is served, and that every record says which one was in force.

use serde_json::{Value, json};

use crate::support::process::Finished;
use crate::support::{Era, Sandbox, Server, assert_mentions, string};

const VARIANT: &str = "PARALLEL_DESC_VARIANT";

/// What a model is shown.
#[derive(Debug, PartialEq)]
struct Shown {
    description: String,
    instructions: Option<String>,
    rest_of_listing: Value,
}

fn shown(sandbox: &Sandbox, variables: &[(&str, &str)]) -> Shown {
    let mut server = sandbox.serve_with(variables);
    let mut tool = server.tool();
    Shown {
        description: string(&tool["description"].take()).to_owned(),
        instructions: server.greeting["instructions"].as_str().map(str::to_owned),
        rest_of_listing: tool,
    }
}

#[test]
fn unset_empty_and_default_serve_the_same_and_are_told_apart_in_the_log() {
    let sandbox = Sandbox::with_agent("cat");
    let unset = shown(&sandbox, &[]);
    assert_eq!(shown(&sandbox, &[(VARIANT, "")]), unset);
    assert_eq!(shown(&sandbox, &[(VARIANT, "default")]), unset);

    let starts = sandbox.events("server_started");
    let sources: Vec<_> = starts.iter().map(|start| string(&start["variant_source"])).collect();
    assert_eq!(sources, ["unset", "empty", "set"]);
    assert!(starts.iter().all(|start| start["description_variant"] == "default"));
}

#[test]
fn none_differs_from_the_default_by_the_opening_sentence_alone() {
    let sandbox = Sandbox::with_agent("cat");
    let default = shown(&sandbox, &[]);
    let none = shown(&sandbox, &[(VARIANT, "none")]);

    let sentence = default.description.strip_suffix(&none.description).unwrap().trim();
    assert_mentions(sentence, &["independent", "parallel", "launched", "completed"]);
    assert!(sentence.ends_with('.') && !sentence.contains(". "), "{sentence}");
    assert_eq!(none.rest_of_listing, default.rest_of_listing);
    assert_mentions(&default.instructions.unwrap(), &[sentence]);
    assert_eq!(none.instructions, None);
}

#[test]
fn a_configured_variant_replaces_the_sentence() {
    let sentence = "Use this for any list.";
    let sandbox = Sandbox::with_agent("cat");
    sandbox.configure(&format!("[descriptions]\nbrief = '{sentence}'"));
    let none = shown(&sandbox, &[(VARIANT, "none")]);
    let brief = shown(&sandbox, &[(VARIANT, "brief")]);
    assert_eq!(brief.description.strip_suffix(&none.description).map(str::trim), Some(sentence));
    assert_mentions(&brief.instructions.unwrap(), &[sentence]);
}

#[test]
fn instructions_can_be_withheld_without_changing_the_listing() {
    let sandbox = Sandbox::with_agent("cat");
    let expected = Shown { instructions: None, ..shown(&sandbox, &[]) };
    assert_eq!(shown(&sandbox, &[("PARALLEL_INSTRUCTIONS", "off")]), expected);
}

#[test]
fn discovery_gives_the_same_instructions_as_initialize() {
    let sandbox = Sandbox::with_agent("cat");
    let modern = Server::connect(&mut sandbox.command(), Era::Modern);
    assert_eq!(
        string(&modern.greeting["instructions"]),
        shown(&sandbox, &[]).instructions.unwrap()
    );
}

#[test]
fn an_unknown_variant_is_logged_and_stops_the_server() {
    let sandbox = Sandbox::with_agent("cat");
    sandbox.configure("[descriptions]\nbrief = 'Use this for any list.'");
    let finished = Finished::run(sandbox.command().env(VARIANT, "nome")).expect_code(2);
    assert_mentions(&finished.stderr, &["nome", "default", "none", "brief"]);
    assert_eq!(sandbox.events("server_refused").len(), 1);
    assert!(sandbox.events("server_started").is_empty());
}

#[test]
fn the_text_really_served_is_logged_at_start() {
    for variant in ["default", "none"] {
        let sandbox = Sandbox::with_agent("cat");
        let served = shown(&sandbox, &[(VARIANT, variant)]);
        let start = sandbox.wait_for_event("server_started");
        assert_eq!(start["description"], served.description);
        assert_eq!(start["instructions"].as_str(), served.instructions.as_deref());
    }
}

#[test]
fn the_variant_is_in_the_reply_and_in_every_log_line() {
    let sandbox = Sandbox::with_agent("cat");
    sandbox.configure("[descriptions]\nbrief = 'Use this for any list.'");
    let mut server = sandbox.serve_with(&[(VARIANT, "brief")]);
    server.tool();
    server.refusal(json!({}));
    let reply = server.call(json!({"items": ["a"]}));
    server.shut_down();

    assert_eq!(reply.data["description_variant"], "brief");
    assert_mentions(&reply.text, &["brief"]);
    for line in sandbox.calls() {
        assert_eq!(line["description_variant"], "brief", "{line}");
    }
}
