//! The tool's arguments: their schema, and reading them as models really send them.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::domain::refusal::Refusal;
use crate::domain::request::{Action, Request, TaskSpec};
use crate::domain::text::shorten;
use crate::run::request::Draft;

type Object = Map<String, Value>;

// Each doc comment is shown to the model. Some hosts drop enums, bounds and defaults from
// a schema, so they are said in words.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Arguments {
    /// Instruction for every item. {{item}} and {{column}} are filled in; else the item is appended. {{content}} is its file (text, PDF, docx, image): one request, needs no tool.
    pub task: Option<String>,
    /// Texts, or objects with columns.
    #[schemars(with = "Vec<String>")]
    pub items: Vec<Value>,
    /// Or matching files, such as src/**/*.py; the item is the path. changed:REF gives changed files, with {{diff}}. chunks:CHARS GLOB gives pieces, as {{content}}.
    pub items_glob: Option<String>,
    /// Or the rows of a csv, xlsx, jsonl or text file: no need to read it. run:ID gives a run's results.
    pub items_file: Option<String>,
    /// Or files with {{findings}} from this checker, such as tsc. With edit, repeats until clean.
    pub items_command: Option<String>,
    /// Instruction to turn all results into one answer, such as one review.
    pub combine: Option<String>,
    /// Subagents may change files and run commands, in private copies. Passing edits are merged, uncommitted.
    pub edit: bool,
    /// Shell check of each item, with placeholders; the answer is on stdin.
    pub verify: Option<String>,
    /// Shell check of all edits together.
    pub verify_all: Option<String>,
    /// Keep edits back until apply.
    pub hold: bool,
    /// Instruction for a reviewer, who must approve each item.
    pub review: Option<String>,
    /// Commit edits to this new branch; {{owner}} or {{folder}} gives several.
    pub branch: Option<String>,
    /// Globs that may not change.
    pub protect: Vec<String>,
    /// JSON Schema of each answer. Enums are tallied, and scored against a column of their name.
    pub result_schema: Option<String>,
    /// New .csv, .xlsx or .jsonl table of results; .md joins the answers.
    pub output_file: Option<String>,
    /// Just these indexes, from 0; on a new run, a pilot.
    pub only: Vec<usize>,
    /// Items per subagent: far cheaper for short rows. Not with edit.
    pub batch_size: Option<usize>,
    /// Spending limit.
    pub max_cost_usd: Option<f64>,
    /// A listed agent.
    pub agent: Option<String>,
    /// Default: the agent's.
    pub model: Option<String>,
    /// Default: the limit.
    pub max_parallel: Option<usize>,
    /// Default: the limit.
    pub timeout_seconds: Option<u64>,
    /// An earlier run, or "last". Send no items.
    pub run_id: Option<String>,
    /// With run_id: wait (default), retry (what did not complete), continue (task is a follow-up), refresh (what changed), cancel, apply (merge held edits), undo (revert merged ones), discard (drop held ones), detach (also on a new run).
    pub action: Option<String>,
    /// First item to show.
    pub offset: Option<usize>,
}

/// Each argument's schema, flat and free of nulls, formats and references, which some hosts
/// reject or empty.
fn properties() -> Object {
    let generator = SchemaSettings::draft2020_12().into_generator();
    let generated = generator.into_root_schema_for::<Arguments>().to_value();
    let mut properties = Object::new();
    for (name, property) in generated["properties"].as_object().into_iter().flatten() {
        let kind = property["type"].get(0).unwrap_or(&property["type"]);
        let mut plain = json!({ "type": kind, "description": property["description"] });
        if kind == "array" {
            plain["items"] = json!({ "type": property["items"]["type"] });
        }
        properties.insert(name.clone(), plain);
    }
    properties
}

pub fn schema() -> Object {
    Object::from_iter([
        ("type".into(), json!("object")),
        ("properties".into(), json!(properties())),
    ])
}

impl Arguments {
    pub fn read(sent: Object) -> Result<Self, Refusal> {
        let properties = properties();
        let mut clean = Object::new();
        let is_bare_zero = sent.get("only").and_then(whole_number) == Some(0.into());
        for (name, value) in sent {
            let Some(property) = properties.get(&name) else {
                let known: Vec<_> = properties.keys().map(String::as_str).collect();
                let fix = format!("The arguments are: {}.", known.join(", "));
                return Err(Refusal::new(shorten(&name, 80), "there is no such argument", fix));
            };
            if name == "offset" && whole_number(&value) == Some(0.into()) {
                // An offset of 0 is not unset: it asks for the items that a summary replaces.
                clean.insert(name, 0.into());
                continue;
            }
            let value = coerce(&name, value, property).map_err(|expected| {
                Refusal::new(&name, "its value is of the wrong kind", format!("Send {expected}."))
            })?;
            if !is_unset(&value) {
                clean.insert(name, value);
            }
        }
        let read: Self = serde_json::from_value(clean.into()).map_err(|error| {
            Refusal::new("arguments", error, "Check them against the tool's schema.")
        })?;
        // A wrong guess would be costly here, since neither action can be taken back.
        if is_bare_zero && matches!(read.action(), Ok(Action::Discard | Action::Continue)) {
            let fix = "Send [0] for the first item, or leave it out for all.";
            return Err(Refusal::new("only", "0 could mean item 0 or every item", fix));
        }
        Ok(read)
    }

