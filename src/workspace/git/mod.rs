//! Running git, and reading the user's repository: its files, its refs and where its HEAD stands.

pub mod branch;
pub(super) mod command;
pub(super) mod filters;
pub mod head;
pub(super) mod listing;
mod refs;
pub(super) mod repository;

pub use command::is_users_variable;
