//! A preset's `[account]` table: where its CLI keeps a login, and what chooses another account.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::clouds::CloudProvider;
use crate::config;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// The CLI's own folder, relative to the home folder.
    pub folder: String,
    /// The variable that moves `folder`.
    pub folder_variable: Option<String>,
    /// The variable that moves the login alone.
    pub login_variable: Option<String>,
    /// Any one of these shows a stored login.
    pub logins: Vec<Probe>,
    /// Any one of these shows that the stored login is a subscription.
    pub subscriptions: Vec<Probe>,
    /// Any one of these shows a key that the CLI prefers to the subscription.
    pub no_subscription: Vec<Probe>,
    /// The CLI's keys that stand for a subscription.
    pub subscription_keys: Vec<String>,
    /// A key that the CLI stores where a subagent would not find it.
    pub stored_key: Option<Probe>,
    /// These variables are handed on when no key or endpoint is named.
    pub variables: Vec<String>,
    /// What makes the CLI use each cloud.
    pub clouds: BTreeMap<CloudProvider, Vec<Probe>>,
    /// If this matches, the CLI uses no cloud.
    pub no_cloud: Option<Probe>,
    /// These variables are handed on with any cloud's own.
    pub cloud_variables: Vec<String>,
    /// A provider of the user's choice, in settings that a subagent does not load.
    pub unused_provider: Vec<Probe>,
    /// Where the user's settings send the key of their shell.
    pub stored_endpoint: Option<Probe>,
    /// Values that layers can use as `setting:NAME`.
    pub settings: BTreeMap<String, Probe>,
    /// The variable that the CLI takes an endpoint from.
    pub endpoint_variable: Option<String>,
    /// The CLI's default endpoint is not that of the vendor whom its key is named after.
    pub key_needs_endpoint: bool,
    /// The CLI sends its one key to whichever vendor the model's name starts with.
    pub model_picks_vendor: bool,
    /// The CLI sends `VENDOR_API_KEY` to that vendor alone. The map lists each vendor's other key
    /// names, which hold keys whatever the model.
    pub key_per_vendor: Option<BTreeMap<String, Vec<String>>>,
}

impl Rules {
    /// Every variable of the server's that these rules read.
    pub fn variables_read(&self) -> impl Iterator<Item = &str> {
        let switches = self.clouds.values().flatten().flat_map(|probe| &probe.variable);
        let own = self.folder_variable.iter().chain(&self.login_variable).chain(&self.variables);
        let of_clouds = self.clouds.keys().flat_map(|cloud| cloud.variables()).copied();
        own.chain(switches).chain(&self.cloud_variables).map(String::as_str).chain(of_clouds)
    }

    /// The variables that the CLI sends to this model's vendor, if the CLI keeps a key per vendor.
    pub fn vendor_key_names(&self, model: Option<&str>) -> Option<Vec<String>> {
        let (vendor, _) = model?.split_once('/')?;
        let mut names = self.key_per_vendor.as_ref()?.get(vendor).cloned().unwrap_or_default();
        names.push(format!("{}_API_KEY", vendor.to_ascii_uppercase().replace('-', "_")));
        Some(names)
    }

    /// Whether the variable holds the key of a listed vendor, or of this model's vendor.
    pub fn is_vendor_key(&self, name: &str, model: Option<&str>) -> bool {
        let listed = self.key_per_vendor.iter().flat_map(BTreeMap::values).flatten();
        listed.chain(&self.vendor_key_names(model).unwrap_or_default()).any(|key| key == name)
    }
}

/// Looks for a variable, the start of a model's name, or a value in one of the CLI's files.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Probe {
    pub variable: Option<String>,
    pub model: Option<String>,
    pub file: Option<String>,
    /// The file is in the home folder itself, unless the CLI's folder was moved.
    pub at_home: bool,
    /// A JSON pointer.
    pub at: String,
    pub is: Option<String>,
    pub is_not: Option<String>,
}

impl Probe {
    /// The file and the value, if the value is set and matches `is` and `is_not`.
    pub fn read_in(&self, folder: &Path) -> Option<(PathBuf, Value)> {
        let path = Some(folder.join(self.file.as_ref()?)).filter(|path| path.is_file())?;
        let text = config::read_text(&path).ok()?;
        let mut whole: Value = if path.extension().is_some_and(|ending| ending == "toml") {
            toml::from_str(&text).ok()?
        } else {
            jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok()?
        };
        let value = whole.pointer_mut(&self.at)?.take();
        let is_set = match &value {
            Value::Null | Value::Bool(false) => false,
            Value::String(text) => is_on(text),
            Value::Object(fields) => !fields.is_empty(),
            other => *other != 0,
        };
        let fits = self.is.as_ref().is_none_or(|wanted| value == **wanted)
            && self.is_not.as_ref().is_none_or(|unwanted| value != **unwanted);
        (is_set && fits).then_some((path, value))
    }
}

pub fn is_on(text: &str) -> bool {
    !matches!(text.trim().to_ascii_lowercase().as_str(), "" | "0" | "false" | "no" | "off")
}
