//! What a task's words say of its files: which it names, and which conversions it asks for.

use std::path::Path;

#[rustfmt::skip]
const CONVERTING_VERBS: &[&str] = &[
    "convert", "converted", "converting", "recode", "normalize", "normalise", "switch", "migrate",
];
/// Any task may have these, so they count only for a form that follows closely.
#[rustfmt::skip]
const COMMON_VERBS: &[&str] = &[
    "change", "save", "resave", "use", "remove", "strip", "drop", "add", "fix", "replace", "turn",
];
const CLOSE_WORDS: usize = 3;
const NEGATIONS: &[&str] = &["keep", "keeping", "preserve", "preserving", "not", "dont", "never"];
const ENCODINGS: &[&str] = &[
    "utf8",
    "utf16",
    "utf16le",
    "utf16be",
    "latin1",
    "iso88591",
    "cp1252",
    "windows1252",
    "ascii",
];

/// The changes to a file's form that are meant.
#[derive(Clone, Copy, Default)]
pub struct Conversions {
    pub encoding: bool,
    pub bom: bool,
    pub line_ends: bool,
}

impl Conversions {
    /// A clause asks for a conversion if it has a verb of change before the form, and no negation
    /// before it. So "these files are UTF-8" and "keep the CRLF line ends" ask for none.
    pub fn asked_in(task: &str) -> Self {
        let mut asked = Self::default();
        let task = task.to_lowercase().replace(['-', '\'', '’'], "");
        for clause in task.split(['\n', ';']).flat_map(|line| line.split(". ")) {
            asked.add_clause(clause);
        }
        asked
    }

    fn add_clause(&mut self, clause: &str) {
        let words =
            clause.split_whitespace().map(|it| it.trim_matches(|c: char| !c.is_alphanumeric()));
        let mut last_verb = None;
        let mut has_converting_verb = false;
        let mut previous = "";
        for (at, word) in words.take_while(|word| !NEGATIONS.contains(word)).enumerate() {
            let is_close =
                has_converting_verb || last_verb.is_some_and(|verb| at - verb <= CLOSE_WORDS);
            let is_target = last_verb.is_some() && ["to", "as", "into", "use"].contains(&previous);
            match (previous, word) {
                (_, "iconv" | "reencode" | "transcode") => self.encoding = true,
                (_, "dos2unix" | "unix2dos") => self.line_ends = true,
                _ if CONVERTING_VERBS.contains(&word) => {
                    has_converting_verb = true;
                    last_verb = Some(at);
                }
                _ if COMMON_VERBS.contains(&word) => last_verb = Some(at),
                _ if is_target && ENCODINGS.contains(&word) => self.encoding = true,
                (_, "lf" | "crlf") if is_target => self.line_ends = true,
                _ if !is_close => {}
                (_, "nonutf8" | "nonascii" | "encoding") => self.encoding = true,
                (_, "bom" | "boms" | "byteorder") | ("byte", "order") => self.bom = true,
                ("with", "lf" | "crlf")
                | ("line", "ends" | "endings")
                | ("carriage", "return" | "returns") => self.line_ends = true,
                _ => {}
            }
            previous = word;
        }
    }
}

/// Whether `text` has `path` as a whole name, or as the end of a longer path.
pub fn names_file(text: &str, path: &Path) -> bool {
    after_each_mention(text, path).any(|rest| {
        // A full stop continues a name, unless it ends a sentence.
        !rest.strip_prefix('.').unwrap_or(rest).starts_with(is_name)
    })
}

/// Whether `text` has `folder` with a slash and no name after it, as in `out/` or `out/*.html`.
pub fn names_folder(text: &str, folder: &Path) -> bool {
    after_each_mention(text, folder)
        .filter_map(|rest| rest.strip_prefix('/'))
        .any(|rest| !rest.strip_prefix('.').unwrap_or(rest).starts_with(is_name))
}

/// Whether `text` has `folder` as the start of a path.
pub fn names_path_in(text: &str, folder: &Path) -> bool {
    after_each_mention(text, folder).any(|rest| rest.starts_with('/'))
}

fn after_each_mention<'a>(text: &'a str, path: &'a Path) -> impl Iterator<Item = &'a str> {
    let name = path.to_str().filter(|name| !name.is_empty());
    let mentions = name.into_iter().flat_map(|name| text.match_indices(name));
    mentions
        .filter(|(at, _)| !text[..*at].ends_with(|c| is_name(c) || c == '.'))
        .map(|(at, name)| &text[at + name.len()..])
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
