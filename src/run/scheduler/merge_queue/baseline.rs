//! What `verify_all` says of the project before any of the pass's edits.

use serde::{Deserialize, Serialize};

use crate::domain::outcome::Failure;

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub enum Baseline {
    /// The check passed, or there is none to make.
    #[default]
    NotFailing,
    /// Nothing is launched until the check has ended.
    Due,
    Failing(Failure),
    /// The check failed, and then passed with edits that have landed.
    Mended(Failure),
}

impl Baseline {
    /// How the check fails without any further edit, if it does.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failing(failure) => Some(failure),
            Self::NotFailing | Self::Due | Self::Mended(_) => None,
        }
    }

    pub fn mend(&mut self) {
        if let Self::Failing(failure) = self {
            *self = Self::Mended(failure.clone());
        }
    }

    /// A new branch starts without the edits that mended the check.
    pub fn start_branch(&mut self) {
        if let Self::Mended(failure) = self {
            *self = Self::Failing(failure.clone());
        }
    }
}
