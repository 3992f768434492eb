//! Delivering edits as commits. The user's repository gains objects and the run's own branches.
//! Its index, HEAD, stash and working tree are never touched, and no hook runs.

mod base;
mod objects;
pub mod refs;

pub use base::{BaseTree, has_changed_files, head_for_commits};
pub use objects::{NewCommit, write_commits};
