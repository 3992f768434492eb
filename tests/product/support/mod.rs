//! The harness: a [`Sandbox`] to run in, a [`Server`] to talk to, and a checked [`Reply`].

pub mod checked;
pub mod checkout;
#[cfg(target_os = "linux")]
pub mod kernel;
pub mod process;
pub mod project;
mod reply;
mod sandbox;
mod server;
pub mod transcripts;
pub mod trials;

use std::fs;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

pub use reply::{Counts, Reply};
pub use sandbox::{Sandbox, put, system_tool, text_of};
pub use server::{Era, Server};

pub const BINARY: &str = env!("CARGO_BIN_EXE_parallel-subagents");
pub const TOOL: &str = "run_parallel_subagents";

/// Turns a hang into a failure. It is generous because it says nothing about speed.
const DEADLINE: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls until `probe` yields a value, or gives up at the deadline.
fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + DEADLINE;
    loop {
        let found = probe();
        if found.is_some() || Instant::now() >= deadline {
            return found;
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Polls until `probe` yields a value. `what` names it if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(probe) {
        Some(found) => found,
        None => panic!("gave up waiting for {what}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Runs these tests of the calling module a second time, on the sweep that macOS uses.
macro_rules! also_without_subreaper {
    ($($test:ident),+ $(,)?) => {
        #[cfg(target_os = "linux")]
        mod without_subreaper {
            $(
                #[test]
                fn $test() {
                    crate::support::kernel::without_subreaper(super::$test);
                }
            )+
        }
    };
}
pub(crate) use also_without_subreaper;

/// The items `item-0`, `item-1` and so on.
pub fn numbered_items(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("item-{index}")).collect()
}

/// The complete lines of a file that may be missing or still being written.
pub fn complete_lines(path: &Path) -> Vec<String> {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default())
        .split_inclusive('\n')
        .filter_map(|line| line.strip_suffix('\n'))
        .map(str::to_owned)
        .collect()
}

pub fn json_lines(path: &Path) -> Vec<Value> {
    let parse = |line: &String| {
        serde_json::from_str(line)
            .unwrap_or_else(|error| panic!("{}: {error}: {line}", path.display()))
    };
    complete_lines(path).iter().map(parse).collect()
}

#[track_caller]
pub fn string(value: &Value) -> &str {
    match value.as_str() {
        Some(text) => text,
        None => panic!("expected a string, found {value}"),
    }
}

#[track_caller]
pub fn array(value: &Value) -> &[Value] {
    match value.as_array() {
        Some(values) => values,
        None => panic!("expected an array, found {value}"),
    }
}

/// Asserts that `text` holds every one of `parts`.
#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// Asserts that `text` holds none of `parts`.
#[track_caller]
pub fn assert_omits(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(!text.contains(part), "unexpected {part:?} in:\n{text}");
    }
}

/// Asserts that a message points at a line of a file, as `line 4` or as `file:4`.
#[track_caller]
pub fn assert_points_at(message: &str, file: &Path, line: usize) {
    let file = file.display().to_string();
    assert_mentions(message, &[&file]);
    assert!(
        message.contains(&format!("line {line}")) || message.contains(&format!("{file}:{line}")),
        "expected line {line} in:\n{message}"
    );
}
