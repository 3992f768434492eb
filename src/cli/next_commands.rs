//! A reply's advice for a terminal, with a command in the place of each call.

use serde_json::{Map, Value};

use crate::config::{PROGRAM, Settings};
use crate::domain::counts::RunState;
use crate::reply::Reply;

const CALL: &str = r#"call {"run_id""#;

pub fn text(reply: &Reply, settings: &Settings) -> String {
    let id = &reply.run.run_id;
    if reply.run.state == RunState::Running {
        return format!(
            "Follow it with `{PROGRAM} watch {id}`, or stop it with `{PROGRAM} cancel {id}`."
        );
    }
    let mut text = String::new();
    let mut rest = reply.advice.as_str();
    while let Some(at) = rest.find(CALL) {
        let json = &rest[at + "call ".len()..];
        let mut calls = serde_json::Deserializer::from_str(json).into_iter();
        let Some(Ok(call)) = calls.next() else { break };
        text += &format!("{}run `{}`", &rest[..at], command(call, settings));
        rest = &json[calls.byte_offset()..];
    }
    text += rest;
    if reply.run.counts.total > 0 {
        text += &format!(" For a page of the results, run `{PROGRAM} report {id}`.");
    }
    text.trim_start().to_owned()
}

fn command(mut call: Map<String, Value>, settings: &Settings) -> String {
    let mut take = |name| Some(call.shift_remove(name)?.as_str()?.to_owned());
    let id = take("run_id");
    let action = take("action");
    let instruction = take("combine");
    let name = action.unwrap_or_else(|| "combine".into());
    let launches = ["retry", "detach", "combine"].contains(&name.as_str());
    let mut words = vec![PROGRAM.to_owned(), name];
    words.extend(id);
    for (name, value) in call {
        words.push(format!("--{}", name.replace('_', "-")));
        words.push(value.to_string().replace(['[', ']'], ""));
    }
    if settings.is_config_explicit {
        words
            .extend(settings.config_path.iter().map(|path| format!("--config={}", path.display())));
    }
    if launches {
        words.extend(
            settings.flag_credentials.names.iter().map(|it| format!("--credential={}", it.0)),
        );
    }
    words.extend(instruction.into_iter().flat_map(|text| ["--".to_owned(), text]));
    words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

fn quoted(word: &str) -> String {
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=.,/".contains(c)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
