//! Bringing saved changes into the user's tree, or taking them out again. A `Merge` plans the
//! result and writes nothing; `transaction` then writes that plan whole or not at all.

pub mod additions;
mod letter_case;
mod lock;
mod modes;
mod plan;
mod text;
pub mod transaction;
mod tree;
mod undo;

pub use plan::Merge;
pub use tree::has_version;
