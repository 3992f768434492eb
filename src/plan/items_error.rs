//! Why items could not be read.
//!
//! No message quotes an item or a file's content: credentials are not yet known when items are
//! read, so nothing here could mask one.

use std::io;
use std::path::PathBuf;

use crate::config::encoding::NotText;
use crate::config::{MAX_ITEMS_CEILING, TooWide};
use crate::document::DocumentError;
use crate::domain::item::MAX_COLUMNS;
use crate::domain::schema::MAX_DEPTH;
use crate::domain::text::list;
use crate::store::StoreError;
use crate::workspace::git::branch::BranchError;

/// The most that an earlier run's values may take, once copied into each element of a result.
pub const MAX_COPIED_BYTES: usize = 256 << 20;
/// The most that a table's column names may take, once written into the text of each row.
pub const MAX_REPEATED_NAME_BYTES: usize = 1 << 30;
/// A piece of this many characters is within the limit for an item, in any script.
pub const MAX_CHUNK_CHARACTERS: usize = 250_000;

#[derive(Debug, thiserror::Error)]
pub enum ItemsError {
    #[error("one call may run {limit} items, and there are {}", count.map_or("more".into(), |count| count.to_string()))]
    TooMany { limit: usize, count: Option<usize> },
    #[error("one run may hold {MAX_ITEMS_CEILING} items, and there are more")]
    TooManyToHold,
    #[error("item {0} is over 1 MiB")]
    ItemTooLarge(usize),
    #[error("item {0} is nested more than {MAX_DEPTH} deep")]
    TooDeep(usize),
    #[error("item {0} is empty")]
    EmptyItem(usize),
    #[error("the items have over {MAX_COLUMNS} different keys")]
    TooManyKeys,

