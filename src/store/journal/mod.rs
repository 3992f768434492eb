//! One run's journal: read by anyone, and appended to by the one process that holds its lock.

mod edits;
mod owned;
mod reader;

pub use self::owned::OwnedJournal;
pub use self::reader::{JOURNAL, Journal, OUTPUT, id_of, is_owned};
