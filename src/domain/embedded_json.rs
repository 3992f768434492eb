//! Finding the JSON values in a model's answer, and how each stands in the text around it.
//! Nothing inside brackets is ever a value of its own, whether or not those brackets parse.

use serde_json::{Deserializer, Value};

use super::text::one_line;

const FENCE: &str = "```";
/// Each bracket that is never closed costs a pass over the rest of the text.
const MAX_UNCLOSED: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Placement {
    /// On lines of its own, in a code fence, or after a few words that introduce it and no more.
    Alone,
    InProse,
    /// Part of some code or a citation, as in `seen=[]` or `the manual[1]`.
    Mention,
}

#[derive(Debug)]
pub struct Embedded {
    pub value: Value,
    pub placement: Placement,
}

#[derive(Debug, Default)]
pub struct Scan {
    pub values: Vec<Embedded>,
    /// What is wrong with the first thing that was meant as JSON and is not. The scan ends there.
    pub broken: Option<String>,
}

pub fn scan(answer: &str) -> Scan {
    let mut scanner = Scanner { text: without_reasoning(answer), values: Vec::new(), unclosed: 0 };
    let broken = scanner.run().err();
    Scan { values: scanner.values, broken }
}

/// Some servers leave a model's reasoning, drafts included, at the start of its answer.
pub fn without_reasoning(answer: &str) -> &str {
    let answer = answer.trim_start_matches('\u{feff}').trim();
    match answer.strip_prefix("<think>") {
        Some(rest) => rest.split_once("</think>").map_or("", |(_, rest)| rest.trim()),
        None => answer,
    }
}

struct Scanner<'a> {
    text: &'a str,
    values: Vec<Embedded>,
    unclosed: usize,
}

impl Scanner<'_> {
    fn run(&mut self) -> Result<(), String> {
        if let Ok(value) = serde_json::from_str(self.text) {
            return self.push(value, self.text, Placement::Alone);
        }
        let mut at = 0;
        while let Some(offset) = self.text[at..].find(['{', '[', '}', ']', '`']) {
            let start = at + offset;
            let rest = &self.text[start..];
            let length = match rest.as_bytes()[0] {
                b'`' if rest.starts_with(FENCE) => self.fence(rest)?,
                b'`' => 1,
                b'{' | b'[' => self.bracket(start, false)?,
                _ => return Err(format!("a bracket closes nothing: {}", one_line(rest, 60))),
            };
            at = start + length;
        }
        Ok(())
    }

    /// Returns how much of `text` is dealt with. A fence of other code is passed over whole.
    fn fence(&mut self, text: &str) -> Result<usize, String> {
        let inside = &text[FENCE.len()..];
        let is_tag = |c: char| c.is_ascii_alphanumeric();
        let Some((block, _)) = inside.split_once(FENCE) else { return Ok(FENCE.len()) };
        let body = block.trim_start_matches(is_tag).trim();
        let length = block.len() + 2 * FENCE.len();
        if body.starts_with(['{', '[']) {
            // A string in the value may hold a fence, so the value itself says where the block ends.
            let start = self.text.len() - inside.trim_start_matches(is_tag).trim_start().len();
            let end = start + self.bracket(start, true)?;
            let after = self.text[end..].trim_start();
            let rest = after.strip_prefix(FENCE).unwrap_or(after);
            return Ok(text.len() - rest.len());
        }
        match serde_json::from_str(block).or_else(|_| serde_json::from_str(body)) {
            Ok(value) => self.push(value, body, Placement::Alone)?,
            Err(error) if block.starts_with("json") => return Err(error.to_string()),
            Err(_) => {}
        }
        Ok(length)
    }

    /// Returns the length of what the bracket opens.
    fn bracket(&mut self, start: usize, is_fenced: bool) -> Result<usize, String> {
        let (before, rest) = self.text.split_at(start);
        let placement_of = |length: usize| {
            let (span, after) = rest.split_at(length);
            if is_fenced { Placement::Alone } else { placement(before, span, after) }
        };
        let mut values = Deserializer::from_str(rest).into_iter::<Value>();
        let error = match values.next() {
            Some(Ok(value)) => {
                let (span, after) = rest.split_at(values.byte_offset());
                let placement = placement_of(span.len());
                if placement != Placement::Mention && is_member(before, after) {
                    return Err(format!("{} is only a part of a value", one_line(span, 60)));
                }
                self.push(value, span, placement)?;
                return Ok(span.len());
            }
            Some(Err(error)) => error,
            None => return Ok(1),
        };
        let prose_length = match closed_length(rest) {
            Some(length) => match placement_of(length) {
                Placement::Mention => Some(length),
                Placement::InProse if !resembles_json(&rest[..length]) => Some(length),
                Placement::InProse | Placement::Alone => None,
            },
            // An interval such as [0, n) is the one thing that prose leaves open.
            None if is_interval(rest) && self.unclosed < MAX_UNCLOSED => {
                self.unclosed += 1;
                Some(1)
            }
            None => None,
        };
        prose_length
            .ok_or_else(|| format!("{error}, in the value that starts {}", one_line(rest, 60)))
    }

    fn push(&mut self, value: Value, text: &str, placement: Placement) -> Result<(), String> {
        if keys_in_text(text) > keys_in(&value) {
            return Err("an object has the same key twice".into());
        }
        self.values.push(Embedded { value, placement });
        Ok(())
    }
}

