//! The one place where credential values are found and replaced.
//!
//! Each value becomes a pattern that also matches it JSON-escaped, URL-encoded and
//! base64-encoded. Encoders disagree on which characters they escape, so each character
//! has its own alternatives. A diff, an indent or a list of items parts the lines of a value, so
//! the key material in each line is a pattern too.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use regex::bytes::{Regex, RegexBuilder};

use super::secret::Secret;
use crate::sys::logging::{self, MaskGuard};

/// A shorter value is a placeholder such as `none`, and masking it would garble answers.
pub const MIN_MASKED_BYTES: usize = 6;

/// A shorter value may be an ordinary word too, as `ollama` is.
pub const MIN_KEY_BYTES: usize = 12;

/// No encoding below spends more than this on one byte of the value.
const MAX_EXPANSION: usize = 12;

/// The first line of every OpenSSH key starts with this, which tells only the key's kind.
const OPENSSH_MAGIC: &str = "b3BlbnNzaC1rZXktdjE";

#[derive(Debug, thiserror::Error)]
#[error("the credential {0} is too long to be masked")]
pub struct MaskError(String);

#[derive(Clone, Default)]
pub struct Masker {
    /// Longer values come first and parts of values last, so a value inside another cannot break it up.
    rules: Vec<Rule>,
    longest_match: usize,
    /// The most lines that any one value has.
    most_lines: usize,
}

#[derive(Clone)]
struct Rule {
    name: String,
    regex: Regex,
    value_bytes: usize,
}

impl Masker {
    pub fn new<'a>(
        credentials: impl IntoIterator<Item = (&'a String, &'a Secret)>,
    ) -> Result<Self, MaskError> {
        let mut values: Vec<_> =
            credentials.into_iter().map(|(name, secret)| (name, secret.expose())).collect();
        values.retain(|(_, value)| value.len() >= MIN_MASKED_BYTES);
        values.sort_by_key(|(_, value)| (std::cmp::Reverse(value.len()), *value));
        values.dedup_by_key(|(_, value)| *value);
        let mut masker = Self::default();
        let mut part_rules = Vec::new();
        for (name, value) in values {
            let forms: Vec<String> = (0..3)
                .map(|shift| base64_pattern(value, shift))
                .chain([escaped_pattern(value)])
                .collect();
            masker.rules.push(rule(name, value, &forms)?);
            let parts: Vec<String> = key_material(value).into_iter().map(escaped_pattern).collect();
            if !parts.is_empty() {
                part_rules.push(rule(name, value, &parts)?);
            }
            masker.longest_match = masker.longest_match.max(value.len() * MAX_EXPANSION);
            masker.most_lines = masker.most_lines.max(1 + value.matches(['\n', '\r']).count());
        }
        masker.rules.append(&mut part_rules);
        Ok(masker)
    }

    /// The name of a credential that `bytes` holds.
    pub fn find(&self, bytes: &[u8]) -> Option<&str> {
        self.rules.iter().find(|rule| rule.regex.is_match(bytes)).map(|rule| rule.name.as_str())
    }

    pub fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.mask_values_of(MIN_MASKED_BYTES, bytes)
    }

    /// Masks only the values that are too long to be placeholders.
    pub fn mask_real<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.mask_values_of(MIN_KEY_BYTES, bytes)
    }

    fn mask_values_of<'a>(&self, min_bytes: usize, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let rules = self.rules.iter().filter(|rule| rule.value_bytes >= min_bytes);
        rules.fold(Cow::Borrowed(bytes), |bytes, Rule { name, regex, .. }| {
            if !regex.is_match(&bytes) {
                return bytes;
            }
            let label = format!("[masked:{name}]");
            regex.replace_all(&bytes, regex::bytes::NoExpand(label.as_bytes())).into_owned().into()
        })
    }

    /// Masks in place, and says whether there was anything to mask.
    pub fn mask(&self, text: &mut String) -> bool {
        let Cow::Owned(masked) = self.mask_bytes(text.as_bytes()) else { return false };
        *text = String::from_utf8_lossy(&masked).into_owned();
        true
    }

    /// Masks every log line of this process, for as long as the guard is kept.
    pub fn mask_logs(&self) -> MaskGuard {
        let masker = self.clone();
        logging::add_mask(move |line| _ = masker.mask(line))
    }

    pub fn longest_match(&self) -> usize {
        self.longest_match
    }

    /// Masks the latest part of a stream, and drops either end if a cut value could be there.
    pub fn mask_excerpt(&self, bytes: &[u8], has_lost_start: bool) -> Vec<u8> {
        let masked = self.mask_bytes(bytes);
        let start = if has_lost_start { self.longest_match } else { 0 };
        let mut line_ends = memchr::memrchr2_iter(b'\n', b'\r', &masked);
        let end = match self.most_lines {
            0 => masked.len(),
            lines => line_ends.nth(lines - 1).unwrap_or(0),
        };
        masked.get(start..end).unwrap_or_default().to_vec()
    }

    pub fn stream(&self) -> MaskStream<'_> {
        MaskStream { masker: self, held: Vec::new() }
    }
}