    #[error("{pattern:?} reaches outside the project")]
    GlobOutside { pattern: String, project: PathBuf },
    #[error("{}", .0.kind())]
    Glob(#[from] globset::Error),
    #[error(transparent)]
    TooWide(#[from] TooWide),
    #[error("no file matches {0:?}")]
    NoMatch(String),

    #[error("there is no run {id:?}; it never existed or has expired")]
    UnknownRun { id: String, known: Vec<String> },
    #[error("the run {0} is still running, so its results are not all there")]
    RunIsLive(String),
    #[error("that run's results have no array named {field:?}")]
    UnknownField { field: String, arrays: Vec<String> },
    #[error("the values that the task names would take over 256 MiB, copied into each element")]
    TooMuchCopied,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Changes(#[from] BranchError),

    #[error("{0} is a credential file, and items are sent to a model")]
    CredentialFile(String),
    #[error("cannot read {0}: {1}")]
    Unreadable(String, io::Error),
    #[error("{0} is not a regular file")]
    NotAFile(String),
    #[error("{0} is over 64 MiB, the limit for a file")]
    FileTooLarge(String),
    #[error("{0} has no items")]
    NoItems(String),
    #[error("{0}: {1}")]
    InFile(String, Box<Self>),
    #[error("{1} (line {0})")]
    OnLine(usize, Box<Self>),

    #[error("chunks: needs a size of 1 to {MAX_CHUNK_CHARACTERS} characters, and then a pattern")]
    ChunkSize,
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error("it is not a text file")]
    Archive,
    #[error(transparent)]
    NotText(#[from] NotText),
    #[error("line {line} is not valid {encoding}, though other lines are")]
    Damaged { line: usize, encoding: &'static str },
    #[error("it has too few special signs to tell {} from {}", .0[0], .0[1])]
    TwoEncodings([&'static str; 2]),

    #[error("it is not valid JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("item {0} is not valid JSON: {1}")]
    JsonItem(usize, serde_json::Error),
    #[error("it holds one value, not an array of items")]
    NotAnArray,

    #[error("line {0} is over 1 MiB, the limit for an item")]
    LineTooLong(usize),
    #[error("a quote opens on line {0} and is not closed")]
    UnclosedQuote(usize),
    #[error("it is not valid CSV: {0}")]
    Csv(#[from] csv::Error),
    #[error("line {line} is ambiguous: its cells could be split at {:?} or at {:?}", .delimiters[0], .delimiters[1])]
    TwoDelimiters { line: usize, delimiters: [char; 2] },
    #[error(
        "line {lower} is ambiguous: it could be the header, with a title above it, or a row under the header on line {upper}"
    )]
    TwoHeaders { upper: usize, lower: usize },
    #[error("line {line} has {cells} cells, but the header on line {header_line} has {columns}")]
    Ragged { line: usize, cells: usize, header_line: usize, columns: usize, delimiter: char },
    #[error(
        "lines {first} to {last} are ambiguous: they look like rows, but quotes join them into one"
    )]
    JoinedRows { first: usize, last: usize },
    #[error("line {line} is ambiguous: it looks like {kind}, and not like an item")]
    NotAnItem { line: usize, kind: &'static str },
    #[error("line {0} has over {MAX_COLUMNS} columns")]
    TooManyColumns(usize),
    #[error("the names on line {0} would take over 1 GiB, repeated for each row")]
    NamesTooLong(usize),
}

impl ItemsError {
    /// Whether the start of a file is enough to show this error.
    pub(super) fn is_over_limit(&self) -> bool {
        match self {
            Self::OnLine(_, error) => error.is_over_limit(),
            Self::TooMany { .. }
            | Self::TooManyToHold
            | Self::ItemTooLarge(_)
            | Self::LineTooLong(_) => true,
            _ => false,
        }
    }

    pub fn fix(&self) -> String {
        let fix = match self {
            Self::InFile(_, error) | Self::OnLine(_, error) => return error.fix(),
            Self::TooWide(_) => TooWide::FIX,
            Self::GlobOutside { project, .. } => {
                return format!("Use a pattern under {}.", project.display());
            }
            Self::Ragged { delimiter, .. } => {
                return format!(
                    "Give each row a cell for every column, and quote a cell that holds {delimiter:?}."
                );
            }
            Self::TwoHeaders { upper, lower } => {
                return format!(
                    "If line {lower} is the header, delete what is above it. If line {upper} is, name its columns in the task, as {{{{name}}}}."
                );
            }
            Self::UnknownRun { known, .. } if known.is_empty() => "This project has had no run.",
            Self::UnknownRun { known, .. } => {
                return format!("This project's latest runs are: {}.", list(known, 400));
            }
            Self::UnknownField { arrays, .. } if arrays.is_empty() => {
                "They have none. Leave the field out, or run it with a result_schema that has one."
            }
            Self::UnknownField { arrays, .. } => {
                return format!("Their arrays are: {}.", list(arrays, 400));
            }
            Self::Changes(error) => return error.fix(),
            Self::RunIsLive(_) => "Wait for it with its run_id, then send this again.",
            Self::TooMuchCopied => {
                "Name only the elements' own fields, or put long texts in files and name their paths."
            }
            Self::NamesTooLong(_) => "Shorten them, or split the file.",
            Self::Store(_) => "Use another run.",
            Self::TooMany { .. } => {
                "For short items, send batch_size, such as 20. Else choose some with `only`, or raise max_items under [limits] in the config."
            }
            Self::TooManyToHold => "Split the job: max_items cannot be raised past that.",
            Self::ItemTooLarge(_) => "Put its text in a file, and make the file's path the item.",
            Self::TooDeep(_) => "Flatten it.",
            Self::EmptyItem(_) => "Remove it, or fill it in.",
            Self::TooManyKeys | Self::TooManyColumns(_) => "Keep only those that the task needs.",
            Self::Glob(_) => "Use a pattern such as src/**/*.rs.",
            Self::NoMatch(_) => {
                "Ignored and credential files are skipped, and * stays in one folder; ** crosses folders."
            }
            Self::CredentialFile(_) => "Use another file.",
            Self::Unreadable(..) => "Give a file's path, relative to the project.",
            Self::NotAFile(_) => "For the files in a folder, use items_glob.",
            Self::FileTooLarge(_) => "Split it.",
            Self::NoItems(_) => "Add at least one row.",
            Self::ChunkSize => "Write it as chunks:8000 book/*.md.",
            Self::Document(DocumentError::SeveralSheets(_) | DocumentError::NoSuchSheet(_)) => {
                "Name one, as FILE#SHEET."
            }
            Self::Document(_) => "Save it again, or use another file.",
            Self::Archive => {
                "Save it as .csv, .xlsx or .ods. For a document, use items_glob and {{content}}."
            }
            Self::Csv(_) => "Save it as CSV.",
            Self::NotText(_) => "Save it as UTF-8 text, such as CSV.",
            Self::Damaged { .. } | Self::TwoEncodings(_) => "Save it again as UTF-8.",
            Self::Json(_) => "Correct that line.",
            Self::JsonItem(..) => "Correct that item.",
            Self::NotAnArray => "Save the items as a top-level JSON array.",
            Self::LineTooLong(_) => "Shorten it.",
            Self::UnclosedQuote(_) => r#"Close it, and write a quote inside a cell as ""."#,
            Self::JoinedRows { .. } => {
                r#"If they are rows, write out each ditto mark, and write a quote as "" inside a quoted cell. If they are one, save the table as JSON Lines."#
            }
            Self::NotAnItem { .. } => "Delete it. If it is an item, save the table as JSON Lines.",
            Self::TwoDelimiters { .. } => {
                "Name a column in the task, as {{name}}, or quote the cells."
            }
        };
        fix.into()
    }
}