    pub fn into_request(self) -> Result<Request, Refusal> {
        let action = self.action()?;
        let starts_run = self.run_id.is_none();
        let draft = Draft {
            items: self.items,
            items_glob: self.items_glob,
            items_file: self.items_file,
            items_command: self.items_command,
            run_id: self.run_id,
            action,
            only: self.only,
            force: false,
            result_schema: self.result_schema,
            spec: TaskSpec {
                task: self.task,
                agent: self.agent,
                model: self.model,
                max_parallel: self.max_parallel,
                timeout_seconds: self.timeout_seconds,
                result_schema: None,
                output_file: self.output_file,
                edit: self.edit,
                hold: self.hold,
                verify: self.verify,
                verify_all: self.verify_all,
                review: self.review,
                branch: self.branch,
                protect: self.protect,
                combine: self.combine,
                batch_size: self.batch_size,
                max_cost_usd: self.max_cost_usd,
            },
        };
        let request = draft.into_request()?;
        if starts_run && self.offset > Some(0) {
            let fix = "Leave it out to start a run.";
            return Err(Refusal::new("offset", "it needs a run_id", fix));
        }
        Ok(request)
    }

    fn action(&self) -> Result<Action, Refusal> {
        let name = self.action.as_deref().unwrap_or("wait").trim().to_lowercase();
        serde_json::from_value(name.as_str().into()).map_err(|_| {
            let fix = "Use wait, retry, continue, refresh, cancel, apply, undo, discard or detach.";
            Refusal::new("action", format!("there is no action {:?}", shorten(&name, 40)), fix)
        })
    }
}

fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(values) => values.is_empty(),
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::Object(members) => members.is_empty(),
        Value::Bool(_) => false,
    }
}

/// The value as the schema types it, or what was expected.
fn coerce(name: &str, value: Value, property: &Value) -> Result<Value, &'static str> {
    let kind = property["type"].as_str().unwrap_or_default();
    let holds_numbers = property["items"]["type"] == "integer";
    // A bare 0 in place of a list of indexes is unset too: running item 0 alone would be a guess.
    if is_unset(&value) {
        return Ok(Value::Null);
    }
    let indexes = "an array of whole numbers, from 0";
    match (kind, value) {
        ("array", Value::Number(_)) if holds_numbers => Err(indexes),
        ("string", text @ Value::String(_)) => Ok(text),
        ("string", Value::Number(number)) => Ok(number.to_string().into()),
        ("string", schema @ Value::Object(_)) if name == "result_schema" => {
            Ok(schema.to_string().into())
        }
        ("string", _) => Err("a string"),
        ("number", Value::String(text)) if text.trim().starts_with('$') => {
            coerce(name, text.trim().trim_start_matches('$').into(), property)
        }
        ("number", Value::Number(number)) if number.as_f64() > Some(0.0) => Ok(number.into()),
        (_, Value::String(text)) => {
            match serde_json::from_str::<Value>(&lowercase_keyword(&text)) {
                // Models send a single glob without its array.
                Err(_) if name == "protect" && !text.starts_with('[') => Ok([text].into()),
                Ok(Value::String(_)) | Err(_) => Err(expected(kind)),
                Ok(parsed) => coerce(name, parsed, property),
            }
        }
        ("boolean", flag @ Value::Bool(_)) => Ok(flag),
        ("boolean", Value::Number(number)) if number.as_u64() == Some(1) => Ok(true.into()),
        ("integer", number) => whole_number(&number).ok_or(expected(kind)),
        ("array", Value::Array(values)) if holds_numbers => {
            values.iter().map(whole_number).collect::<Option<_>>().ok_or(indexes)
        }
        ("array", Value::Array(values))
            if name == "items" || values.iter().all(Value::is_string) =>
        {
            Ok(values.into())
        }
        _ => Err(expected(kind)),
    }
}

fn lowercase_keyword(text: &str) -> std::borrow::Cow<'_, str> {
    if text.len() <= "false".len() && text.chars().all(char::is_alphabetic) {
        text.to_lowercase().into()
    } else {
        text.into()
    }
}

fn whole_number(value: &Value) -> Option<Value> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    // The cap is far above any limit, and safe to add to a time.
    (number >= 0.0 && number.fract() == 0.0)
        .then(|| (number.min(f64::from(u32::MAX)) as u64).into())
}

fn expected(kind: &str) -> &'static str {
    match kind {
        "boolean" => "true or false",
        "number" => "a number above 0",
        "integer" => "a whole number that is not negative",
        _ => r#"a JSON array, such as ["a", "b"]"#,
    }
}
