//! Every check on its samples, and on the same mutations of them at each run.

use fastrand::Rng;

use super::Check;

/// Texts that mean something to one parser or another.
const TOKENS: &[&str] = &[
    "{{",
    "}}",
    "{",
    "}",
    "[",
    "]",
    "\"",
    "'",
    "\\",
    "$",
    "#",
    "=",
    ",",
    ";",
    "\t",
    " ",
    "\n",
    "\r",
    "\r\n",
    "\0",
    "\x0c",
    "é",
    "\u{feff}",
    "0",
    "-",
    "e300",
    "99999999999999999999",
    "null",
];

fn mutate(input: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let span = |length: usize, rng: &mut Rng| {
        let start = rng.usize(..=length);
        start..length.min(start + (1 << rng.u32(..7)))
    };
    let at = rng.usize(..=input.len());
    let (replaced, new) = match rng.u8(..6) {
        0 => (span(input.len(), rng), Vec::new()),
        1 => (at..input.len().min(at + 1), vec![rng.u8(..)]),
        2 => (at..at, donor[span(donor.len(), rng)].to_vec()),
        // A whole line is copied, so that records come twice and out of order.
        3 => {
            let lines: Vec<_> = donor.split_inclusive(|byte| *byte == b'\n').collect();
            let start = memchr::memrchr(b'\n', &input[..at]).map_or(0, |end| end + 1);
            (start..start, rng.choice(lines).unwrap_or_default().to_vec())
        }
        _ => (at..at, TOKENS[rng.usize(..TOKENS.len())].into()),
    };
    input.splice(replaced, new);
}

fn run(checks: &[Check], rounds: usize) {
    let mut rng = Rng::with_seed(1);
    for (number, Check { run, samples }) in checks.iter().enumerate() {
        for (round, sample) in samples.iter().cycle().take(rounds).enumerate() {
            let mut input = sample.as_bytes().to_vec();
            for _ in 0..if round < samples.len() { 0 } else { rng.u8(1..=4) } {
                mutate(&mut input, samples[rng.usize(..samples.len())].as_bytes(), &mut rng);
            }
            let holds = std::panic::catch_unwind(|| run(&input)).is_ok();
            assert!(holds, "check {number} fails on b\"{}\"", input.escape_ascii());
        }
    }
}

macro_rules! groups {
    ($($group:ident: $rounds:literal),*) => {$(
        #[test]
        fn $group() {
            run(super::$group::CHECKS, $rounds);
        }
    )*};
}

groups!(additions: 1000, arguments: 600, batch_answers: 2000, results: 3000, commands: 2000, templates: 2000, env_files: 2000, tables: 300, agent_output: 100, model_replies: 1000, journals: 100, frames: 300, findings: 1000, delivery: 500, documents: 2000);
