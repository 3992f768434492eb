//! Trying an agent's launcher: one real worker on each route, which looks for the agent's program.

use std::time::Duration;

use tokio::sync::watch;

use super::Finding;
use crate::agent::route::Route;
use crate::agent::spec::AgentSpec;
use crate::cli::block_on;
use crate::domain::outcome::Verdict;
use crate::run::slot::{Order, Role, Slot};
use crate::worker::protocol::{Job, Setup};

const CHECK: &str = "launcher";
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn check(name: &str, agent: &AgentSpec) -> Vec<Finding> {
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
        let mut findings = Vec::new();
        for probe in probes.collect::<Vec<_>>() {
            findings.push(probe.await?.unwrap_or_else(failed));
        }
        std::io::Result::Ok(findings)
    };
    block_on(all).flatten().unwrap_or_else(|error| vec![failed(error)])
}

fn failed(cause: impl ToString) -> Finding {
    Finding::fail(CHECK, cause, "Correct the agent's `launcher`, or what the engine complains of.")
}

async fn try_route(name: String, route: Route, probe: AgentSpec) -> std::io::Result<Finding> {
    let subject = format!("{name}, through {}", route.name);
    let agents = [(String::new(), probe)].into();
    let setup = Setup {
        route: Some(route),
        agents,
        project: "/".into(),
        timeout: QUEUE_TIMEOUT,
        ..Setup::default()
    };
    let mut slot = Slot::start(setup.encode()?, Role::Subagent)?;
    let finding = match tokio::time::timeout(QUEUE_TIMEOUT, slot.ready()).await {
        Err(_) => Finding::warn(
            CHECK,
            format!("{subject}, had no worker after {QUEUE_TIMEOUT:?}"),
            "If the cluster is busy, items wait in its queue.",
        ),
        Ok(Err(refusal)) => failed(format!("{subject}: {refusal}")),
        Ok(Ok(node)) => {
            let orders = watch::Sender::new(Order::Continue);
            let outcome = slot.run(Job::default(), orders.subscribe(), drop).await.outcome;
            match (outcome.verdict, outcome.answer.trim_end_matches(['.', '\n'])) {
                (Verdict::Failed(failure), _) => failed(format!("{subject}: {}", failure.detail)),
                (_, "") => Finding::ok(
                    CHECK,
                    format!("{subject}, got a worker on {node}, which has git and the agent"),
                ),
                (_, missing) => Finding::fail(
                    CHECK,
                    format!(
                        "{subject}, got a worker on {node}, which lacks {}",
                        missing.replace('\n', " and ")
                    ),
                    "Install it on the nodes, on the PATH of a login shell.",
                ),
            }
        }
    };
    slot.close().await;
    Ok(finding)
}
