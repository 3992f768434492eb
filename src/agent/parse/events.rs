//! Finding JSON events among banners and prose, in bounded memory.

use serde_json::Value;

use crate::domain::foreign_json::replace_lone_surrogates;

/// A larger event is emitted as `null`. Most such events are tool results, like a whole file.
const MAX_EVENT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct EventSplitter {
    /// The current line, after any earlier lines of an indented object.
    pending: Vec<u8>,
    line_start: usize,
    is_skipping: bool,
}

/// Emits the events of an output that has ended.
pub fn for_each_event(output: &str, emit: impl FnMut(&Value)) {
    EventSplitter::default().push(format!("{output}\n").as_bytes(), emit);
}

impl EventSplitter {
    pub fn push(&mut self, mut bytes: &[u8], mut emit: impl FnMut(&Value)) {
        while !bytes.is_empty() {
            let end = memchr::memchr(b'\n', bytes);
            let (part, rest) = bytes.split_at(end.map_or(bytes.len(), |at| at + 1));
            bytes = rest;
            if self.pending.len() + part.len() > MAX_EVENT_BYTES {
                let start = if self.pending.is_empty() { part } else { &self.pending };
                if !self.is_skipping && matches!(start.first(), Some(b'{' | b'[')) {
                    emit(&Value::Null);
                }
                *self = Self { is_skipping: true, ..Self::default() };
            }
            if !self.is_skipping {
                self.pending.extend_from_slice(part);
            }
            if end.is_some() {
                self.is_skipping = false;
                self.end_line(&mut emit);
            }
        }
    }

    fn end_line(&mut self, emit: &mut impl FnMut(&Value)) {
        let line = self.pending[self.line_start..].trim_ascii_end();
        if line.starts_with(b"{") {
            self.pending.drain(..std::mem::take(&mut self.line_start));
        }
        let line = self.pending[self.line_start..].trim_ascii_end();
        if line == b"{" || (self.line_start > 0 && !line.starts_with(b"}")) {
            self.line_start = self.pending.len();
            return;
        }
        if matches!(self.pending.trim_ascii_start().first(), Some(b'{' | b'[')) {
            let text = String::from_utf8_lossy(&self.pending);
            let text = replace_lone_surrogates(&text);
            match serde_json::Deserializer::from_str(&text).into_iter().next() {
                Some(Ok(Value::Array(events))) => {
                    events.iter().filter(|event| !event.is_null()).for_each(emit)
                }
                Some(Ok(event)) => emit(&event),
                _ => {}
            }
        }
        self.pending.clear();
        self.line_start = 0;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_lines_arrays_and_indented_objects_at_any_read_size() {
        let output = "banner {\n{\n{\"a\":1}\r\n[warn] x\n[{\"b\":2}]\n{\n  \"c\": {\n  }\n}\n";
        for size in 1..output.len() {
            let mut splitter = EventSplitter::default();
            let mut events = Vec::new();
            for chunk in output.as_bytes().chunks(size) {
                splitter.push(chunk, |event| events.push(event.clone()));
            }
            assert_eq!(events, [json!({"a": 1}), json!({"b": 2}), json!({"c": {}})]);
        }
    }
}
