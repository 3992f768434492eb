//! Turning a request into a pass to start, or into a run that already answers it.
//!
//! All of this blocks: it reads files and may run a credential command.

mod accounts;
mod ask_owner;
mod branches;
mod earlier_run;
mod items_command;
mod new_run;
mod pass;
mod refresh;
mod repeat;
mod reuse;

pub use self::ask_owner::{ask_owner, await_receipt};
pub use self::earlier_run::admit_command;
pub use self::items_command::list_items;
pub use self::new_run::admit_new_run;
use super::dispatcher::OpenPass;
use super::ticket::Until;
use crate::agent::catalog::Catalog;
use crate::config::Settings;
use crate::store::journal::Journal;
use crate::store::live::mailbox::Control;
use crate::store::runs::RunStore;

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub store: &'a RunStore,
    pub catalog: Catalog<'a>,
}

pub struct Admitted {
    /// The run that the caller is to wait for, as far as it has been read.
    pub journal: Journal,
    pub next: Handoff,
    pub until: Until,
    /// A sentence for the reply.
    pub note: Option<String>,
}

/// What is left for this process to do before the caller waits.
pub enum Handoff {
    Nothing,
    Start(Box<OpenPass>),
    TellOwner(Control),
}

impl Admitted {
    fn existing(journal: Journal, note: Option<String>) -> Self {
        Self { journal, next: Handoff::Nothing, until: Until::End, note }
    }

    fn start(pass: OpenPass, note: Option<String>) -> Self {
        let journal = Journal::clone(&pass.journal);
        Self { journal, next: Handoff::Start(Box::new(pass)), until: Until::End, note }
    }
}
