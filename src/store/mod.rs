//! Everything kept on disk. A run's `event`s are appended to its `journal` and folded into its
//! `ledger`, from which the `views` are built.

pub mod call_log;
mod error;
pub mod event;
mod file;
pub mod journal;
pub mod jsonl;
pub mod ledger;
pub mod live;
pub mod runs;
pub mod views;

pub use self::error::StoreError;
pub use self::file::write_private;
