//! The A/B harness: does an agent call the tool?
//!
//! A plan is crossed into trials. Each runs a real host in a fresh folder and home, and is
//! judged from what the servers logged and from the task's own checks, never from the host's
//! account of itself.

pub mod bundled;
mod error;
mod host_setup;
mod judge;
mod log_summary;
mod mock_servers;
pub mod plan;
pub mod records;
pub mod report;
pub mod runner;
pub mod schedule;
mod statistics;
mod task;
mod trial;
mod trial_dir;

pub use self::error::ExperimentError;
