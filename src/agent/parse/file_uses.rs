//! The paths and commands in each format's tool calls.

use serde::Deserialize;
use serde_json::Value;

use super::parsed::Format;
use crate::agent::json::{elements, text};
use crate::domain::reads::FileUse;

const PATH_KEYS: [&str; 7] =
    ["file_path", "filePath", "absolute_path", "notebook_path", "path", "paths", "include"];

pub(super) fn of(format: Format, event: &Value) -> Vec<FileUse> {
    match format {
        Format::Builtin => Vec::deserialize(&event["used"]).unwrap_or_default(),
        Format::Claude | Format::Qwen => {
            let blocks = elements(&event["message"]["content"]).iter();
            blocks.flat_map(|block| in_arguments(&block["input"])).collect()
        }
        Format::Codex => in_arguments(&event["item"]),
        Format::Opencode => in_arguments(&event["part"]["state"]["input"]),
        Format::Openhands => in_arguments(&event["action"]),
        Format::Gemini | Format::Text => Vec::new(),
    }
}

pub(super) fn in_arguments(arguments: &Value) -> Vec<FileUse> {
    let values = PATH_KEYS.iter().map(|key| &arguments[key]);
    let paths = values.flat_map(|value| elements(value).iter().chain([value])).map(text);
    let paths = paths.filter(|path| !path.is_empty() && !path.contains('*'));
    let command = arguments["command"].as_str().map(|command| FileUse::Command(command.into()));
    paths.map(|path| FileUse::Path(path.into())).chain(command).collect()
}
