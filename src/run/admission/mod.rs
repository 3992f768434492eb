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
use crate::store::runs::RunStore;

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub store: &'a RunStore,
    pub catalog: Catalog<'a>,
}

/// The run that answers a request, and how long its caller waits for it.
pub struct Admitted {
    pub run: AdmittedRun,
    pub until: Until,
    /// A sentence for the reply.
    pub note: Option<String>,
}

pub enum AdmittedRun {
    /// This process has to start the pass.
    NewPass(Box<OpenPass>),
    /// The run is live or has ended, and the caller only waits for it.
    Existing(Journal),
    /// The caller tells the run's owner to cancel all of it, and then waits.
    ToStop(Journal),
}

impl Admitted {
    fn existing(journal: Journal, note: Option<String>) -> Self {
        Self { run: AdmittedRun::Existing(journal), until: Until::RunEnds, note }
    }

    fn new_pass(pass: OpenPass, note: Option<String>) -> Self {
        Self { run: AdmittedRun::NewPass(Box::new(pass)), until: Until::RunEnds, note }
    }

    /// The items that the request has queued, in a new pass or in a live one.
    fn launched(&self) -> &[usize] {
        match (&self.run, &self.until) {
            (AdmittedRun::NewPass(pass), _) => &pass.pass_items.to_launch,
            (AdmittedRun::Existing(_), Until::ItemsEnd(indexes)) => indexes,
            _ => &[],
        }
    }
}

impl AdmittedRun {
    fn journal(&self) -> &Journal {
        match self {
            Self::NewPass(pass) => &pass.journal,
            Self::Existing(journal) | Self::ToStop(journal) => journal,
        }
    }
}
