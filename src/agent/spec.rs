//! An agent with its credentials resolved: all that a worker needs to launch it and price its work.
//!
//! `resolve/` builds one from the config.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::account::{Account, ActiveCloud, Payer, Rules};
use super::builtin_settings::{BuiltinSettings, key_variable};
use super::error::AgentError;
use super::mcp_servers::McpServer;
use super::parse::Format;
use super::preset::{self, Preset};
use super::pricing::table::{self, PriceQuery, Tier};
use super::pricing::{self, Pricing};
use super::route::Route;
use super::{acp, environment, secret_paths};
use crate::config::{Confine, Prices};
use crate::domain::attachment::Medium;
use crate::domain::secret::Secret;
use crate::domain::text::list;
use crate::domain::{Access, digest, wire_name};
use crate::sys::files::{find_program, path_for};
use crate::sys::{capture, process};

const VERSION_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AgentSpec {
    pub preset: Option<Preset>,
    pub program: String,
    pub args_before: Vec<String>,
    pub args_after: Vec<String>,
    pub format: Format,
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub tools: Option<Vec<String>>,
    /// What it takes besides text.
    pub attachments: Vec<Medium>,
    pub access: Access,
    pub env: BTreeMap<String, String>,
    pub credentials: BTreeMap<String, Secret>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub account: Account,
    /// Advice that is added to an `auth` failure.
    pub auth_hint: String,
    pub prices: Option<Prices>,
    pub plan_share: f64,
    pub pricing_by_model: BTreeMap<String, Pricing>,
    pub relaying: Relaying,
    pub confine: Confine,
    /// These paths are not expanded, since `~` is the home on the machine where the agent runs.
    pub writable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    pub builtin_settings: BuiltinSettings,
    /// An agent with no route runs on this machine.
    #[serde(skip)]
    pub routes: Vec<Route>,
    /// The relay sets these variables, over whatever the user gave.
    pub forced_env: Vec<(String, String)>,
    /// The relay's own address, in an agent that is launched behind it.
    pub relay_url: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Relaying {
    #[default]
    Off,
    /// Every request goes to this URL.
    To(String),
    /// A model's vendor picks one of the preset's `vendors`. Any other model is not relayed.
    ByVendor,
}

impl AgentSpec {
    /// An agent that is a plain command behaves as if its preset were empty.
    pub(super) fn preset_or_default(&self) -> &Preset {
        static EMPTY: LazyLock<Preset> = LazyLock::new(Preset::default);
        self.preset.as_ref().unwrap_or(&EMPTY)
    }

    pub(super) fn account_rules(&self) -> &Rules {
        &self.preset_or_default().account
    }

    pub fn is_builtin(&self) -> bool {
        self.preset_or_default().program == preset::BUILTIN
    }

    pub fn is_acp(&self) -> bool {
        self.preset_or_default().program == preset::ACP
    }

    pub fn is_unrestricted(&self) -> bool {
        self.preset_or_default().unrestricted
    }

    pub fn has_own_sandbox(&self) -> bool {
        self.preset_or_default().own_sandbox
    }

    pub fn is_remote(&self) -> bool {
        !self.routes.is_empty()
    }

    /// Whether the agent's command names this CLI, as `gemini` and `npx @google/gemini-cli@1` do.
    pub(super) fn runs(&self, cli: &str) -> bool {
        let names_cli = |word: &String| {
            let name = word.rsplit('/').next().unwrap_or(word);
            name.split(['-', '@', '.']).next() == Some(cli)
        };
        let first_operand = self.args_before.iter().find(|word| !word.starts_with('-'));
        names_cli(&self.program) || first_operand.is_some_and(names_cli)
    }

    /// The clouds and CLIs whose stored logins the agent needs, besides those that its preset names.
    pub fn own_logins(&self, model: Option<&str>) -> Vec<String> {
        let cloud = self.paying_cloud(model).map(|cloud| wire_name(cloud.provider));
        let mut owners = Vec::from_iter(cloud);
        if self.preset.is_none() || self.is_acp() {
            let run = secret_paths::login_owners().filter(|cli| self.runs(cli));
            owners.extend(run.map(str::to_owned));
        }
        owners
    }

    /// The program's absolute path on this machine.
    pub fn locate(&self) -> Result<PathBuf, AgentError> {
        if self.is_builtin() && self.program == preset::BUILTIN {
            return process::own_executable().map_err(AgentError::OwnExecutable);
        }
        let path = self.search_path();
        find_program(&self.program, &path).ok_or_else(|| {
            if self.program.contains('/') {
                AgentError::ProgramMissing(self.program.clone())
            } else {
                AgentError::ProgramNotOnPath { program: self.program.clone(), path }
            }
        })
    }

    fn search_path(&self) -> OsString {
        self.env.get("PATH").map_or_else(environment::search_path, OsString::from)
    }

    /// The command that runs `program`, still without the agent's own arguments.
    pub fn command(&self, program: &Path, model: Option<&str>) -> io::Result<Command> {
        if self.is_acp() {
            acp::client_command(program, self.access, model, self.is_relayed(model))
        } else {
            Ok(Command::new(program))
        }
    }

    /// The last `1.2.3` that the program prints for `--version`.
    pub fn version(&self) -> Option<String> {
        let program = self.locate().ok()?;
        let mut command = Command::new(&program);
        command
            .args(&self.args_before)
            .arg("--version")
            .env_clear()
            .envs(environment::base())
            .envs(&self.env)
            .env("PATH", path_for(&program, &self.search_path()));
        let (_, printed) = capture::output_within(&command, VERSION_TIMEOUT).ok()?;
        let is_version = |word: &&str| word.split('.').filter(|part| !part.is_empty()).count() == 3;
        String::from_utf8_lossy(&printed)
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .rfind(is_version)
            .map(str::to_owned)
    }

    /// The variables that the CLI takes a key from, the main one first.
    pub fn key_names(&self) -> &[String] {
        &self.preset_or_default().keys
    }

    pub(super) fn has_variable(&self, name: &str) -> bool {
        self.credentials.contains_key(name) || self.env.contains_key(name)
    }

    /// The name of the key that the user gave.
    pub fn given_key(&self) -> Option<&String> {
        let mut given = self.key_names().iter().filter(|name| self.has_variable(name));
        // Of several vendors' keys, an endpoint gets the key that is named after its host.
        if self.account_rules().key_per_vendor.is_some()
            && let Some(host) = self.base_url.as_deref().and_then(|url| url.split('/').nth(2))
        {
            let vendor = |name: &str| name.split('_').next().unwrap_or(name).to_ascii_lowercase();
            return given.clone().find(|name| host.contains(&vendor(name))).or(given.next());
        }
        given.next()
    }

    /// The variable that the agent takes its key from, whether or not the user gave a key.
    pub fn key_variable(&self) -> Option<&str> {
        if self.is_builtin() {
            return Some(key_variable(self.builtin_settings.api));
        }
        match self.given_key().or(self.key_names().first()) {
            None if self.credentials.len() == 1 => {
                self.credentials.keys().next().map(String::as_str)
            }
            name => name.map(String::as_str),
        }
    }

    /// Whether the CLI was given a key that it sends to this model's vendor.
    pub(super) fn has_key_for(&self, model: Option<&str>) -> bool {
        match self.account_rules().vendor_key_names(model) {
            Some(names) if self.base_url.is_none() => {
                names.iter().any(|name| self.has_variable(name))
            }
            _ => self.given_key().is_some(),
        }
    }

    /// The names of the credentials, and of a key that is too short to count as a credential.
    pub fn key_list(&self) -> Vec<String> {
        let placeholder = self.given_key().filter(|key| !self.credentials.contains_key(*key));
        self.credentials.keys().chain(placeholder).cloned().collect()
    }

    /// The endpoint that the user gave, as `base_url` or in the CLI's own variable.
    pub(super) fn given_endpoint(&self) -> Option<&str> {
        let in_env = || self.env.get(self.account_rules().endpoint_variable.as_ref()?);
        self.base_url.as_ref().or_else(in_env).map(|url| url.trim())
    }

    pub fn payer(&self, model: Option<&str>) -> Payer {
        // Any credential of an ACP agent may be its key.
        let can_log_in = self.preset.is_some()
            && !self.is_builtin()
            && self.base_url.is_none()
            && (!self.is_acp() || self.credentials.is_empty());
        if self.has_key_for(model) {
            Payer::Key
        } else if can_log_in {
            self.account.cloud_for(model).map_or(Payer::Login, |_| Payer::Cloud)
        } else if self.credentials.is_empty() {
            Payer::Nobody
        } else {
            Payer::Key
        }
    }

    pub(super) fn paying_cloud(&self, model: Option<&str>) -> Option<&ActiveCloud> {
        if self.payer(model) == Payer::Cloud { self.account.cloud_for(model) } else { None }
    }

    /// Who pays, in words.
    pub fn paid_by(&self, model: Option<&str>) -> String {
        let keys = list(&self.key_list(), 100);
        match (self.payer(model), &self.account.login_file) {
            (Payer::Nobody, _) => "no key or login from this server".into(),
            (Payer::Key, Some(file)) if self.account.has_stored_key => {
                format!("the key that the CLI stored in {}", file.display())
            }
            (Payer::Key, _) => format!("key {keys}"),
            (Payer::Cloud | Payer::Login, _) => self.account.describe(model, &keys),
        }
    }

    /// Two agents have the same id if they reach one endpoint with keys from the same sources.
    pub fn account_id(&self, model: Option<&str>) -> String {
        let program = if self.is_acp() {
            Some(format!("{} {:?}", self.program, self.args_before))
        } else {
            self.preset.as_ref().map(|preset| preset.program.clone())
        };
        let facts = (program, &self.base_url, &self.account.sources, self.paid_by(model));
        digest(format!("{facts:?}").as_bytes())[..12].to_owned()
    }

    /// Looks a model up once, for all the workers that are sent this agent.
    pub fn cache_pricing(&mut self, model: Option<&str>) {
        let Some(model) = model.or(self.model.as_deref()).map(str::to_owned) else { return };
        let pricing = self.find_pricing(Some(&model), table::look_up);
        self.pricing_by_model.insert(model, pricing);
    }

    /// `None` stands for the agent's own model.
    pub fn pricing(&self, model: Option<&str>) -> Pricing {
        let model = model.or(self.model.as_deref());
        let known = model.and_then(|model| self.pricing_by_model.get(model)).cloned();
        known.unwrap_or_else(|| self.find_pricing(model, table::look_up_cached))
    }

    fn find_pricing(
        &self,
        model: Option<&str>,
        look_up: fn(&[PriceQuery]) -> Option<Vec<Tier>>,
    ) -> Pricing {
        let is_on_subscription = match (self.payer(model), self.given_key()) {
            (Payer::Login, _) => self.account.has_subscription,
            (Payer::Key, Some(key)) => self.account_rules().subscription_keys.contains(key),
            _ => false,
        };
        let counts_tokens = self.format != Format::Text || self.is_relayed(model);
        match (self.prices, model) {
            (Some(prices), _) => Pricing::Configured(prices),
            _ if is_on_subscription => Pricing::Subscription,
            (_, Some(name)) if counts_tokens => {
                let cloud = self.paying_cloud(model).map(|cloud| cloud.provider);
                let queries = pricing::queries(name, self.given_endpoint(), cloud);
                look_up(&queries).map_or(Pricing::Unknown, Pricing::Listed)
            }
            _ => Pricing::Unknown,
        }
    }

    /// Whether attempts will come back with a cost in dollars.
    pub fn reports_cost(&self, model: Option<&str>) -> bool {
        match (self.pricing(model), self.format) {
            (Pricing::Configured(_) | Pricing::Listed(_), format) => {
                self.is_relayed(model) || format != Format::Text
            }
            (Pricing::Unknown, Format::Claude) => true,
            // For an alias, Gemini CLI picks one of Google's models and says which.
            (Pricing::Unknown, Format::Gemini) => model
                .or(self.model.as_deref())
                .is_none_or(|alias| matches!(alias, "auto" | "pro" | "flash" | "flash-lite")),
            (Pricing::Unknown | Pricing::Subscription, _) => false,
        }
    }
}
