//! What must hold for each parser on any input. No part of a normal build.
//!
//! `cargo test` runs every check on seeded mutations of its samples, and `scripts/fuzz` runs the
//! same checks under libFuzzer. An input is never run as a command or used as a path.

mod additions;
mod agent_output;
mod arguments;
mod batch_answers;
mod commands;
mod delivery;
mod documents;
mod env_files;
mod findings;
mod frames;
mod journals;
#[cfg(fuzzing)]
mod libfuzzer;
mod model_replies;
#[cfg(test)]
mod regressions;
mod results;
#[cfg(test)]
mod seeded;
mod tables;
mod templates;

use std::hash::{DefaultHasher, Hasher};

use fastrand::Rng;

struct Check {
    /// Panics if a property does not hold.
    run: fn(&[u8]),
    samples: &'static [&'static str],
}

/// A generator that is seeded by the input, so that a check's own choices repeat with it.
fn choices(input: &[u8]) -> Rng {
    let mut hasher = DefaultHasher::new();
    hasher.write(input);
    Rng::with_seed(hasher.finish())
}

/// The bytes as a pipe might deliver them. No read is empty.
fn reads(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rng = choices(bytes);
    let longest = 1 << rng.u32(..9);
    std::iter::from_fn(move || {
        let length = rng.usize(1..=longest).min(bytes.len());
        bytes.split_off(..length).filter(|read| !read.is_empty())
    })
}

/// A temporary folder, in memory where that is offered, since reading a journal syncs it.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

/// The first line, and the rest.
fn two_texts(input: &[u8]) -> (String, String) {
    let text = String::from_utf8_lossy(input);
    let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
    (first.to_owned(), rest.to_owned())
}
