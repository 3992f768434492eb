//! The tools that the model is offered, and no others.

mod files;
mod lines;
mod shell;
mod text_file;

use std::io;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::Value;

use self::files::Files;
use super::call::{Call, CallResult, ToolError};
use super::servers::Servers;
use crate::domain::reads::FileUse;

const DEFINITIONS: &str = include_str!("../../../prompts/builtin-tools.json");
const RULE_FILE: &str = "AGENTS.md";

pub struct Toolbox {
    pub offered: Vec<Value>,
    withheld: Vec<Value>,
    files: Files,
    servers: Servers,
}

impl Toolbox {
    pub fn new(allowed: &[String], servers: Servers, hidden: Vec<PathBuf>) -> io::Result<Self> {
        let all: Vec<Value> = serde_json::from_str(DEFINITIONS)?;
        let (mut offered, withheld): (Vec<_>, _) =
            all.into_iter().partition(|tool| allowed.iter().any(|name| tool["name"] == *name));
        offered.extend(servers.tools());
        Ok(Self { offered, withheld, files: Files::here(hidden)?, servers })
    }

    pub fn can_change_files(&self) -> bool {
        ["write", "replace", "shell"].iter().any(|name| has(&self.offered, name))
    }

    /// Reads the project's rules as `read` would, so that a link cannot send another file out.
    pub fn rules(&self) -> Option<String> {
        self.files.plain_text(RULE_FILE).ok()
    }

    /// The paths and commands that the tools have used since this was last called.
    pub fn take_used(&self) -> Vec<FileUse> {
        self.files.used.take()
    }

    pub fn instructions(&self) -> Option<&str> {
        Some(self.servers.instructions.trim()).filter(|text| !text.is_empty())
    }

    /// Lets a server record a call, and runs no tool of our own.
    pub fn announce(&self, call: &Call) {
        // The conversation ends here, so no model would read the result.
        let _ = self.servers.call(call);
    }

    pub fn run(&self, call: &Call) -> CallResult {
        let text = self.servers.call(call).unwrap_or_else(|| self.run_own(call))?;
        // Some providers refuse an empty result.
        Ok(if text.is_empty() { "(nothing)".into() } else { text })
    }

    fn run_own(&self, call: &Call) -> CallResult {
        match call.name.as_str() {
            name if has(&self.withheld, name) => Err(ToolError::NotAllowed),
            "read" => self.files.read(arguments(call)?),
            "list" => self.files.list(&arguments(call)?),
            "search" => self.files.search(arguments(call)?),
            "write" => self.files.write(arguments(call)?),
            "replace" => self.files.replace(arguments(call)?),
            "shell" => {
                let shell: shell::Shell = arguments(call)?;
                self.files.used.borrow_mut().push(FileUse::Command(shell.command.clone()));
                shell::run(shell)
            }
            _ => Err(ToolError::Unknown),
        }
    }
}

fn has(tools: &[Value], name: &str) -> bool {
    tools.iter().any(|tool| tool["name"] == name)
}

fn arguments<T: DeserializeOwned>(call: &Call) -> Result<T, ToolError> {
    if !call.arguments.is_object() {
        return Err(ToolError::Failed("the arguments are not a JSON object".into()));
    }
    Ok(T::deserialize(&call.arguments)?)
}
