//! What is built from a journal for its readers.

pub mod columns;
pub mod conversation;
pub mod costs;
pub mod export;
mod formats;
pub mod history;
pub mod inheritance;
pub mod results;
pub mod summary;
