//! Starting a process that can write only under some paths, with Landlock.

use std::io;
use std::path::PathBuf;
use std::process::{Child, Command};

pub const UNAVAILABLE: &str =
    "this system has no Landlock (Linux 5.19 or later, with it turned on)";

#[cfg(target_os = "linux")]
mod landlocked {
    use landlock::{
        ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
        RulesetCreatedAttr, RulesetError, path_beneath_rules,
    };

    use super::*;

    /// Before version 2 a rename between folders always fails, which breaks every build tool.
    fn ruleset() -> Result<RulesetCreated, RulesetError> {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_write(ABI::V2))?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::Truncate)?
            .create()
    }

    pub fn is_available() -> bool {
        ruleset().is_ok()
    }

    /// Landlock binds a thread and its children, so a thread is spent on each process.
    pub fn spawn(command: &mut Command, writable: &[PathBuf]) -> io::Result<Child> {
        let restrict = || {
            let rules = path_beneath_rules(writable, AccessFs::from_write(ABI::V3));
            ruleset()?.add_rules(rules)?.restrict_self()
        };
        std::thread::scope(|scope| {
            let confined = || restrict().map_err(io::Error::other).and_then(|_| command.spawn());
            let thread = std::thread::Builder::new().spawn_scoped(scope, confined)?;
            thread.join().unwrap_or_else(|_| Err(io::Error::other("confinement failed")))
        })
    }
}

#[cfg(target_os = "linux")]
pub use self::landlocked::{is_available, spawn};

#[cfg(not(target_os = "linux"))]
pub fn is_available() -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
pub fn spawn(_: &mut Command, _: &[PathBuf]) -> io::Result<Child> {
    Err(io::Error::other(UNAVAILABLE))
}
