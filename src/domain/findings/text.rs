//! Findings as compilers and linters print them for people.

use regex::Regex;

use super::{Locate, Located};

/// Text past this is cut later anyway, but for its end.
const MAX_KEPT_BYTES: usize = 64 << 10;

/// Takes the output a line at a time.
pub struct TextReader<'a> {
    shapes: &'a Shapes,
    /// The last line at the margin, and what is indented below it. It may turn out to be a message or a path.
    heading: String,
    has_used_heading: bool,
    open: Open,
    pub found: Vec<Located>,
}

pub struct Shapes {
    /// `PATH:LINE:COLUMN: MESSAGE`, also as tsc and pyright spell it.
    one_line: Regex,
    /// The place below a message of rustc or ruff.
    arrow: Regex,
    /// A row below the path that eslint prints once.
    row: Regex,
    panic: Regex,
    /// A message that is a note, a stack frame or a step of a template's expansion.
    aside: Regex,
}

/// Which further lines belong to the last finding.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    None,
    /// Only a note can still join it.
    Notes,
    IndentedLines,
    UntilBlankLine,
}

impl Shapes {
    pub fn new() -> Result<Self, regex::Error> {
        Ok(Self {
            one_line: Regex::new(
                r"^(\s*)(?:vet: )?(\S.*?)(:[0-9]+(?::[0-9]+)?|\([0-9]+(?:,[0-9]+)?\))(?::| -)\s*(\S.*)$",
            )?,
            arrow: Regex::new(r"^\s*--> (.+?)(:(?:cell [0-9]+:)?[0-9]+:[0-9]+)$")?,
            row: Regex::new(r"^\s+([0-9]+:[0-9]+)\s+((?:error|warning)\s.*)$")?,
            panic: Regex::new(
                r"^(thread '.*') (?:\([0-9]+\) )?panicked at (.+?)(:[0-9]+:[0-9]+):$",
            )?,
            aside: Regex::new(
                r"^(?:(?:note|help|info|information|remark):|in \S+$|(?:recursively )?required (?:from|by|for) |in .constexpr. expansion|recipe for target)",
            )?,
        })
    }
}

impl<'a> TextReader<'a> {
    pub fn new(shapes: &'a Shapes) -> Self {
        let heading = String::new();
        Self { shapes, heading, has_used_heading: true, open: Open::None, found: Vec::new() }
    }

    pub fn read(&mut self, line: &str, locate: &mut Locate) {
        if line.trim().is_empty() {
            self.has_used_heading = true;
            if self.open != Open::None {
                self.open = Open::Notes;
            }
        } else if self.open == Open::UntilBlankLine && !starts_message(line) {
            self.extend(line);
        } else if !self.read_place(line, locate) {
            self.read_other(line);
        }
    }

    /// Returns whether the line gives a place.
    fn read_place(&mut self, line: &str, locate: &mut Locate) -> bool {
        if !line.contains(':') {
            return false;
        }
        if let Some(parts) = self.shapes.arrow.captures(line) {
            if !self.has_used_heading && !self.shapes.aside.is_match(&self.heading) {
                let text = format!("{}\n{line}", self.heading);
                let message = self.heading.lines().next().unwrap_or_default().to_owned();
                self.start(locate(&parts[1]), &parts[2], &message, text, Open::UntilBlankLine);
            }
            self.has_used_heading = true;
        } else if let Some(parts) = self.shapes.row.captures(line) {
            let file = locate(self.heading.lines().next().unwrap_or_default());
            let text = format!("{}:{}", file.as_deref().unwrap_or_default(), line.trim());
            self.start(file, &parts[1], &parts[2], text, Open::IndentedLines);
        } else if let Some(parts) = self.shapes.panic.captures(line) {
            self.start(locate(&parts[2]), &parts[3], &parts[1], line.into(), Open::UntilBlankLine);
        } else if let Some(parts) = self.shapes.one_line.captures(line) {
            let (_, [indent, path, place, message]) = parts.extract();
            let is_primary =
                indent.is_empty() || starts_message(message) || path.ends_with("_test.go");
            if self.shapes.aside.is_match(message) && self.open != Open::None {
                self.open = Open::IndentedLines;
                self.extend(line);
            } else if is_primary && !self.shapes.aside.is_match(message) {
                let file = locate(path);
                if file.is_none() && !starts_message(message) {
                    return false;
                }
                self.start(file, place, message, line.trim().into(), Open::IndentedLines);
            } else {
                return false;
            }
        } else {
            return false;
        }
        true
    }

    fn read_other(&mut self, line: &str) {
        if !line.starts_with(char::is_whitespace) {
            line.clone_into(&mut self.heading);
            self.has_used_heading = false;
            if self.open != Open::None {
                self.open = Open::Notes;
            }
        } else if self.open == Open::IndentedLines {
            self.extend(line);
        } else if self.heading.len() < MAX_KEPT_BYTES {
            self.heading.extend(["\n", line]);
        }
    }

    fn start(
        &mut self,
        file: Option<String>,
        place: &str,
        message: &str,
        text: String,
        open: Open,
    ) {
        self.open = Open::None;
        if let Some(file) = file {
            self.found.push(Located { file, place: place.into(), message: message.into(), text });
            self.open = open;
        }
    }

    fn extend(&mut self, line: &str) {
        if let Some(last) = self.found.last_mut().filter(|last| last.text.len() < MAX_KEPT_BYTES) {
            last.text.extend(["\n", line]);
        }
    }
}

fn starts_message(text: &str) -> bool {
    let rest = ["error", "warning", "fatal error"].iter().find_map(|word| text.strip_prefix(word));
    rest.is_some_and(|rest| rest.starts_with([':', '[', ' ']))
}
