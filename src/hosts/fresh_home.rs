//! Setting a host up in an empty home, for one trial of an experiment.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::document::{Change, DocumentError};
use super::entry::{Entry, expand_dollars, values};
use super::install::ALLOW_LIST;
use super::{Host, Places, Trust};

impl Places {
    /// Whatever this process's own variables say.
    fn in_home(&self, home: &Path) -> PathBuf {
        let place = expand_dollars(self.user.first().unwrap_or(&""), |_| None);
        home.join(place.trim_start_matches("~/"))
    }
}

impl Host {
    /// Registers and pre-approves each named server.
    pub fn set_up_home(
        &self,
        home: &Path,
        servers: &[(String, Entry)],
        always_load: bool,
    ) -> Result<(), DocumentError> {
        let mut config = Change::open(&self.config.in_home(home))?;
        values(self.first_run).try_for_each(|(key, value)| config.set(&[&key], &value))?;
        for (name, entry) in servers {
            let mut keys = self.render(entry);
            // Waiting for the server is no part of hiding the tool, and a trial needs it.
            keys.retain(|key, _| {
                always_load
                    || !["alwaysLoad", "alwaysLoadTools", "omit_tools_from"].contains(&key.as_str())
            });
            config.set(&[self.servers_key, name], &Value::Object(keys))?;
            if let Trust::AllowList(places) = &self.trust {
                let mut settings = Change::open(&places.in_home(home))?;
                settings.set_listed(&ALLOW_LIST, &format!("mcp__{name}"), true)?;
                settings.save()?;
            }
        }
        config.save().map(drop)
    }

    /// The name of the rule file that it reads in a project.
    pub fn project_rule_file(&self) -> &'static str {
        self.rules.project.first().unwrap_or(&"AGENTS.md")
    }
}
