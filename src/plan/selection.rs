//! Which of a run's items a call covers.

use super::error::PlanError;
use crate::config::Settings;
use crate::domain::request::TaskSpec;

pub fn selected(only: &[usize], total: usize) -> Vec<usize> {
    if only.is_empty() { (0..total).collect() } else { only.to_vec() }
}

pub fn check_indexes(only: &[usize], total: usize) -> Result<(), PlanError> {
    let missing = only.iter().find(|index| **index >= total);
    missing.map_or(Ok(()), |&index| Err(PlanError::NoSuchItem { index, total }))
}

/// `max_items` bounds what one call may spend, not what a run may hold.
pub fn check_launches(count: usize, spec: &TaskSpec, settings: &Settings) -> Result<(), PlanError> {
    let limit = settings.limits.item_limit(spec);
    if count > limit { Err(PlanError::TooManyLaunches { limit, count }) } else { Ok(()) }
}
