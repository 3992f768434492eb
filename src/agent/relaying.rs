//! Which of an agent's requests go through the relay, and what the agent holds when they do.

use super::spec::{AgentSpec, Relaying};

pub struct RelayTarget<'a> {
    pub url: &'a str,
    /// The variables that get a token in place of their key.
    pub variables: Vec<String>,
}

impl AgentSpec {
    /// `None` stands for the agent's own model.
    pub fn relay_target(&self, model: Option<&str>) -> Option<RelayTarget<'_>> {
        let preset = self.preset_or_default();
        match &self.relaying {
            Relaying::Off => None,
            Relaying::To(url) => {
                let main = self.key_variable()?;
                let mut variables = vec![main.to_owned()];
                // A CLI may send two keys at once, as Claude Code does to a gateway.
                if let Some(usual) = preset.endpoints.get(main) {
                    let alike = preset.endpoints.iter().filter(|(_, url)| *url == usual);
                    let others = alike.map(|(name, _)| name).filter(|name| *name != main);
                    variables.extend(others.filter(|name| self.has_variable(name)).cloned());
                }
                Some(RelayTarget { url, variables })
            }
            Relaying::ByVendor => {
                let model = model.or(self.model.as_deref());
                let url = preset.vendors.get(vendor_of(model?)?)?;
                let names = preset.account.vendor_key_names(model);
                let mut variables = names.unwrap_or_else(|| preset.keys.clone());
                variables.retain(|name| self.credentials.contains_key(name));
                (!variables.is_empty()).then_some(RelayTarget { url, variables })
            }
        }
    }

    pub fn is_relayed(&self, model: Option<&str>) -> bool {
        self.relay_target(model).is_some()
    }

    /// This agent, pointed at the relay and without any provider's key.
    pub fn behind_relay(&self, target: &RelayTarget, relay_url: String) -> Self {
        let mut launched = self.clone();
        let keys: Vec<_> =
            target.variables.iter().filter_map(|name| self.credentials.get(name)).collect();
        launched.credentials.retain(|name, value| {
            let is_providers =
                self.key_names().contains(name) || self.account_rules().is_vendor_key(name, None);
            !is_providers && !keys.contains(&&*value)
        });
        if let Some(variable) = &self.account_rules().endpoint_variable {
            launched.env.insert(variable.clone(), relay_url.clone());
            launched.forced_env.push((variable.clone(), relay_url.clone()));
        }
        // To some CLIs a `base_url` also means another protocol, or none of the user's settings.
        let keeps_own_protocol = self.relaying == Relaying::ByVendor
            || (self.base_url.is_none() && self.given_endpoint().is_some());
        if !keeps_own_protocol {
            launched.base_url = Some(relay_url.clone());
        }
        launched.relay_url = Some(relay_url);
        launched
    }
}

pub fn vendor_of(model: &str) -> Option<&str> {
    match model.split_once('/') {
        Some((vendor, _)) => Some(vendor),
        None if model.starts_with("claude") => Some("anthropic"),
        None if ["gpt", "o1", "o3", "o4"].iter().any(|it| model.starts_with(it)) => Some("openai"),
        None => None,
    }
}