fn placement(before: &str, span: &str, after: &str) -> Placement {
    let is_padding = |c: char| matches!(c, ' ' | '\t' | '\r' | '`' | '*');
    let lead = before.trim_end_matches(is_padding);
    let tail = after.trim_start_matches(is_padding);
    let starts_line = lead.is_empty() || lead.ends_with('\n');
    let ends_line = tail.is_empty() || tail.starts_with('\n');
    let is_array = span.starts_with('[');
    let is_attached = before.ends_with(|c: char| {
        c == '(' || (is_array && (c.is_alphanumeric() || matches!(c, '_' | ')' | '.')))
    });
    let is_number = span.len() > 2 && span[1..span.len() - 1].bytes().all(|b| b.is_ascii_digit());
    let is_footnote = is_number && (before.ends_with(']') || (starts_line && !ends_line));
    let is_markdown = span == "[ ]" || (is_array && after.starts_with('('));
    if starts_line && ends_line {
        Placement::Alone
    } else if is_attached || lead.ends_with('=') || is_footnote || is_markdown {
        Placement::Mention
    } else if matches!(tail, "" | ".") && is_introduction(lead.trim_end()) {
        Placement::Alone
    } else {
        Placement::InProse
    }
}

/// Whether the text is one clause such as `Here it is:`.
fn is_introduction(text: &str) -> bool {
    [":", " is", " are"].iter().any(|end| text.ends_with(end))
        && !text.contains(|c: char| c.is_ascii_digit() || ".,;\n[{".contains(c))
}

/// Whether the text around a value continues a larger one, whose own brackets are missing.
fn is_member(before: &str, after: &str) -> bool {
    let next_member = after.trim_start().strip_prefix(',').map(str::trim_start);
    before.trim_end().ends_with("\":")
        || after.starts_with('"')
        || next_member.is_some_and(|next| next.is_empty() || next.starts_with(['"', '{']))
}

/// Quotes are not followed, since a stray one is the usual fault.
fn closed_length(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    None
}

fn is_interval(text: &str) -> bool {
    let inside = &text[1..];
    let end = inside.find([')', '"', '\'', '[', '{', '\n']);
    text.starts_with('[') && end.is_some_and(|end| inside[end..].starts_with(')'))
}

/// Tells `{n: 1}` and `[1, 2,]` from `{some more}` and `[3-5]`.
fn resembles_json(span: &str) -> bool {
    span.contains(['"', '“'])
        || span[1..].trim_start().starts_with(['\'', '[', '{'])
        || (span.starts_with('{') && span.contains(':'))
        || (span.starts_with('[') && span.contains(','))
}

/// In valid JSON, each colon outside a string follows a key.
fn keys_in_text(json: &str) -> usize {
    let mut count = 0;
    let mut is_quoted = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b':' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

fn keys_in(value: &Value) -> usize {
    match value {
        Value::Array(values) => values.iter().map(keys_in).sum(),
        Value::Object(members) => members.len() + members.values().map(keys_in).sum::<usize>(),
        _ => 0,
    }
}
