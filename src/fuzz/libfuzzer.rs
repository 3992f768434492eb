//! The entry point that `scripts/fuzz` builds. An input's first byte picks one of a group's checks.

use std::path::Path;
use std::sync::LazyLock;

use super::*;

static CHECKS: LazyLock<&[Check]> =
    LazyLock::new(|| match std::env::var("FUZZ_GROUP").unwrap_or_default().as_str() {
        "additions" => additions::CHECKS,
        "arguments" => arguments::CHECKS,
        "batch_answers" => batch_answers::CHECKS,
        "results" => results::CHECKS,
        "findings" => findings::CHECKS,
        "delivery" => delivery::CHECKS,
        "documents" => documents::CHECKS,
        "commands" => commands::CHECKS,
        "templates" => templates::CHECKS,
        "env_files" => env_files::CHECKS,
        "tables" => tables::CHECKS,
        "agent_output" => agent_output::CHECKS,
        "model_replies" => model_replies::CHECKS,
        "journals" => journals::CHECKS,
        "frames" => frames::CHECKS,
        other => panic!("FUZZ_GROUP is {other:?}, which is no group in src/fuzz/"),
    });

fn write_samples() {
    let Some(corpus) = std::env::var_os("FUZZ_CORPUS") else { return };
    for (selector, check) in (0..).zip(*CHECKS) {
        for (number, sample) in check.samples.iter().enumerate() {
            let path = Path::new(&corpus).join(format!("sample-{selector}-{number}"));
            std::fs::write(path, [&[selector], sample.as_bytes()].concat()).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| {
    if let Some((selector, input)) = input.split_first() {
        (CHECKS[usize::from(*selector) % CHECKS.len()].run)(input);
    }
});
