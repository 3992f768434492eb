//! A trial's temporary folder: its project, home, server config and state.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tempfile::TempDir;

use super::host_setup::HostSetup;
use super::mock_servers::MockServer;
use super::plan::Plan;
use super::schedule::Trial;
use super::task::write_tree;
use crate::config::{self, Settings};
use crate::hosts::SERVER;
use crate::hosts::entry::Entry;
use crate::hosts::install::set_up_home;
use crate::mcp::listing::Listing;
use crate::mcp::mock_server;
use crate::sys::files;

pub struct TrialDir {
    pub root: TempDir,
    /// What the server under test has to log, or the trial is invalid.
    pub intended: Listing,
}

impl TrialDir {
    /// No path in the folder tells the arm, since hosts show their working directory to the model.
    pub fn build(plan: &Plan, trial: &Trial, setup: &HostSetup) -> io::Result<Self> {
        let mut dir = Self { root: files::private_temp_dir("ps-")?, intended: Listing::default() };
        write_tree(&dir.project(), &plan.tasks[trial.task].files)?;
        ["home", "tmp", "servers"].iter().try_for_each(|name| fs::create_dir(dir.path(name)))?;
        if trial.rule_file {
            let path = dir.project().join(setup.host.project_rule_file());
            let earlier = fs::read_to_string(&path).map(|text| text + "\n").unwrap_or_default();
            fs::write(path, earlier + &plan.rule)?;
        }
        let program = std::env::current_exe()?.to_string_lossy().into_owned();
        let entry = |args: &[&str]| Entry {
            program: program.clone(),
            args: args.iter().map(|arg| (*arg).to_owned()).collect(),
            timeout: plan.time_limit.max(Duration::from_secs(60)),
            is_trusted: true,
            ..Entry::default()
        };
        let config = dir.path("servers/config.toml");
        fs::write(&config, &setup.server_config)?;
        let mut servers = Vec::new();
        let replacement = match trial.variant.as_str() {
            "default" => None,
            name => Some(plan.descriptions.get(name).map_or("", String::as_str)),
        };
        for server in &plan.mocks {
            let name = &server.spec.name;
            let mut spec = server.for_arm(&trial.variant, replacement, dir.state_of(server));
            let file = dir.path(&format!("servers/{name}.json"));
            let mut entry = entry(&[mock_server::COMMAND, &file.to_string_lossy()]);
            if server.consults {
                spec.consults = Some(config.clone());
                entry.forwarded = setup.forwarded.clone();
            }
            if server.is_tested() {
                dir.intended.description = spec.description();
            }
            fs::write(&file, serde_json::to_vec(&spec)?)?;
            servers.push((name.clone(), entry));
        }
        if plan.tested_mock().is_none() {
            dir.intended = intended_listing(&config, &dir.project(), trial)?;
            let mut entry = entry(&["serve", "--config", &config.to_string_lossy()]);
            let switch = |is_on| if is_on { "on" } else { "off" };
            entry.env = [
                ("PARALLEL_DESC_VARIANT".into(), trial.variant.clone()),
                ("PARALLEL_INSTRUCTIONS".into(), switch(trial.instructions).into()),
                ("PARALLEL_ALWAYS_LOAD".into(), switch(trial.always_load).into()),
                ("PARALLEL_STATE_DIR".into(), dir.state().to_string_lossy().into()),
            ]
            .into();
            entry.forwarded = setup.forwarded.clone();
            servers.push((SERVER.to_owned(), entry));
        }
        set_up_home(setup.host, &dir.path("home"), &servers, trial.always_load)
            .map_err(io::Error::other)?;
        Ok(dir)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn project(&self) -> PathBuf {
        self.path("project")
    }

    /// The state folder of the server under test. It is in the default place, so that the log is
    /// found even if the host drops every variable.
    pub fn state(&self) -> PathBuf {
        self.path("home/.local/state").join(config::PROGRAM)
    }

    pub fn state_of(&self, server: &MockServer) -> PathBuf {
        if server.is_tested() {
            self.state()
        } else {
            self.path("servers/rivals").join(&server.spec.name)
        }
    }
}

fn intended_listing(config: &Path, project: &Path, trial: &Trial) -> io::Result<Listing> {
    let mut settings = Settings::load(Some(config), Some(project)).map_err(io::Error::other)?;
    // The experimenter's own variables do not reach a trial.
    settings.default_agent = None;
    settings.variant = Some(trial.variant.clone());
    settings.instructions = trial.instructions;
    Listing::new(&settings).map_err(io::Error::other)
}
