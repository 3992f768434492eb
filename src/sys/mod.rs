//! Platform calls. What is for macOS alone is linted, but has never run.

#[cfg(target_os = "linux")]
mod capabilities;
pub mod capture;
pub mod confine;
pub mod daemon;
pub mod drain;
pub mod files;
pub mod guard;
mod lineage;
pub mod logging;
pub mod names;
pub mod poll;
pub mod process;
mod process_list;
pub mod signals;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub mod static_glibc;
pub mod table;
pub mod tree;
