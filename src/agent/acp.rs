//! An agent with `preset = "acp"`: its command is started by this binary's protocol client.

use std::io;
use std::path::Path;
use std::process::Command;

use crate::domain::{Access, wire_name};
use crate::sys::process;

pub const COMMAND: &str = "__acp";

pub fn client_command(
    program: &Path,
    access: Access,
    model: Option<&str>,
    is_relayed: bool,
) -> io::Result<Command> {
    let mut client = Command::new(process::own_executable()?);
    client.arg(COMMAND).arg(format!("--access={}", wire_name(access)));
    if is_relayed {
        client.arg("--relayed");
    }
    client.args(model.map(|model| format!("--model={model}"))).arg("--").arg(program);
    Ok(client)
}
