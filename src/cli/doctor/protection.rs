//! What each agent can write, read and hold.

use std::path::{Path, PathBuf};

use super::findings::Findings;
use crate::agent::spec::AgentSpec;
use crate::config::Confine;
use crate::domain::text::list;
use crate::worker::probe::{self, Probe};
use crate::worker::protocol::Setup;

const WRITES: &str = "confinement";
const READS: &str = "reads";
const HOLDS: &str = "holds";
const MAX_LIST_BYTES: usize = 400;

pub fn check(name: &str, agent: &AgentSpec, setup: &Setup, findings: &mut Findings) {
    check_keys(name, agent, &setup.project, findings);
    if agent.is_remote() {
        return;
    }
    let lacks_landlock = match agent.check_confinement(name) {
        Ok(warning) => warning,
        Err(error) => return findings.fail(WRITES, &error, error.fix()),
    };
    let probe = match probe::run(name, agent, setup) {
        Ok(probe) => probe,
        Err(error) => {
            let detail = format!("the confinement of {name} cannot be set up: {error}");
            return findings.fail(WRITES, detail, "Check that TMPDIR is a folder of your own.");
        }
    };
    let fix = if agent.confine == Confine::Off {
        "Remove `confine = false`, and name what it needs in `writable` and `readable`."
    } else if lacks_landlock.is_some() {
        "Run the server in a container or virtual machine of its own."
    } else {
        "Name narrower paths in its `writable` and `readable`."
    };
    match lacks_landlock {
        Some(warning) => findings.warn(WRITES, warning, fix),
        None => check_writes(name, agent, &probe, fix, findings),
    }
    check_reads(name, agent, &probe, fix, findings);
}

fn check_writes(name: &str, agent: &AgentSpec, probe: &Probe, fix: &str, findings: &mut Findings) {
    if !probe.allowed_writes.is_empty() {
        let detail = format!("{name} can write to {}", listed(&probe.allowed_writes));
        return findings.warn(WRITES, detail, fix);
    }
    let mut detail = format!(
        "{} was refused a write to the project and to the home folder; it may write to its workspace, its temp folder and package caches",
        who_was_tried(name, agent)
    );
    let more = [&agent.writable[..], &probe.own_state].concat();
    if !more.is_empty() {
        detail += &format!(", and to {}", listed(&more));
    }
    findings.ok(WRITES, detail);
}

fn check_reads(name: &str, agent: &AgentSpec, probe: &Probe, fix: &str, findings: &mut Findings) {
    let who = who_was_tried(name, agent);
    if !probe.allowed_reads.is_empty() {
        let detail = format!("a shell of {who} can read {}", listed(&probe.allowed_reads));
        return findings.warn(READS, detail, fix);
    }
    let mut detail = if probe.refused_reads.is_empty() {
        format!("no secret file was found to hide from {name}")
    } else {
        format!("{who} was refused a read of {}", listed(&probe.refused_reads))
    };
    let opened = [&agent.readable[..], &probe.own_logins].concat();
    if !opened.is_empty() {
        detail += &format!("; it may read {}", listed(&opened));
    }
    findings.ok(READS, detail);
}

/// A CLI's own sandbox starts only when its model runs a command.
fn who_was_tried(name: &str, agent: &AgentSpec) -> String {
    if agent.has_own_sandbox() {
        format!("`verify` under {name} (whose own sandbox gets the same paths)")
    } else {
        name.to_owned()
    }
}

fn check_keys(name: &str, agent: &AgentSpec, project: &Path, findings: &mut Findings) {
    let held = match probe::held_credentials(agent, project) {
        Ok(held) => held,
        Err(error) => {
            let detail = format!("the environment of {name} cannot be built: {error}");
            return findings.fail(HOLDS, detail, "If the relay is the cause, set `relay = false`.");
        }
    };
    let real = if held.is_empty() {
        "no real credential".to_owned()
    } else {
        format!("the real value of {}", list(&held, MAX_LIST_BYTES))
    };
    let token = match agent.relay_target(agent.model.as_deref()) {
        Some(target) => format!("a throwaway token for {}, and ", target.url),
        None => String::new(),
    };
    findings.ok(HOLDS, format!("{name} gets {token}{real}"));
}

fn listed(paths: &[PathBuf]) -> String {
    let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    list(&names, MAX_LIST_BYTES)
}
