//! Parsing a PDF or a .docx in a process of its own, since a bad one can make a parser panic,
//! loop or fill the memory.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

use nix::sys::resource::{Resource, setrlimit};

use super::error::DocumentError;
use super::{archive, docx, pdf};
use crate::sys::process;

pub const COMMAND: &str = "__read_document";
const MAY_ATTACH: &str = "--may-attach";
const MAX_CPU_SECONDS: u64 = 60;
const MAX_MEMORY_BYTES: u64 = 2 << 30;

type Answer = Result<Option<String>, String>;

/// The document's text, or `None` for a PDF that is to be attached.
pub(super) fn parse(bytes: &[u8], may_attach: bool) -> Result<Option<String>, DocumentError> {
    let mut command = Command::new(process::own_executable()?);
    command.arg(COMMAND).args(may_attach.then_some(MAY_ATTACH)).env_clear();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    process::die_with_caller(&mut command);
    let mut child = command.spawn()?;
    // It reads all of its input before it prints, and if it dies first it gives no answer.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(bytes));
    let printed = child.wait_with_output()?.stdout;
    let last_line = printed.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let answer: Answer =
        serde_json::from_slice(last_line).map_err(|_| DocumentError::Overwhelming)?;
    answer.map_err(DocumentError::Reported)
}

pub fn serve() -> io::Result<()> {
    let limits = [
        (Resource::RLIMIT_CPU, MAX_CPU_SECONDS),
        (Resource::RLIMIT_AS, MAX_MEMORY_BYTES),
        (Resource::RLIMIT_CORE, 0),
    ];
    for (resource, limit) in limits {
        // A limit that is lower already stays, and macOS has none for memory.
        let _ = setrlimit(resource, limit, limit);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let parsed = if bytes.starts_with(archive::SIGNATURE) {
        docx::text(&bytes).map(Some)
    } else {
        pdf::text_unless_attached(&bytes, std::env::args().any(|arg| arg == MAY_ATTACH))
    };
    let answer: Answer = parsed.map_err(|error| error.to_string());
    // The parser may have printed something of its own.
    write!(io::stdout(), "\n{}", serde_json::to_string(&answer)?)?;
    io::stdout().flush()
}
