//! What is said before the two ends speak JSON. It is plain text that no release may change,
//! so that any two can tell that they differ.

use std::io;

use crate::agent::route::Route;
use crate::domain::digest;
use crate::sys::process;

const SCRIPT: &str = include_str!("bootstrap.sh");
const GREETING: &str = "parallel-subagents: worker ";
pub const BINARY_REQUEST: &str = "parallel-subagents: send the worker";

/// Raise the number with any change to the messages.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/protocol-3");

pub fn script(route: &Route) -> io::Result<String> {
    let binary = process::own_executable()?.metadata()?;
    // Hashing the file itself would cost each of hundreds of workers a read of it.
    let stamp = format!("{VERSION} {} {:?}", binary.len(), binary.modified()?);
    let values = [
        ("worker", route.worker.clone().unwrap_or_default()),
        ("login", if route.needs_login_shell { "yes" } else { "" }.into()),
        ("platform", process::platform()),
        ("build", digest(stamp.as_bytes())),
        ("size", binary.len().to_string()),
        ("request", BINARY_REQUEST.into()),
    ];
    let assign = |(name, value): (&str, String)| match value.strip_prefix("~/") {
        Some(_) => format!("{name}=~/'{}'\n", value[2..].replace('\'', r"'\''")),
        None => format!("{name}='{}'\n", value.replace('\'', r"'\''")),
    };
    Ok(format!("{{\n{}{SCRIPT}}}\n", values.map(assign).concat()))
}

pub fn greeting(node: &str) -> String {
    format!("{GREETING}{VERSION} {node}\n")
}

/// The version and the node's name. A login script may have left text before them.
pub fn read_greeting(line: &str) -> Option<(&str, &str)> {
    line.split_once(GREETING)?.1.trim_end().split_once(' ')
}
