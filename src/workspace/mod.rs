//! Private checkouts of the project, and the way that their changes come back.
//!
//! An edit passes through four stages: `snapshot` freezes the project, `checkout` gives a slot its
//! copy, `capture` saves what an attempt changed, and `merge` writes that into the user's tree.
//! With `branch`, `commit` takes the place of that last step, and alone writes to the user's repository.
//! Changes are saved with the run as plain blobs, so
//! held edits and undo need neither the snapshot nor that repository.

pub mod blobs;
mod build_artifacts;
pub mod capture;
pub mod checkout;
pub mod commit;
mod disk;
mod error;
pub mod git;
pub mod merge;
pub mod protect;
pub mod relocate;
pub mod secret_files;
pub mod snapshot;
mod task_text;
mod toolchain;

pub use disk::may_be_merged;
pub use error::{Conflict, WorkspaceError};
pub use merge::has_version;

/// Cleans up after servers that were killed: their half-done merges, and their snapshots.
pub fn recover(state_dir: &std::path::Path) {
    merge::transaction::recover(state_dir);
    snapshot::sweep(state_dir);
}
