//! From a request to a plan. Whatever can be refused is refused here, before any launch.

mod error;
pub mod items;
pub mod layout;
pub mod paths;
pub mod placeholders;
mod portable;
pub mod programs;
pub mod prompt;
mod roles;
pub mod rounds;
pub mod screening;
pub mod verify;

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use self::error::PlanError;
use self::placeholders::Placeholders;
pub use self::portable::PortablePlan;
pub use self::roles::Roles;
use crate::agent::catalog::Catalog;
use crate::agent::spec::{AgentSpec, masker_for};
use crate::config::Settings;
use crate::domain::Access;
use crate::domain::item::Item;
use crate::domain::layout::Layout;
use crate::domain::mask::Masker;
use crate::domain::request::TaskSpec;
use crate::domain::schema::ResultSchema;
use crate::domain::text::shorten;
use crate::store::StoreError;
use crate::store::event::{AgentSummary, Pass};

/// An agent, and the model that the call names for it.
pub type Pairing = (String, Option<String>);

pub struct Plan {
    /// With its agent named, and any credential in it masked.
    pub work: TaskSpec,
    pub agents: BTreeMap<String, AgentSpec>,
    pub max_parallel: usize,
    pub timeout: Duration,
    pub masker: Masker,
    pub warnings: Vec<String>,
    /// Each that may be launched.
    pub pairings: BTreeSet<Pairing>,
    pub roles: Roles,
    pub max_cost_usd: Option<f64>,
}

