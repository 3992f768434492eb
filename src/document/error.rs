//! Why a document or a workbook could not be read. No message quotes its content.

use std::io;

pub const MAX_FILE_BYTES: u64 = 64 << 20;
pub(super) const MAX_UNPACKED_BYTES: u64 = 256 << 20;
/// Anthropic's limit is 10 MB, once encoded.
pub(super) const MAX_IMAGE_BYTES: usize = 7_000_000;

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is over 64 MiB, the limit for a file")]
    TooLarge,
    #[error("it unpacks to over 256 MiB, the limit for an archive")]
    UnpacksTooFar,
    #[error("it is over 7 MB, the limit for an image")]
    ImageTooLarge,
    #[error("it is an image, and this agent takes none")]
    TakesNoImages,
    #[error(
        "it has no text that can be read, as with a scan, and cannot go to this agent as a PDF"
    )]
    Scan,
    #[error("it needs a password")]
    Password,
    #[error(
        "it needs a password, or is in an old Office format. Save it as .docx or .xlsx, with none"
    )]
    OldOrLocked,
    #[error("it is not text, a .docx, a PDF, or a PNG, JPEG, GIF or WebP image")]
    UnknownKind,
    #[error("it is damaged, or is not what its name says")]
    Damaged,
    #[error("it is damaged, or takes over a minute or 2 GB to read")]
    Overwhelming,
    #[error("its cells hold over 64 MiB, the limit for a table")]
    TableTooLarge,
    #[error("its formulas have no stored values. Open it in a spreadsheet program, and save it")]
    NotCalculated,
    #[error("it has several sheets of data: {0}")]
    SeveralSheets(String),
    #[error("it has no sheet of that name. Its sheets are: {0}")]
    NoSuchSheet(String),
    /// One of the above, from the process that read the file.
    #[error("{0}")]
    Reported(String),
}

/// A library's own words name its internals, and may quote the file.
pub(super) fn damaged<E>(_: E) -> DocumentError {
    DocumentError::Damaged
}
