//! Changing the user's files. A change is written under the project's lock, and is kept only if
//! its record reaches the disk.

pub mod apply;
pub mod commit;
pub mod merge_set;
pub mod outside_writes;
pub mod snapshot;
pub mod undo;
