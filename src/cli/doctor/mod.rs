//! `doctor`: why is the tool not called, or failing? Checks run in the order in which a
//! call meets them, and each finding carries its fix.

mod agents;
mod findings;
mod history;
mod host;
mod launcher;
mod protection;

pub use self::agents::{COMMAND as AGENTS_COMMAND, report as report_agents};
use self::findings::Findings;
use super::install::known_host;
use super::{Location, Success, say, say_json};
use crate::hosts::HOSTS;
use crate::hosts::registration::Registration;

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// A host that `install` knows [default: all that have the server]
    host: Option<String>,
    /// Also run one real item, which may cost money
    #[arg(long)]
    live: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn doctor(args: &DoctorArgs, location: &Location) -> Success {
    let settings = location.settings()?;
    let hosts = match &args.host {
        Some(name) => std::slice::from_ref(known_host(name)?),
        None => HOSTS,
    };
    let mut findings = Findings::default();
    for host in hosts {
        let mut found = Findings::default();
        match Registration::find(host, &settings.project) {
            Ok(Some(registration)) => host::check(&registration, args.live, &mut found),
            Ok(None) => {}
            Err(error) => found.fail(
                "registered",
                error,
                "Correct that file; the host cannot read it either.",
            ),
        }
        for mut finding in found.0 {
            finding.host = Some(host.name.into());
            findings.0.push(finding);
        }
    }
    if findings.0.is_empty() {
        let name = args.host.as_deref();
        let detail =
            format!("the server is not registered with {}", name.unwrap_or("any known host"));
        let fix = format!("Run: parallel-subagents install {}", name.unwrap_or("HOST"));
        findings.fail("registered", detail, fix);
        // The other checks still help with a host that is not known here.
        findings.0.extend(agents::check(&settings, name).findings.0);
        history::check(&settings.state_dir, None, &mut findings);
    }
    if args.json {
        say_json(&serde_json::json!({ "findings": findings }))?;
    } else {
        findings.0.iter().try_for_each(|finding| say(&finding.to_string()))?;
    }
    Ok(!findings.has_failure())
}
