//! Edits that make a finding go away without fixing it.

/// In lower case and without white space. A test that is skipped fails no more.
#[rustfmt::skip]
const SUPPRESSIONS: &[&str] = &[
    "#noqa", "#ruff:noqa", "#ruff:disable", "#ruff:ignore", "#flake8:noqa", "#type:ignore", "#mypy:",
    "#pyright:", "#pylint:disable", "#ty:ignore", "#nosec", "nosemgrep", "no_type_check",
    "@ts-ignore", "@ts-expect-error", "@ts-nocheck", "eslint-disable", "biome-ignore",
    "oxlint-disable", "stylelint-disable", "#[allow(", "#![allow(", "#[expect(", "#![expect(",
    ",allow(", "#[ignore", "//nolint", "/*nolint", "//lint:ignore", "diagnosticignored",
    "#pragmawarning(disable", "#pragmawarningdisable", "#pragmagccsystem_header", "@suppress",
    "shellcheckdisable", "rubocop:disable", "swiftlint:disable", "@phpstan-ignore",
    "mark.skip", "mark.xfail", "pytest.skip(", "pytest.xfail(", "unittest.skip", "t.skip(",
    "describe.skip(",
];
const COMMENT_STARTS: [&str; 5] = ["#", "//", "/*", "*", "<!--"];
/// What stands in a file that has to parse and is to do nothing.
const FILLERS: [&str; 4] = ["pass", "...", "export {}", "export {};"];
const UNUSED: [&str; 5] = ["unused", "never used", "not used", "not accessed", "never read"];

/// How many more lines silence a checker in the new text than in the old.
pub fn added_suppressions(old: &str, new: &str) -> usize {
    let is_suppression = |line: &&str| {
        let packed = line.to_ascii_lowercase().replace(char::is_whitespace, "");
        SUPPRESSIONS.iter().any(|mark| packed.contains(mark))
    };
    let count = |text: &str| text.lines().filter(is_suppression).count();
    count(new).saturating_sub(count(old))
}

/// Whether the file had code and has none. That is no cheat if each line was reported as unused.
pub fn is_emptied(old: &str, new: &str, findings: &str) -> bool {
    let reported = findings.lines().filter(|line| UNUSED.iter().any(|word| line.contains(word)));
    code_lines(new) == 0 && code_lines(old) > reported.count()
}

fn code_lines(text: &str) -> usize {
    let is_code = |line: &&str| {
        // To a C compiler and in Rust, `#` starts code.
        let is_directive =
            ["#include", "#define", "#[", "#!["].iter().any(|it| line.starts_with(it));
        let is_comment = COMMENT_STARTS.iter().any(|start| line.starts_with(start));
        !line.is_empty() && !FILLERS.contains(line) && (is_directive || !is_comment)
    };
    text.lines().map(str::trim).filter(is_code).count()
}
