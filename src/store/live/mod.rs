//! Files that matter only while a run is live, or until its result is delivered. None is synced,
//! and losing one loses no result.

pub mod activity;
pub mod awaited;
pub mod mailbox;