/// Masks a stream whose reads may split a value anywhere.
pub struct MaskStream<'a> {
    masker: &'a Masker,
    held: Vec<u8>,
}

impl MaskStream<'_> {
    pub fn push(&mut self, bytes: &[u8], mut emit: impl FnMut(&[u8])) {
        if self.masker.rules.is_empty() {
            return emit(bytes);
        }
        self.held.extend_from_slice(bytes);
        if self.held.len() < 4 * self.masker.longest_match {
            return;
        }
        // A match that starts before the cut is whole, so the cut can move to its end.
        let mut cut = self.held.len() - 2 * self.masker.longest_match;
        for Rule { regex, .. } in &self.masker.rules {
            let across = regex.find_iter(&self.held).find(|found| found.end() > cut);
            if let Some(found) = across.filter(|found| found.start() < cut) {
                cut = found.end();
            }
        }
        emit(&self.masker.mask_bytes(&self.held[..cut]));
        self.held.drain(..cut);
    }

    pub fn finish(self, mut emit: impl FnMut(&[u8])) {
        emit(&self.masker.mask_bytes(&self.held));
    }
}

fn rule(name: &str, value: &str, patterns: &[String]) -> Result<Rule, MaskError> {
    // The error of the regex crate quotes the pattern, so it is dropped.
    let regex = RegexBuilder::new(&patterns.join("|")).size_limit(1 << 28).build();
    let regex = regex.map_err(|_| MaskError(name.to_owned()))?;
    Ok(Rule { name: name.to_owned(), regex, value_bytes: value.len() })
}

