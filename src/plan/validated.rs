//! The plan: a call's settings and agents, resolved and checked against its items.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::{MissingValue, PlanError, not_allowed};
use super::expansion::ValueSizes;
use super::items::Table;
use super::items::stamps::Stamper;
use super::placeholders::Placeholders;
use super::roles::{AgentAndModel, Roles};
use super::selection::check_launches;
use super::{checks, near_miss, paths, rounds, screening, verify};
use crate::agent::catalog::Catalog;
use crate::agent::masking::{self, NamedSecrets, masker_for};
use crate::agent::spec::AgentSpec;
use crate::config::Settings;
use crate::domain::item::Item;
use crate::domain::layout::Layout;
use crate::domain::mask::Masker;
use crate::domain::request::TaskSpec;
use crate::domain::schema::ResultSchema;
use crate::domain::{Access, findings};
use crate::store::StoreError;
use crate::store::event::{AgentSummary, Pass};

#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// The call's settings, with the default agent filled in.
    pub spec: TaskSpec,
    pub agents: BTreeMap<String, AgentSpec>,
    /// What is masked besides these agents' own credentials.
    pub other_keys: NamedSecrets,
    pub max_parallel: usize,
    pub timeout: Duration,
    #[serde(skip)]
    pub masker: Masker,
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// Every agent and model that may be launched.
    pub agent_models: BTreeSet<AgentAndModel>,
    pub roles: Roles,
    pub max_cost_usd: Option<f64>,
    /// The project's own secret files, which are looked for when a pass opens.
    pub secret_files: Vec<PathBuf>,
    value_sizes: ValueSizes,
}

