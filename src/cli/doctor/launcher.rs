//! Trying an agent's launcher: one real worker on each route, which looks for the agent's program.

use std::time::Duration;

use tokio::sync::watch;

use super::findings::Findings;
use crate::agent::route::Route;
use crate::agent::spec::AgentSpec;
use crate::cli::block_on;
use crate::run::worker_handle::{JobControl, Role, WorkerHandle};
use crate::worker::protocol::{Job, Setup};

const CHECK: &str = "launcher";
const FIX: &str = "Correct the agent's `launcher`, or what the engine complains of.";
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn check(name: &str, agent: &AgentSpec, findings: &mut Findings) {
    let program = if agent.is_builtin() { "sh" } else { &agent.program };
    let script =
        r#"for program; do command -v "$program" >/dev/null || echo "$program"; done; echo ."#;
    let probe = AgentSpec {
        env: agent.env.clone(),
        ..AgentSpec::plain("/bin/sh", &["-c", script, "sh", "git", program])
    };
    let all = async {
        let probes = agent
            .routes
            .iter()
            .map(|route| tokio::spawn(try_route(name.to_owned(), route.clone(), probe.clone())));
        for probe in probes.collect::<Vec<_>>() {
            match probe.await? {
                Ok(found) => findings.0.extend(found.0),
                Err(error) => findings.fail(CHECK, error, FIX),
            }
        }
        std::io::Result::Ok(())
    };
    if let Err(error) = block_on(all).flatten() {
        findings.fail(CHECK, error, FIX);
    }
}

async fn try_route(name: String, route: Route, probe: AgentSpec) -> std::io::Result<Findings> {
    let mut findings = Findings::default();
    let label = format!("{name}, through {}", route.name);
    let agents = [(String::new(), probe)].into();
    let setup = Setup {
        route: Some(route),
        agents,
        project: "/".into(),
        timeout: QUEUE_TIMEOUT,
        ..Setup::default()
    };
    let mut handle = WorkerHandle::start(setup.encode()?, Role::Subagent)?;
    match tokio::time::timeout(QUEUE_TIMEOUT, handle.ready()).await {
        Err(_) => findings.warn(
            CHECK,
            format!("{label}, had no worker after {QUEUE_TIMEOUT:?}"),
            "If the cluster is busy, items wait in its queue.",
        ),
        Ok(Err(refusal)) => findings.fail(CHECK, format!("{label}: {refusal}"), FIX),
        Ok(Ok(node)) => {
            let orders = watch::Sender::new(JobControl::Continue);
            let outcome = handle.run(Job::default(), orders.subscribe(), drop).await.outcome;
            let found = format!("{label}, got a worker on {node}");
            let missing = outcome.answer.trim_end_matches(['.', '\n']).replace('\n', " and ");
            if let Some(failure) = outcome.failure() {
                findings.fail(CHECK, format!("{label}: {}", failure.detail), FIX);
            } else if missing.is_empty() {
                findings.ok(CHECK, format!("{found}, which has git and the agent"));
            } else {
                let fix = "Install it on the nodes, on the PATH of a login shell.";
                findings.fail(CHECK, format!("{found}, which lacks {missing}"), fix);
            }
        }
    }
    handle.close().await;
    Ok(findings)
}
