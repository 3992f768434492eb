//! The provision in a host's rule file, between markers so that it can be replaced or removed.

use super::document::Document;

pub const PROVISION: &str = include_str!("../../prompts/rules.md");
const START: &str = "<!-- parallel-subagents:start -->";
const END: &str = "<!-- parallel-subagents:end -->";

/// The text before and after the marked block.
fn around_block(text: &str) -> Option<(&str, &str)> {
    let end = text.find(END)?;
    Some((&text[..text[..end].rfind(START)?], &text[end + END.len()..]))
}

pub fn has_provision(file: &Document) -> bool {
    around_block(file.text()).is_some()
}

pub fn add(file: &mut Document) {
    let block = format!("{START}\n{PROVISION}{END}");
    let text = match around_block(file.text()) {
        Some((before, after)) => format!("{before}{block}{after}"),
        None if file.text().is_empty() => format!("{block}\n"),
        None => format!("{}\n{block}\n", file.text()),
    };
    file.set_text(&text);
}

pub fn remove(file: &mut Document) {
    let text = file.text().replace("\r\n", "\n");
    if let Some((before, after)) = around_block(&text) {
        let after = after.strip_prefix('\n').unwrap_or(after);
        // `add` put one line end before the block, and the user may have written after it.
        let before = before
            .strip_suffix('\n')
            .filter(|kept| after.is_empty() || kept.ends_with('\n'))
            .unwrap_or(before);
        file.set_text(&format!("{before}{after}"));
    }
}
