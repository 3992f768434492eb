//! Three CLIs print a cut answer as a success. Their presets have them log each call to the model
//! in the private state folder, and that log says how the last one ended.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::events::EventSplitter;
use super::parsed::{Format, Parsed};
use super::{endings, file_uses};
use crate::agent::json::{count, elements, sum, text};
use crate::domain::outcome::Usage;
use crate::domain::reads::FileUse;
use crate::sys::files;

/// A file of telemetry records, or OpenHands' folder with a file for each call.
const LOG: &str = "model-calls";

#[derive(Debug, Default)]
pub struct ModelCalls {
    /// How the conversation's last call ended. Calls that route or summarise are passed over.
    ending: Option<String>,
    model: Option<String>,
    usage: Usage,
    uses: Vec<FileUse>,
}

/// OpenHands logs only if its settings file says so. Where the preset has linked to the user's own
/// file, a private copy with the log turned on takes the link's place for this attempt.
pub fn turn_on(format: Format, state: &Path) -> io::Result<()> {
    let path = state.join("agent_settings.json");
    if format != Format::Openhands || !path.is_symlink() {
        return Ok(());
    }
    let mut settings: Value = serde_json::from_slice(&fs::read(&path)?).unwrap_or_default();
    // OpenHands has its own words for a broken file.
    let Some(Value::Object(llm)) = settings.get_mut("llm") else { return Ok(()) };
    llm.insert("log_completions".into(), true.into());
    llm.insert("log_completions_folder".into(), state.join(LOG).to_string_lossy().into());
    fs::remove_file(&path)?;
    files::open_private_append(&path)?.write_all(settings.to_string().as_bytes())
}

pub(super) fn finish(parsed: &mut Parsed, format: Format, state: &Path) {
    if !matches!(format, Format::Gemini | Format::Qwen | Format::Openhands) {
        return;
    }
    let log = state.join(LOG);
    let file = if log.is_dir() { newest_in(&log) } else { Some(log) };
    let calls = match file.filter(|file| file.is_file()).map(File::open) {
        Some(Ok(file)) => ModelCalls::read(format, file),
        _ => ModelCalls::default(),
    };
    parsed.logged_uses = calls.uses;
    if parsed.usage.tokens().is_none() {
        parsed.usage = calls.usage;
    }
    parsed.model = calls.model.or(parsed.model.take());
    let whole = if format == Format::Gemini { endings::STOP } else { endings::ANY_PROVIDER };
    parsed.check_ending_among(calls.ending.as_deref(), whole);
}

/// The names differ first in the time of the call.
fn newest_in(folder: &Path) -> Option<PathBuf> {
    folder.read_dir().ok()?.flatten().map(|entry| entry.path()).max()
}

impl ModelCalls {
    pub fn read(format: Format, log: impl Read) -> Self {
        let mut calls = Self::default();
        let mut log = BufReader::new(log);
        if format == Format::Openhands {
            #[derive(serde::Deserialize)]
            struct Call {
                response: Value,
            }
            if let Ok(Call { response }) = serde_json::from_reader(log) {
                calls.openhands(&response);
            }
            return calls;
        }
        let observe = if format == Format::Gemini { Self::gemini } else { Self::qwen };
        let mut splitter = EventSplitter::default();
        while let Ok(bytes @ [_, ..]) = log.fill_buf() {
            splitter.push(bytes, |record| observe(&mut calls, &record["attributes"]));
            let length = bytes.len();
            log.consume(length);
        }
        calls
    }

    fn ended(&mut self, ending: &Value, model: &Value) {
        self.ending = ending.as_str().map(str::to_owned);
        self.model = model.as_str().map(str::to_owned);
    }

    fn gemini(&mut self, record: &Value) {
        if record["event.name"] == "gemini_cli.tool_call" {
            let arguments =
                serde_json::from_str(text(&record["function_args"])).unwrap_or_default();
            self.uses.extend(file_uses::in_arguments(&arguments));
        }
        if record["event.name"] != "gemini_cli.api_response" {
            return;
        }
        self.usage.add(Usage {
            input_tokens: record["input_token_count"].as_u64(),
            output_tokens: sum(record, &["/output_token_count", "/thoughts_token_count"]),
            cached_tokens: count(&record["cached_content_token_count"]),
            ..Usage::default()
        });
        if record["role"] != "main" {
            return;
        }
        // Gemini CLI's own summary calls every unknown ending `stop`.
        let chunks: Value =
            serde_json::from_str(text(&record["response_text"])).unwrap_or_default();
        let raw = elements(&chunks).iter().map(|chunk| &chunk["candidates"][0]["finishReason"]);
        let ending = match raw.rev().find(|reason| reason.is_string()) {
            Some(reason) => reason,
            None if chunks.is_array() => &"no reason".into(),
            None => elements(&record["finish_reasons"]).last().unwrap_or(&Value::Null),
        };
        self.ended(ending, &record["model"]);
    }

    fn qwen(&mut self, record: &Value) {
        if record["llm_request.context"] == "interaction"
            && record["success"] == true
            && !text(&record["qwen-code.prompt_id"]).starts_with("side-query")
        {
            self.ended(&record["finish_reason"], &record["gen_ai.response.model"]);
        }
    }

    /// OpenHands' library calls every unknown ending `stop`, and keeps the real ending beside it.
    fn openhands(&mut self, response: &Value) {
        let choice = &response["choices"][0];
        let endings = [
            &choice["provider_specific_fields"]["native_finish_reason"],
            &choice["finish_reason"],
            &response["incomplete_details"]["reason"],
            &response["status"],
        ];
        let ending = endings.into_iter().find(|ending| ending.is_string());
        self.ended(ending.unwrap_or(&Value::Null), &response["model"]);
    }
}
