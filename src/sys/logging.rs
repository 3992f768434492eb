//! Diagnostic logging: its level, where its lines go, and the masks that every line passes through.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

type Mask = dyn Fn(&mut String) + Send + Sync;
type Output = dyn Fn(String) -> io::Result<()> + Send + Sync;

static MASKS: Mutex<Vec<Weak<Mask>>> = Mutex::new(Vec::new());
static OUTPUT: OnceLock<Box<Output>> = OnceLock::new();

/// Keeps a mask in force until it is dropped.
#[must_use]
pub struct MaskGuard {
    _mask: Arc<Mask>,
}

/// `level` is a value of `PARALLEL_LOG`. An empty or unknown one means `warn`.
pub fn init(level: &str) {
    let level = if level.is_empty() { None } else { level.parse().ok() };
    let level = level.unwrap_or(LevelFilter::WARN);
    // Below errors, the MCP SDK logs whole messages, which hold prompts and answers.
    let targets = Targets::new()
        .with_default(level.min(LevelFilter::ERROR))
        .with_target(env!("CARGO_CRATE_NAME"), level);
    let format = tracing_subscriber::fmt().with_writer(|| Writer).with_max_level(level);
    format.log_internal_errors(false).finish().with(targets).init();
}

/// Sends all later lines to `output` in place of stderr. Only a process's first call counts.
pub fn redirect(output: impl Fn(String) -> io::Result<()> + Send + Sync + 'static) {
    OUTPUT.get_or_init(|| Box::new(output));
}

pub fn add_mask(mask: impl Fn(&mut String) + Send + Sync + 'static) -> MaskGuard {
    let mask: Arc<Mask> = Arc::new(mask);
    let mut masks = MASKS.lock().unwrap_or_else(PoisonError::into_inner);
    masks.retain(|mask| mask.strong_count() > 0);
    masks.push(Arc::downgrade(&mask));
    MaskGuard { _mask: mask }
}

/// Masks and writes a line that is already formatted, such as a worker's.
pub fn write_line(mut line: String) {
    let masks = MASKS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    for mask in masks.iter().filter_map(Weak::upgrade) {
        mask(&mut line);
    }
    // A log that cannot be written must not stop the work, and has nowhere to say so.
    let _ = match OUTPUT.get() {
        Some(output) => output(line),
        None => io::stderr().write_all(line.as_bytes()),
    };
}

/// The subscriber writes each event in one call, so no credential is split between two.
struct Writer;

impl Write for Writer {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        write_line(String::from_utf8_lossy(event).into_owned());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
