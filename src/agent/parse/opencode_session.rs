//! An OpenCode session in the form that `opencode import` takes, put together from its events.
//!
//! OpenCode's own record is a database, which cannot be masked, and `opencode export` would add a
//! second start of the CLI to every item.

use std::path::Path;

use serde_json::{Value, json};

use super::events::for_each_event;
use crate::agent::json::text;

pub struct Turn<'a> {
    pub args: &'a [String],
    pub cwd: &'a Path,
    pub prompt: &'a str,
    pub stdout: &'a str,
}

/// The `earlier` session, or a new one, with this turn at its end.
pub fn extended(earlier: Option<&Value>, turn: &Turn) -> Option<Value> {
    let mut events = Vec::new();
    for_each_event(turn.stdout, |event| {
        if event["part"]["messageID"].is_string() {
            events.push(event.clone());
        }
    });
    let first = events.first()?;
    let session = &first["sessionID"];
    let began = &first["timestamp"];
    let (provider, model) =
        turn.args.iter().rev().find_map(|arg| arg.strip_prefix("--model="))?.split_once('/')?;
    let cwd = turn.cwd.to_str()?;

    // Messages are ordered by id too, and a prefix of the answer's id sorts just before that id.
    let mut asked = text(&first["part"]["messageID"]).to_owned();
    asked.pop();
    let mut messages = vec![json!({
        "info": {
            "id": asked, "sessionID": session, "role": "user", "agent": "build",
            "time": { "created": began }, "model": { "providerID": provider, "modelID": model },
        },
        "parts": [{
            "id": asked.replacen("msg", "prt", 1), "sessionID": session, "messageID": asked,
            "type": "text", "text": turn.prompt,
        }],
    })];
    for step in events.chunk_by(|a, b| a["part"]["messageID"] == b["part"]["messageID"]) {
        let start = step.first()?;
        let end = step.last()?;
        let finish = step.iter().rfind(|event| event["type"] == "step_finish")?;
        let mut parts: Vec<_> = step.iter().map(|event| &event["part"]).collect();
        parts.sort_by_key(|part| text(&part["id"]));
        messages.push(json!({
            "info": {
                "id": start["part"]["messageID"], "sessionID": session, "parentID": asked,
                "role": "assistant", "mode": "build", "agent": "build",
                "providerID": provider, "modelID": model, "path": { "cwd": cwd, "root": cwd },
                "cost": finish["part"]["cost"], "tokens": finish["part"]["tokens"],
                "finish": finish["part"]["reason"],
                "time": { "created": start["timestamp"], "completed": end["timestamp"] },
            },
            "parts": parts,
        }));
    }
    let mut whole = earlier.cloned().unwrap_or_else(|| {
        json!({
            "info": {
                "id": session, "slug": "subagent", "title": "subagent", "version": "1",
                "projectID": "global", "directory": cwd,
                "time": { "created": began, "updated": began },
                // What `opencode run` gives a session of its own, since nobody is there to ask.
                "permission": (["question", "plan_enter", "plan_exit"]
                    .map(|name| json!({ "permission": name, "pattern": "*", "action": "deny" }))),
            },
            "messages": [],
        })
    });
    whole.get_mut("messages")?.as_array_mut()?.extend(messages);
    Some(whole)
}
