//! A trial's fresh world: its project, home, server config and state.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tempfile::TempDir;

use super::plan::Plan;
use super::subject::{Subject, folder_variables};
use super::task::write_tree;
use super::trials::Trial;
use crate::config::{self, Settings};
use crate::hosts::SERVER;
use crate::hosts::entry::Entry;
use crate::hosts::install::set_up_home;
use crate::mcp::listing::Listing;
use crate::mcp::stand_in;
use crate::sys::files;

pub struct Stage {
    root: TempDir,
    /// What the server under test has to log, or the trial is invalid.
    pub intended: Listing,
}

impl Stage {
    /// No path in it tells the arm, since hosts show their working directory to the model.
    pub fn build(
        plan: &Plan,
        trial: &Trial,
        subject: &Subject,
        settings: &Settings,
    ) -> io::Result<Self> {
        let mut stage = Self {
            root: files::private_temp_dir("ps-")?,
            intended: Listing { description: String::new(), instructions: None, always_load: true },
        };
        write_tree(&stage.project(), &plan.tasks[trial.task].files)?;
        ["home", "tmp", "servers"].iter().try_for_each(|name| fs::create_dir(stage.path(name)))?;
        if trial.rule_file {
            let path = stage.project().join(subject.host.project_rule_file());
            let own = fs::read_to_string(&path).map(|text| text + "\n").unwrap_or_default();
            fs::write(path, own + &plan.rule)?;
        }
        let entry = |args: &[&str], file: &Path| -> io::Result<Entry> {
            Ok(Entry {
                program: std::env::current_exe()?.to_string_lossy().into_owned(),
                args: args
                    .iter()
                    .map(|arg| (*arg).to_owned())
                    .chain([file.to_string_lossy().into_owned()])
                    .collect(),
                timeout: plan.time_limit.max(Duration::from_secs(60)),
                is_trusted: true,
                ..Entry::default()
            })
        };
        let config = stage.path("servers/config.toml");
        fs::write(&config, &subject.server_config)?;
        let mut servers = Vec::new();
        let replacement = match trial.variant.as_str() {
            "default" => None,
            name => Some(plan.descriptions.get(name).map_or("", String::as_str)),
        };
        for server in &plan.stand_ins {
            let is_tested = server.under_test.is_some();
            let mut spec = server.for_arm(
                &trial.variant,
                replacement,
                if is_tested { stage.state() } else { stage.rival_state(server.name()) },
            );
            spec.consults = server.consults.then(|| config.clone());
            if is_tested {
                stage.intended.description = spec.description();
            }
            let file = stage.path("servers").join(format!("{}.json", server.name()));
            fs::write(&file, serde_json::to_vec(&spec)?)?;
            let forwarded = subject.carried.iter().filter(|_| server.consults).cloned().collect();
            servers.push((
                server.name().to_owned(),
                Entry { forwarded, ..entry(&[stand_in::COMMAND], &file)? },
            ));
        }
        if plan.tested_stand_in().is_none() {
            stage.intended = intended_listing(&config, trial, settings)?;
            let entry = Entry {
                env: stage.server_variables(trial),
                forwarded: subject.carried.iter().cloned().collect(),
                ..entry(&["serve", "--config"], &config)?
            };
            servers.push((SERVER.to_owned(), entry));
        }
        set_up_home(subject.host, &stage.path("home"), &servers, trial.always_load)
            .map_err(io::Error::other)?;
        Ok(stage)
    }

    fn server_variables(&self, trial: &Trial) -> BTreeMap<String, String> {
        let switch = |is_on| if is_on { "on" } else { "off" };
        let state = self.state();
        let variables = [
            ("PARALLEL_DESC_VARIANT", trial.variant.as_str()),
            ("PARALLEL_INSTRUCTIONS", switch(trial.instructions)),
            ("PARALLEL_ALWAYS_LOAD", switch(trial.always_load)),
            ("PARALLEL_STATE_DIR", &state.to_string_lossy()),
        ];
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    /// Points the host, and everything that it starts, away from the user's own folders.
    pub fn host_variables(&self) -> impl Iterator<Item = (String, String)> {
        folder_variables(self.root.path())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn project(&self) -> PathBuf {
        self.path("project")
    }

    /// That of the server under test. It is the default place, so that the log is found even if
    /// the host drops every variable.
    pub fn state(&self) -> PathBuf {
        self.path("home/.local/state").join(config::PROGRAM)
    }

    pub fn rival_state(&self, name: &str) -> PathBuf {
        self.path("servers/rivals").join(name)
    }
}

fn intended_listing(config: &Path, trial: &Trial, own: &Settings) -> io::Result<Listing> {
    let loaded = Settings::load(Some(config), Some(&own.project)).map_err(io::Error::other)?;
    // The experimenter's own variables do not reach a trial.
    let settings = Settings {
        default_agent: None,
        variant: Some(trial.variant.clone()),
        instructions: trial.instructions,
        ..loaded
    };
    Listing::new(&settings).map_err(io::Error::other)
}
