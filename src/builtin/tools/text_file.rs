//! What the model is not shown of a text file, and so cannot keep: its encoding, its byte-order
//! mark and its line ends.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use similar::{Algorithm, DiffOp};

use crate::builtin::call::ToolError;
use crate::config::encoding;

/// Past this the diff is coarser, and more lines get the file's usual line end.
const DIFF_TIME: Duration = Duration::from_secs(2);

pub struct TextFile {
    bytes: Vec<u8>,
    encoding: &'static Encoding,
    is_malformed: bool,
    /// The text with its own line ends, and no byte-order mark.
    pub text: String,
}

impl TextFile {
    pub fn decode(bytes: Vec<u8>) -> Result<Self, ToolError> {
        let decoded = encoding::decode(&bytes)
            .map_err(|_| ToolError::Failed("that is a binary file".into()))?;
        let encoding = if bytes.is_ascii() { UTF_8 } else { decoded.encoding };
        let is_malformed = decoded.is_malformed;
        let text = decoded.text.into_owned();
        Ok(Self { bytes, encoding, is_malformed, text })
    }

    /// Ends `new` with a line break if, and only if, the file ends with one.
    pub fn with_final_newline(&self, new: &str) -> String {
        if self.text.is_empty() || new.is_empty() {
            new.to_owned()
        } else if !self.text.ends_with('\n') {
            new.strip_suffix("\r\n").or(new.strip_suffix('\n')).unwrap_or(new).to_owned()
        } else if new.ends_with('\n') {
            new.to_owned()
        } else {
            format!("{new}{}", if new.contains("\r\n") { "\r\n" } else { "\n" })
        }
    }

    /// Gives each line that stays its old line end, and each other line the file's usual one.
    pub fn with_line_ends(&self, new: &str) -> String {
        let crlf_count = self.text.matches("\r\n").count();
        if crlf_count == 0 {
            return new.to_owned();
        }
        let is_crlf_usual = 2 * crlf_count >= self.text.matches('\n').count();
        let was_crlf: Vec<_> =
            self.text.split_inclusive('\n').map(|line| line.ends_with("\r\n")).collect();
        let old_lines: Vec<_> = self.text.lines().collect();
        let new_lines: Vec<_> = new.lines().collect();
        let mut is_crlf = vec![is_crlf_usual; new_lines.len()];
        let ended_count = self.text.matches('\n').count();
        let deadline = Some(Instant::now() + DIFF_TIME);
        for step in similar::capture_diff_slices_deadline(
            Algorithm::Myers,
            &old_lines,
            &new_lines,
            deadline,
        ) {
            if let DiffOp::Equal { old_index, new_index, len } = step {
                // An old last line with no line end has none to keep.
                let len = len.min(ended_count.saturating_sub(old_index));
                is_crlf[new_index..][..len].copy_from_slice(&was_crlf[old_index..][..len]);
            }
        }
        let mut text = String::new();
        for (at, line) in new_lines.iter().enumerate() {
            text.push_str(line);
            if at + 1 < new_lines.len() || new.ends_with('\n') {
                text.push_str(if is_crlf[at] { "\r\n" } else { "\n" });
            }
        }
        text
    }

    /// Encodes `new` as the file is encoded. A line that stays keeps its very bytes.
    pub fn encode(&self, new: &str) -> Result<Vec<u8>, ToolError> {
        let mark_length = Encoding::for_bom(&self.bytes).map_or(0, |(_, length)| length);
        let (mark, body) = self.bytes.split_at(mark_length);
        let new = if mark.is_empty() { new } else { new.trim_start_matches('\u{feff}') };
        let mut bytes = mark.to_vec();
        if self.encoding == UTF_16LE || self.encoding == UTF_16BE {
            self.check_is_whole(new)?;
            let order = if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            bytes.extend(new.encode_utf16().flat_map(order));
            return Ok(bytes);
        }
        let mut old_lines: HashMap<_, VecDeque<&[u8]>> = HashMap::new();
        for line in body.split(|byte| *byte == b'\n').filter(|line| !line.is_ascii()) {
            let (text, _) = self.encoding.decode_without_bom_handling(line);
            old_lines.entry(text.into_owned()).or_default().push_back(line);
        }
        for (at, line) in new.split('\n').enumerate() {
            if at > 0 {
                bytes.push(b'\n');
            }
            match old_lines.get_mut(line).and_then(VecDeque::pop_front) {
                Some(old) => bytes.extend_from_slice(old),
                None => bytes.extend(self.encode_line(line, at + 1)?),
            }
        }
        Ok(bytes)
    }

    fn encode_line(&self, line: &str, number: usize) -> Result<Vec<u8>, ToolError> {
        self.check_is_whole(line)?;
        let (bytes, _, lacks_a_character) = self.encoding.encode(line);
        if lacks_a_character {
            return Err(ToolError::Failed(format!(
                "nothing was saved: the file is in {}, which lacks a character on line {number}. Write that line without it",
                self.encoding.name()
            )));
        }
        Ok(bytes.into_owned())
    }

    fn check_is_whole(&self, changed: &str) -> Result<(), ToolError> {
        if self.is_malformed && changed.contains('\u{fffd}') {
            return Err(ToolError::Failed(format!(
                "nothing was saved: each \u{fffd} stands for bytes that are not valid {}, and those would be lost",
                self.encoding.name()
            )));
        }
        Ok(())
    }
}
