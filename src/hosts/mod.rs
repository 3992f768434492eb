//! Each known host as data, and what follows from that data: setting it up and checking it.

mod document;
pub mod entry;
mod host;
pub mod install;
mod known;
pub mod registration;
mod rules;
mod skill;

pub use self::host::{Host, SERVER, Scope, wait_within};
pub use self::known::{BUILTIN, HOSTS, OTHER, measurable, named, recognise};
pub use self::rules::PROVISION;
