//! Documents and workbooks, read as the text or the attachment that a model is given.

pub mod archive;
pub mod chunks;
mod content;
pub mod docx;
mod error;
pub mod isolated;
pub mod ods;
mod pdf;
pub mod sheet;
pub mod workbook;
mod xlsx;

pub use self::content::{Content, read};
pub use self::error::{DocumentError, MAX_FILE_BYTES};
