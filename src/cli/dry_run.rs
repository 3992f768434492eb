//! `run --dry-run`: the plan, with nothing launched or stored.

use serde_json::json;

use super::{Success, block_on, say, say_json};
use crate::agent::catalog::Catalog;
use crate::config::Settings;
use crate::domain::item::Item;
use crate::domain::refusal::Refusal;
use crate::domain::request::{NewRun, Request, Source};
use crate::domain::text::cut_middle;
use crate::plan::content;
use crate::plan::placeholders::Placeholders;
use crate::plan::{self, Plan, items, layout, prompt};
use crate::run::{Context, blocking, list_items};
use crate::store::runs::RunStore;

pub fn show(request: Request, settings: &Settings, json: bool) -> Success {
    let Request::New(NewRun { source, spec, only, .. }) = request else {
        return Err(Refusal::internal("a dry run needs items").into());
    };
    let own_cli = spec.agent.clone();
    let (mut table, plan) = if let Source::Command(command) = source {
        let settings = settings.clone();
        let only = only.clone();
        let listed = block_on(blocking(move || {
            let store = RunStore::new(&settings.state_dir);
            let catalog = Catalog::new(&settings, own_cli.as_deref());
            list_items(
                &Context { settings: &settings, store: &store, catalog },
                &command,
                spec,
                &only,
                None,
            )
        }))??;
        (listed.table, listed.plan)
    } else {
        let mut table =
            items::load(items::resolve(source, settings, None)?, &spec, &only, settings)?;
        let catalog = Catalog::new(settings, own_cli.as_deref());
        let plan = Plan::for_table(spec, &mut table, settings, &catalog)?;
        (table, plan)
    };
    let indexes = plan::selected(&only, table.items.len());
    table.stamp_files(settings);
    let placeholders = Placeholders::new(&table.columns);
    let spec_for = |item: &Item| {
        let agent = plan.agents.get(&placeholders.agent_and_model(&plan.spec, item).0);
        content::for_agent(&plan.spec, agent, &placeholders, item)
    };
    let prompts = indexes.chunks(plan.spec.items_per_subagent()).map(|batch| match *batch {
        [index] => {
            let item = &table.items[index];
            let layout = plan.layout_of(&placeholders.agent_and_model(&plan.spec, item).0);
            (index, layout::first_prompt(layout, &spec_for(item), &placeholders, item).text)
        }
        _ => {
            let line = |at: &usize| {
                prompt::batch_line(
                    &spec_for(&table.items[*at]),
                    &placeholders,
                    *at,
                    &table.items[*at],
                )
            };
            (
                batch[0],
                prompt::batch_preamble(&plan.spec) + &batch.iter().map(line).collect::<String>(),
            )
        }
    });
    let tokens = |bytes: u64| (bytes as f64 * prompt::TOKENS_PER_BYTE).ceil() as u64;
    let in_prompts = tokens(prompts.clone().map(|(_, prompt)| prompt.len() as u64).sum());
    let in_files = tokens(indexes.iter().map(|index| table.items[*index].file_bytes()).sum());
    let agents: Vec<_> = plan.agents.keys().cloned().collect();
    if json {
        let prompts: Vec<_> =
            prompts.map(|(index, prompt)| json!({ "index": index, "prompt": prompt })).collect();
        let total = table.items.len();
        say_json(
            &json!({ "total": total, "source": table.reading, "columns": table.columns, "agents": agents, "input_tokens": in_prompts + in_files, "warnings": plan.warnings, "items": prompts }),
        )?;
        return Ok(true);
    }
    say(&format!(
        "Dry run: {} of {} items would go to {}, {} at once, for up to {:?} each. Nothing was launched.",
        indexes.len(),
        table.items.len(),
        agents.join(", "),
        plan.max_parallel,
        plan.timeout
    ))?;
    say(&format!(
        "Input tokens: about {in_prompts} in prompts and {in_files} in the files that items name. The agent's own instructions and reading come on top: a pilot, with --only, measures those."
    ))?;
    table.reading.iter().try_for_each(|reading| say(&format!("Source: {reading}.")))?;
    if !table.columns.is_empty() {
        say(&format!("Columns: {}", table.columns.join(", ")))?;
    }
    plan.warnings.iter().try_for_each(|warning| say(&format!("Warning: {warning}")))?;
    prompts.take(1).try_for_each(|(index, prompt)| {
        say(&format!("\nPrompt {index}:\n{}", cut_middle(&prompt, 2000)))
    })?;
    Ok(true)
}