/// What is secret by itself in a value of several lines, longest first. Armour lines, certificates, field
/// names, URLs and account names are left out, since innocent text holds them too.
fn key_material(value: &str) -> Vec<&str> {
    // In a JSON file, a key's line ends are escaped.
    let lines: Vec<&str> = value.split(['\n', '\r']).flat_map(|line| line.split("\\n")).collect();
    if lines.len() == 1 {
        return Vec::new();
    }
    let looks_random = |word: &str| {
        let kinds = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
        (word.len() >= 20 && kinds.iter().all(|is_kind| word.as_bytes().iter().any(is_kind)))
            || (word.len() >= 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let mut found = Vec::new();
    let mut is_public = false;
    for line in lines {
        if let Some((_, kind)) = line.split_once("-----BEGIN ") {
            is_public = kind.contains("CERTIFICATE") || kind.contains("PUBLIC");
        }
        is_public &= !line.contains("-----END ");
        if is_public {
            continue;
        }
        let fills_line = |word: &str| word.len() >= 16 && word == line.trim().trim_end_matches('=');
        let words = line.split(|c: char| !c.is_ascii_alphanumeric() && !"+/-_".contains(c));
        found.extend(words.filter(|word| fills_line(word) || looks_random(word)));
    }
    found.retain(|word| !word.starts_with("--") && !word.starts_with(OPENSSH_MAGIC));
    found.sort_by_key(|word| std::cmp::Reverse(word.len()));
    found
}

/// The value as typed, JSON-escaped (nested too) or percent-encoded.
fn escaped_pattern(value: &str) -> String {
    let alternatives = |c: char| {
        if c.is_ascii_alphanumeric() {
            return c.to_string();
        }
        let literal = regex::escape(c.encode_utf8(&mut [0; 4]));
        let percent: String =
            c.to_string().bytes().map(|byte| format!("%(?:25)?{byte:02x}")).collect();
        let unicode: String = c
            .encode_utf16(&mut [0; 2])
            .iter()
            .map(|unit| format!(r"\\{{1,4}}u{unit:04x}"))
            .collect();
        let short = match c {
            '\n' => r"|\\{1,4}n|\r\n",
            '\r' => r"|\\{1,4}r",
            '\t' => r"|\\{1,4}t",
            '\u{8}' => r"|\\{1,4}b",
            '\u{c}' => r"|\\{1,4}f",
            ' ' => r"|\+",
            _ => "",
        };
        format!(r"(?:\\{{0,7}}{literal}|(?i-u:{percent}|{unicode}){short})")
    };
    value.chars().map(alternatives).collect()
}

/// The base64 characters that depend on the value alone when `shift` bytes precede it,
/// in either alphabet, and wrapped into lines or not.
fn base64_pattern(value: &str, shift: usize) -> String {
    let encoded = STANDARD_NO_PAD.encode([&[0; 2][..shift], value.as_bytes()].concat());
    let stable = &encoded[(shift * 8).div_ceil(6)..(shift + value.len()) * 8 / 6];
    let characters: Vec<String> = stable
        .chars()
        .map(|c| match c {
            '+' => r"(?:[+-]|%2[Bb])".to_owned(),
            '/' => r"(?:[/_]|\\/|%2[Ff])".to_owned(),
            c => c.to_string(),
        })
        .collect();
    characters.join(r"(?:\r?\n|\\n)?")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const VALUE: &str = "sk-\"made/up+é key\\0123456789";

    fn masker(value: &str) -> Masker {
        Masker::new([(&"KEY".to_owned(), &Secret::new(value))]).unwrap()
    }

    #[test]
    fn finds_escaped_forms() {
        let json = serde_json::to_string(VALUE).unwrap();
        let forms = [
            VALUE.to_owned(),
            serde_json::to_string(&json).unwrap(),
            json.replace('é', "\\u00E9").replace('/', "\\/"),
            "sk-%22made/up%2B%C3%A9+key%5c0123456789".to_owned(),
        ];
        for mut form in forms {
            assert!(masker(VALUE).mask(&mut form), "{form}");
            assert!(!form.contains("made"), "{form}");
        }
    }

    #[test]
    fn finds_base64_at_every_alignment_and_wrapped() {
        for prefix in ["", "a", "a:"] {
            let mut encoded = STANDARD_NO_PAD.encode(format!("{prefix}{VALUE}\n"));
            encoded.insert(20, '\n');
            assert_eq!(masker(VALUE).find(encoded.as_bytes()), Some("KEY"), "{prefix:?}");
        }
    }

    #[test]
    fn leaves_placeholders_alone() {
        assert_eq!(masker("none").find(b"none of it"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_excerpt_shows_no_part_of_a_value(start in 0..900usize, end in 0..900usize) {
            let value = "QQQQ-first\nQQQQ-second\nQQQQ-third";
            let text = format!("a line\n{value}\n").repeat(30);
            let excerpt = masker(value).mask_excerpt(&text.as_bytes()[start.min(end)..end], start > 0);
            prop_assert!(!excerpt.contains(&b'Q'));
        }

        #[test]
        fn a_stream_is_masked_like_the_whole(gaps in prop::collection::vec(0..900usize, 1..9), read in 1..700usize) {
            let text: String = gaps.iter().map(|gap| "x".repeat(*gap) + VALUE).collect();
            let masker = masker(VALUE);
            let mut stream = masker.stream();
            let mut masked = Vec::new();
            for chunk in text.as_bytes().chunks(read) {
                stream.push(chunk, |bytes| masked.extend_from_slice(bytes));
            }
            stream.finish(|bytes| masked.extend_from_slice(bytes));
            prop_assert_eq!(String::from_utf8(masked).unwrap(), text.replace(VALUE, "[masked:KEY]"));
        }
    }
}
