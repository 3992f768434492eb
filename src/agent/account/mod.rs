//! Who pays for an agent's work. With no key, the account of the user's own shell pays.

mod clouds;
mod rules;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::clouds::CloudProvider;
pub use self::rules::{Probe, Rules, is_on};
use crate::domain::text::shorten;

/// These are shown with their values, since they tell one account from another.
const IDENTIFYING_VARIABLES: [&str; 5] = [
    "AWS_PROFILE",
    "ANTHROPIC_VERTEX_PROJECT_ID",
    "ANTHROPIC_FOUNDRY_RESOURCE",
    "GOOGLE_CLOUD_PROJECT",
    "GOOGLE_CLOUD_PROJECT_ID",
];

/// What a preset's rules found on the server.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Account {
    /// The CLI's own folder, if a variable moved it.
    pub folder: Option<PathBuf>,
    /// The login's folder and the variable that moved it, if one did.
    pub login: Option<(PathBuf, String)>,
    pub settings: BTreeMap<String, String>,
    /// The file that shows a stored login. A login in a keychain cannot be seen.
    pub login_file: Option<PathBuf>,
    /// The agent's key was taken from `login_file`.
    pub has_stored_key: bool,
    pub has_subscription: bool,
    pub variables: BTreeMap<String, String>,
    pub clouds: Vec<ActiveCloud>,
    /// Where each credential comes from.
    pub sources: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ActiveCloud {
    pub provider: CloudProvider,
    pub model_prefix: String,
    pub chosen_by: String,
    pub variables: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Payer {
    Key,
    Cloud,
    Login,
    /// The program or the endpoint is given no key.
    Nobody,
}

impl Account {
    pub fn cloud_for(&self, model: Option<&str>) -> Option<&ActiveCloud> {
        self.clouds.iter().find(|cloud| model.unwrap_or_default().starts_with(&cloud.model_prefix))
    }

    /// The server's variables that choose the login or the cloud. Only the CLI may get them.
    pub fn variables_for(&self, model: Option<&str>) -> BTreeMap<&String, &String> {
        let of_cloud = self.cloud_for(model).into_iter().flat_map(|cloud| &cloud.variables);
        self.variables.iter().chain(of_cloud).collect()
    }

    /// Names the login or the cloud that pays, and any `keys` that the CLI gets besides.
    pub fn describe(&self, model: Option<&str>, keys: &str) -> String {
        let mut text = match (self.cloud_for(model), &self.login) {
            (Some(cloud), _) => format!("{}, chosen by {}", cloud.provider.name(), cloud.chosen_by),
            (None, Some((folder, variable))) => {
                format!("the CLI's stored login in {} ({variable})", folder.display())
            }
            (None, None) => "the CLI's stored login".into(),
        };
        for (name, value) in self.variables_for(model) {
            if IDENTIFYING_VARIABLES.contains(&name.as_str()) {
                text += &format!(", {name}={}", shorten(value, 60));
            }
        }
        if !keys.is_empty() {
            text += &format!(", and is given {keys}");
        }
        shorten(&text, 300).into_owned()
    }
}
