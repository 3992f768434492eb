//! Keeping credentials out of a refusal, which may come before any agent is resolved.

use super::error::PlanError;
use crate::agent::catalog::Catalog;
use crate::agent::{AgentError, known_keys};
use crate::config::Settings;
use crate::domain::refusal::Refusal;

/// `arguments` holds all that the caller sent but the items, which no refusal quotes.
pub fn refusal(mut refusal: Refusal, arguments: &[u8], settings: &Settings) -> Refusal {
    let (real, dummies): (Vec<_>, Vec<_>) =
        known_keys::values(settings).into_iter().partition(|(_, value)| known_keys::is_real(value));
    let real = known_keys::masker_of(&real);
    let dummies = known_keys::masker_of(&dummies);
    // The refusal may quote just a part of an argument, which no mask would find.
    if let Some(name) = real.find(arguments) {
        return PlanError::CredentialInArguments(name.into()).into();
    }
    for text in [&mut refusal.field, &mut refusal.cause, &mut refusal.fix] {
        real.mask(text);
        dummies.mask(text);
    }
    refusal
}

/// The name may come from an item's cell, and is masked here before the refusal cuts it.
pub(super) fn check_agent(
    name: &str,
    catalog: &Catalog,
    settings: &Settings,
) -> Result<(), AgentError> {
    let mut found = catalog.config(name).map(drop);
    if let Err(AgentError::Unknown { name, .. }) = &mut found {
        known_keys::masker(settings).mask(name);
    }
    found
}
