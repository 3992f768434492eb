//! Adding up what attempts used, where some of them may not say.

use crate::domain::outcome::Usage;

#[derive(Debug, Clone, Copy, Default)]
pub struct UsageTotal {
    known: Usage,
    has_unknown: bool,
}

impl UsageTotal {
    pub fn get(&self) -> Usage {
        let lacks_some_cost = self.has_unknown && self.known.cost_usd.is_some();
        Usage { partial: self.known.partial || lacks_some_cost, ..self.known }
    }

    /// `None` stands for an attempt that may have reached a model, and reported nothing.
    pub(super) fn add(&mut self, usage: Option<Usage>) {
        match usage {
            Some(usage) => self.known.add(usage),
            None => self.has_unknown = true,
        }
    }
}