impl Plan {
    /// The plan for launching these items of an earlier run.
    pub fn new(
        work: TaskSpec,
        columns: &[String],
        items: impl Iterator<Item = Result<impl Borrow<Item>, StoreError>>,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Result<Self, PlanError> {
        let mut count = 0;
        let items = items.inspect(|_| count += 1);
        let mut plan = Self::resolve(work, columns, items, settings, catalog)?;
        check_launches(count, settings)?;
        Placeholders::new(columns).check(&plan.work, &mut plan.warnings)?;
        Ok(plan)
    }

    /// The plan for a new run. Items are stored, so a credential in one is masked, for the
    /// subagent too.
    pub fn for_table(
        work: TaskSpec,
        table: &mut items::Table,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Result<Self, PlanError> {
        check_launches(table.selected, settings)?;
        if let Some(typed) = &work.output_file {
            paths::output_file(typed, &settings.project, table.refreshes.as_deref())?;
        }
        let mut plan =
            Self::resolve(work, &table.columns, table.items.iter().map(Ok), settings, catalog)?;
        // Before anything that quotes a column's name.
        table.screen(&plan.masker)?;
        Placeholders::new(&table.columns).check(&plan.work, &mut plan.warnings)?;
        plan.warnings.append(&mut table.warnings);
        let (rest, limit) =
            (table.items.len().saturating_sub(table.selected), settings.limits.max_items);
        if rest > limit {
            plan.warnings.push(format!(
                "The other {rest} items are more than max_items, so a retry needs `only`, with up to {limit} at a time."
            ));
        }
        Ok(plan)
    }

    fn resolve(
        mut work: TaskSpec,
        columns: &[String],
        items: impl Iterator<Item = Result<impl Borrow<Item>, StoreError>>,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Result<Self, PlanError> {
        let mut warnings = Vec::new();
        let placeholders = Placeholders::new(columns);
        if let Some(schema) = &work.result_schema {
            ResultSchema::new(schema)?;
        }
        if work.verify_all.as_ref().is_some_and(|command| placeholders.are_used_by(command)) {
            return Err(PlanError::PlaceholderInVerifyAll);
        }
        let default_agent = catalog.default_name();
        work.agent = Some(work.agent.or(default_agent).ok_or_else(|| catalog.no_default())?);
        let mut pairings = BTreeSet::new();
        for item in items {
            pairings.insert(placeholders.agent_and_model(&work, item?.borrow()));
        }
        let access = access_for(&work, settings)?;
        pairings
            .iter()
            .try_for_each(|(name, _)| screening::check_agent(name, catalog, settings))?;
        let roles = Roles::fill(&mut pairings, &work, &placeholders, settings, catalog)?;
        let (limit, least) = (settings.limits.combine_bytes.get(), rounds::least_limit(&work));
        if work.combine.is_some() && limit < least {
            return Err(PlanError::NoRoomToCombine { limit, least });
        }
        let mut agents = BTreeMap::new();
        for (name, _) in &pairings {
            if !agents.contains_key(name) {
                let agent = AgentSpec::resolve(
                    name,
                    catalog.config(name)?,
                    access,
                    settings,
                    &mut warnings,
                )?;
                check_restriction(name, &agent, &work, settings, &mut warnings)?;
                // On a node, the worker does these checks.
                if !agent.is_remote() {
                    agent.locate()?;
                    warnings.extend(agent.check_confinement(name)?);
                    warnings.extend(agent.missing_writable_paths().iter().map(|path| format!("{name} cannot write to {path}, which is in `writable` but does not exist. Create it.")));
                }
                agents.insert(name.clone(), agent);
            }
        }
        let mut unpriced = BTreeSet::new();
        for (name, model) in &pairings {
            let Some(agent) = agents.get_mut(name) else { continue };
            agent.learn_prices(model.as_deref());
            unpriced.extend((!agent.can_tell_cost(model.as_deref())).then_some(name));
        }
        if let Some(name) = unpriced.first().filter(|_| work.max_cost_usd.is_some()) {
            return Err(PlanError::UnknownCost(name.to_string()));
        }
        for name in unpriced.into_iter().filter(|_| settings.limits.max_cost_usd.is_some()) {
            warnings.push(format!("max_cost_usd may not hold for {name}, whose cost is not known beforehand. Give it `prices`, or set max_tokens."));
        }
        let masker = masker_for(&agents)?;
        let limits = &settings.limits;
        let mut plan = Self {
            max_parallel: capped(
                "max_parallel",
                work.max_parallel,
                limits.max_parallel.get(),
                &mut warnings,
            ),
            timeout: capped(
                "timeout_seconds",
                work.timeout_seconds.map(Duration::from_secs),
                limits.timeout,
                &mut warnings,
            ),
            max_cost_usd: match limits.max_cost_usd {
                Some(limit) => {
                    Some(capped("max_cost_usd", work.max_cost_usd, limit, &mut warnings))
                }
                None => work.max_cost_usd,
            },
            work,
            roles,
            agents,
            masker,
            warnings,
            pairings,
        };
        // Before a refusal can quote a model's name.
        plan.refuse_credentials_in_arguments()?;
        for (name, model) in &plan.pairings {
            let agent = &plan.agents[name];
            check_model(name, agent, model.as_deref())?;
            let model = model.as_deref().or(agent.model.as_deref());
            agent.check_vendor(model).map_err(|error| error.of(name))?;
        }
        if plan.needs_workspaces() {
            settings.check_reach(&settings.project, "copy")?;
        }
        if plan.work.edit {
            plan.warnings
                .extend(paths::idle_protect_warning(&plan.work.protect, &settings.project));
        }
        Ok(plan)
    }

    /// The task is stored and the model goes into argv, so neither may hold a key.
    fn refuse_credentials_in_arguments(&self) -> Result<(), PlanError> {
        let arguments = serde_json::to_vec(&(&self.work, &self.pairings))?;
        let found = self.masker.find(&arguments);
        found.map_or(Ok(()), |name| Err(PlanError::CredentialInArguments(name.into())))
    }

    /// A follow-up is held to what a task is.
    pub fn check_follow_up(&mut self, message: &str, columns: &[String]) -> Result<(), PlanError> {
        if let Some(name) = self.masker.find(message.as_bytes()) {
            return Err(PlanError::CredentialInArguments(name.into()));
        }
        // It need not name any column, since its subagent knows the item.
        let task = Some(format!("{{{{{}}}}}{message}", placeholders::WHOLE_ITEM));
        Placeholders::new(columns)
            .check(&TaskSpec { task, ..TaskSpec::default() }, &mut self.warnings)
    }

    /// Takes in the agents of a plan for other items of the same pass.
    pub fn absorb(&mut self, other: Self) -> Result<(), PlanError> {
        self.agents.extend(other.agents);
        self.pairings.extend(other.pairings);
        self.roles.absorb(other.roles);
        self.masker = masker_for(&self.agents)?;
        for warning in other.warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        Ok(())
    }

    pub fn needs_workspaces(&self) -> bool {
        self.work.edit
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
        let summary = |(name, model): &Pairing| {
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
            work: self.work.clone(),
            only,
            max_parallel: self.max_parallel,
            setups: self.roles.setups.clone(),
            layouts: self.layouts(),
            description_variant: variant.to_owned(),
            agents: self.pairings.iter().take(20).map(summary).collect(),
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

/// The indexes that a call covers.
pub fn selected(only: &[usize], total: usize) -> Vec<usize> {
    if only.is_empty() { (0..total).collect() } else { only.to_vec() }
}

pub fn check_indexes(only: &[usize], total: usize) -> Result<(), PlanError> {
    let missing = only.iter().find(|index| **index >= total);
    missing.map_or(Ok(()), |&index| Err(PlanError::NoSuchItem { index, total }))
}

/// `max_items` bounds what one call may spend, not what a run may hold.
pub fn check_launches(count: usize, settings: &Settings) -> Result<(), PlanError> {
    let limit = settings.limits.max_items;
    if count > limit { Err(PlanError::TooManyLaunches { limit, count }) } else { Ok(()) }
}

pub fn not_allowed(field: &'static str, needed: Access) -> PlanError {
    PlanError::NotAllowed { field, needed }
}

fn access_for(work: &TaskSpec, settings: &Settings) -> Result<Access, PlanError> {
    let allowed = settings.limits.allow;
    if work.edit && allowed < Access::Edit {
        return Err(not_allowed("edit", Access::Edit));
    }
    if work.verify.is_some() && allowed < Access::Run {
        return Err(not_allowed("verify", Access::Run));
    }
    if work.verify_all.is_some() && allowed < Access::Run {
        return Err(not_allowed("verify_all", Access::Run));
    }
    if work.verify_all.is_some() && !work.edit {
        return Err(PlanError::NothingToCheck);
    }
    if work.edit && work.items_per_subagent() > 1 {
        return Err(PlanError::BatchedEdits);
    }
    if work.hold && !work.edit {
        return Err(PlanError::NothingToHold);
    }
    paths::check_protect(&work.protect, &settings.project)?;
    Ok(if work.edit { allowed } else { Access::Read })
}

fn check_restriction(
    name: &str,
    agent: &AgentSpec,
    work: &TaskSpec,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<(), PlanError> {
    if !agent.is_unrestricted() {
        return Ok(());
    }
    if settings.limits.allow < Access::Run {
        return Err(PlanError::Unrestricted(name.into()));
    }
    warnings.extend(agent.warning_of_cut_answers(name));
    if !work.edit {
        warnings.push(format!("{name} has no read-only mode: it can write and run commands, so it works in a throwaway copy of the project."));
    }
    Ok(())
}

fn check_model(name: &str, agent: &AgentSpec, model: Option<&str>) -> Result<(), PlanError> {
    // A model's name goes into argv and into the CLI's config, where it must stay a name.
    let is_name = |model: &str| {
        model.len() <= 200
            && !model.starts_with('-')
            && model.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@+~[]".contains(c))
    };
    match model {
        Some(model) if !is_name(model) => Err(PlanError::NotAModel(shorten(model, 80).into())),
        None if agent.model.is_none()
            && agent.preset.as_ref().is_some_and(|preset| preset.needs_model) =>
        {
            Err(PlanError::NoModel(name.into()))
        }
        _ => Ok(()),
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