impl Plan {
    /// The plan for launching these items of an earlier run.
    pub fn new(
        spec: TaskSpec,
        columns: &[String],
        items: impl Iterator<Item = Result<impl Borrow<Item>, StoreError>>,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Result<Self, PlanError> {
        let mut count = 0;
        let items = items.inspect(|_| count += 1);
        let mut plan = Self::resolve(spec, columns, items, settings, catalog)?;
        check_launches(count, &plan.spec, settings)?;
        if count > 0 {
            plan.check_texts(columns, settings)?;
        }
        Ok(plan)
    }

    /// The plan for a new run. Items are stored, so a credential in one is masked, for the
    /// subagent too.
    pub fn for_table(
        spec: TaskSpec,
        table: &mut Table,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Result<Self, PlanError> {
        check_launches(table.launch_count, &spec, settings)?;
        if let Some(typed) = &spec.output_file {
            paths::output_file(typed, &settings.project, table.refreshed_run.as_deref())?;
        }
        let mut plan =
            Self::resolve(spec, &table.columns, table.items.iter().map(Ok), settings, catalog)?;
        plan.check_table(table, settings)?;
        Ok(plan)
    }

    /// The plan for a new run whose command has yet to give the items, for `check_table`.
    pub fn for_command(
        spec: TaskSpec,
        command: &str,
        refreshed_run: Option<&Path>,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Result<Self, PlanError> {
        if settings.limits.allow < Access::Run {
            return Err(not_allowed("items_command", Access::Run));
        }
        if let Some(typed) = &spec.output_file {
            paths::output_file(typed, &settings.project, refreshed_run)?;
        }
        let columns = findings::COLUMNS.map(String::from);
        let placeholders = Placeholders::new(&columns);
        if placeholders.are_used_by(command) {
            return Err(PlanError::PlaceholderInItemsCommand);
        }
        verify::check_command("items_command", command, &placeholders)?;
        settings.check_not_too_wide(&settings.project, "copy")?;
        let any_item = std::iter::once(Ok(Item::default()));
        let plan = Self::resolve(spec, &columns, any_item, settings, catalog)?;
        match plan.masker.find(command.as_bytes()) {
            Some(name) => Err(PlanError::CredentialInArguments(name.into())),
            None => Ok(plan),
        }
    }

    pub fn check_table(&mut self, table: &mut Table, settings: &Settings) -> Result<(), PlanError> {
        // Masking comes before any check that quotes a column's name.
        table.screen(&self.masker)?;
        // A source with no items has no columns either.
        if !table.items.is_empty() {
            self.check_texts(&table.columns, settings)?;
            self.check_items(table, settings)?;
        }
        self.warnings.append(&mut table.warnings);
        let rest = table.items.len().saturating_sub(table.launch_count);
        let limit = settings.limits.item_limit(&self.spec);
        if rest > limit {
            self.warnings.push(format!(
                "The other {rest} items are more than max_items, so a retry needs `only`, with up to {limit} at a time."
            ));
        }
        Ok(())
    }

    fn check_texts(&mut self, columns: &[String], settings: &Settings) -> Result<(), PlanError> {
        let placeholders = Placeholders::new(columns);
        placeholders.check(&self.spec, &mut self.warnings)?;
        verify::check(&self.spec, &placeholders)?;
        if self.spec.edit {
            self.warnings.extend(near_miss::check_protect(&self.spec.protect, &settings.project)?);
        }
        Ok(())
    }

    /// An item with a missing value fails alone, when its turn comes. If all would, the call is wrong.
    fn check_items(&self, table: &Table, settings: &Settings) -> Result<(), PlanError> {
        let placeholders = Placeholders::new(&table.columns);
        let mut checked =
            table.items.iter().map(|item| placeholders.check_values(&self.spec, item));
        if let Some(Err(missing)) = checked.next()
            && checked.all(|other| other.is_err_and(|other| other.name == missing.name))
        {
            return Err(PlanError::MissingValue(MissingValue {
                whose: "the items have",
                ..missing
            }));
        }
        if self.spec.task.as_ref().is_some_and(|task| placeholders.names_content(task)) {
            let mut stamper = Stamper::new(settings);
            if table.items.iter().all(|item| stamper.files_of(item).is_empty()) {
                return Err(PlanError::NoFiles);
            }
        }
        Ok(())
    }

    fn resolve(
        mut spec: TaskSpec,
        columns: &[String],
        items: impl Iterator<Item = Result<impl Borrow<Item>, StoreError>>,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Result<Self, PlanError> {
        let mut warnings = Vec::new();
        let placeholders = Placeholders::new(columns);
        if let Some(schema) = &spec.result_schema {
            ResultSchema::new(schema)?;
        }
        if spec.verify_all.as_ref().is_some_and(|command| placeholders.are_used_by(command)) {
            return Err(PlanError::PlaceholderInVerifyAll);
        }
        let default_agent = catalog.default_name();
        spec.agent = Some(spec.agent.or(default_agent).ok_or_else(|| catalog.no_default())?);
        let mut agent_models = BTreeSet::new();
        let mut value_sizes = ValueSizes::new(columns);
        for item in items {
            let item = item?;
            value_sizes.add(item.borrow());
            value_sizes.check("agent", &spec.agent, &placeholders)?;
            value_sizes.check("model", &spec.model, &placeholders)?;
            agent_models.insert(placeholders.agent_and_model(&spec, item.borrow()));
        }
        value_sizes.check("task", &spec.task, &placeholders)?;
        value_sizes.check("verify", &spec.verify, &placeholders)?;
        value_sizes.check("review", &spec.review, &placeholders)?;
        value_sizes.check("protect", &spec.protect, &placeholders)?;
        let access = checks::access_for(&spec, settings)?;
        for (name, _) in &agent_models {
            screening::check_agent(name, catalog, settings)?;
        }
        let roles = Roles::fill(&mut agent_models, &spec, &placeholders, settings, catalog)?;
        let limit = settings.limits.combine_bytes.get();
        let least = rounds::least_limit(&spec);
        if spec.combine.is_some() && limit < least {
            return Err(PlanError::NoRoomToCombine { limit, least });
        }
        let mut agents = BTreeMap::new();
        for name in agent_models.iter().map(|(name, _)| name).collect::<BTreeSet<_>>() {
            let config = catalog.config(name)?;
            let model = agent_models.iter().find(|it| it.0 == *name).and_then(|it| it.1.as_deref());
            let agent = AgentSpec::resolve(name, config, access, settings, &mut warnings)
                .map_err(|error| error.for_model(model))?;
            checks::check_restriction(name, &agent, &spec, settings, &mut warnings)?;
            checks::check_installation(name, &agent, &mut warnings)?;
            agents.insert(name.clone(), agent);
        }
        let mut unpriced = BTreeSet::new();
        for (name, model) in &agent_models {
            let Some(agent) = agents.get_mut(name) else { continue };
            agent.cache_pricing(model.as_deref());
            if !agent.reports_cost(model.as_deref()) {
                unpriced.insert(name);
            }
        }
        for name in unpriced {
            if spec.max_cost_usd.is_some() {
                return Err(PlanError::UnknownCost(name.clone()));
            }
            if settings.limits.max_cost_usd.is_some() {
                warnings.push(format!("max_cost_usd may not hold for {name}, whose cost is not known beforehand. Give it `prices`, or set max_tokens."));
            }
        }
        let other_keys = masking::other_keys(&agents, settings);
        let masker = masker_for(&agents, &other_keys)?;
        let limits = &settings.limits;
        let max_parallel =
            capped("max_parallel", spec.max_parallel, limits.max_parallel.get(), &mut warnings);
        let timeout = spec.timeout_seconds.map(Duration::from_secs);
        let timeout = capped("timeout_seconds", timeout, limits.timeout, &mut warnings);
        let max_cost_usd = match limits.max_cost_usd {
            Some(limit) => Some(capped("max_cost_usd", spec.max_cost_usd, limit, &mut warnings)),
            None => spec.max_cost_usd,
        };
        let plan = Self {
            max_parallel,
            timeout,
            max_cost_usd,
            spec,
            roles,
            agents,
            other_keys,
            masker,
            warnings,
            agent_models,
            secret_files: Vec::new(),
            value_sizes,
        };
        // This comes before any refusal that quotes a model's name.
        plan.refuse_credentials_in_arguments()?;
        for (name, model) in &plan.agent_models {
            let agent = &plan.agents[name];
            checks::check_model(name, agent, model.as_deref())?;
            let model = model.as_deref().or(agent.model.as_deref());
            agent.check_vendor(model).map_err(|error| error.of(name))?;
        }
        if plan.needs_workspaces() {
            settings.check_not_too_wide(&settings.project, "copy")?;
        }
        Ok(plan)
    }

    /// The task is stored and the model goes into argv, so neither may hold a key.
    fn refuse_credentials_in_arguments(&self) -> Result<(), PlanError> {
        let arguments = serde_json::to_vec(&(&self.spec, &self.agent_models))?;
        let found = self.masker.find(&arguments);
        found.map_or(Ok(()), |name| Err(PlanError::CredentialInArguments(name.into())))
    }

    /// Checks a follow-up's message as a task is checked.
    pub fn check_follow_up(&mut self, message: &str, columns: &[String]) -> Result<(), PlanError> {
        if let Some(name) = self.masker.find(message.as_bytes()) {
            return Err(PlanError::CredentialInArguments(name.into()));
        }
        // A message need not name any column, since its subagent knows the item.
        let task = Some(format!("{{{{item}}}}{message}"));
        let placeholders = Placeholders::new(columns);
        self.value_sizes.check("task", &task, &placeholders)?;
        placeholders.check(&TaskSpec { task, ..TaskSpec::default() }, &mut self.warnings)
    }

    /// Takes in the agents of a plan for other items of the same pass.
    pub fn absorb(&mut self, other: Self) -> Result<(), PlanError> {
        self.agents.extend(other.agents);
        self.agent_models.extend(other.agent_models);
        self.roles.absorb(other.roles);
        self.value_sizes.absorb(other.value_sizes);
        self.other_keys.extend(other.other_keys);
        self.masker = masker_for(&self.agents, &self.other_keys)?;
        for warning in other.warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        Ok(())
    }

    pub fn needs_workspaces(&self) -> bool {
        self.spec.edit
            || self.has_remote_agents()
            || self.agents.values().any(AgentSpec::is_unrestricted)
    }

    pub fn has_remote_agents(&self) -> bool {
        self.agents.values().any(AgentSpec::is_remote)
    }

    /// The variables that the user named for these agents.
    pub fn variable_names(&self) -> Vec<String> {
        let names =
            self.agents.values().flat_map(|agent| agent.env.keys().chain(agent.credentials.keys()));
        names.cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn pass(&self, only: Vec<usize>, variant: &str) -> Pass {
        let summary = |(name, model): &AgentAndModel| {
            let agent = &self.agents[name];
            let model = model.as_deref().or(agent.model.as_deref());
            AgentSummary {
                name: name.clone(),
                has_base_url: agent.base_url.is_some(),
                model: model.map(str::to_owned),
                account: Some(agent.paid_by(model)),
                account_id: Some(agent.account_id(model)),
                keys: agent.key_list(),
                access: agent
                    .preset
                    .as_ref()
                    .map(|preset| if preset.unrestricted { Access::Run } else { agent.access }),
            }
        };
        Pass {
            spec: self.spec.clone(),
            only,
            max_parallel: self.max_parallel,
            setups: self.roles.setups.clone(),
            layouts: self.layouts(),
            description_variant: variant.to_owned(),
            agents: self.agent_models.iter().take(20).map(summary).collect(),
            warnings: self.warnings.clone(),
            ..Pass::default()
        }
    }

    pub fn layout_of(&self, agent: &str) -> Layout {
        let preset = self.agents.get(agent).and_then(|agent| agent.preset.as_ref());
        preset.map(|preset| preset.layout).unwrap_or_default()
    }

    fn layouts(&self) -> BTreeMap<String, Layout> {
        let all = self.agents.keys().map(|name| (name.clone(), self.layout_of(name)));
        all.filter(|(_, layout)| *layout != Layout::InPlace).collect()
    }
}

fn capped<T: PartialOrd + Copy + std::fmt::Debug>(
    field: &str,
    asked: Option<T>,
    limit: T,
    warnings: &mut Vec<String>,
) -> T {
    if asked.is_some_and(|asked| asked > limit) {
        warnings.push(format!("{field} was lowered to the user's limit, {limit:?}."));
    }
    asked.filter(|asked| *asked < limit).unwrap_or(limit)
}
