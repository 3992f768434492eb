//! `experiment init` and `experiment run`.

use std::io::Write;
use std::path::PathBuf;

use serde_json::Value;

use crate::agent::environment::is_installed;
use crate::cli::run::progress_bar;
use crate::cli::{CliError, Success, block_on, say};
use crate::config::Settings;
use crate::domain::refusal::Refusal;
use crate::domain::text::one_line;
use crate::experiment::bundled::PLANS;
use crate::experiment::plan::Plan;
use crate::experiment::records::Fields;
use crate::experiment::runner::{self, Ending};
use crate::experiment::schedule::Schedule;
use crate::hosts::{BUILTIN, HOSTS, Host, measurable};
use crate::sys::signals;

const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
pub struct InitArgs {
    /// Where to write the plan
    #[arg(default_value = "plan.toml")]
    file: PathBuf,
    /// Which bundled plan
    #[arg(long, default_value = PLANS[0].0, value_parser = PLANS.map(|(name, _)| name))]
    plan: String,
    /// The hosts to measure [default: those on PATH]
    #[arg(long, value_delimiter = ',')]
    host: Vec<String>,
    /// Their model
    #[arg(long)]
    model: Option<String>,
    /// Their endpoint, in place of a key
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// The plan file
    plan: PathBuf,
    /// Show how many trials would run, and run none
    #[arg(long)]
    dry_run: bool,
    /// Also run again each trial that has only invalid records
    #[arg(long)]
    redo_invalid: bool,
}

pub fn init(args: &InitArgs) -> Success {
    let find = |name: &String| {
        measurable().find(|host| host.name == name).ok_or_else(|| {
            let names: Vec<_> = measurable().map(|host| host.name).collect();
            let cause = format!("{name:?} is not a host that an experiment can run");
            Refusal::new("host", cause, format!("Use one of {}.", names.join(", ")))
        })
    };
    let mut hosts: Vec<&Host> = args.host.iter().map(find).collect::<Result<_, _>>()?;
    if hosts.is_empty() {
        let installed = measurable().filter(|host| is_installed(host.name));
        hosts.extend(installed.filter(|host| host.name != BUILTIN.name));
    }
    if hosts.is_empty() {
        hosts.extend(HOSTS.first());
    }
    let mut text =
        PLANS.iter().find(|(name, _)| *name == args.plan).map_or("", |(_, text)| text).to_owned();
    for host in hosts {
        text += &format!("\n[hosts.{}]\n", host.name);
        text += &match args.model.as_deref() {
            Some(model) => format!("model = {}\n", Value::from(model)),
            None => "# model = \"…\"\n".into(),
        };
        let keys = host.trial_preset().map_err(Refusal::internal)?.keys;
        text += &match (args.base_url.as_deref(), keys.first()) {
            (None, Some(key)) => format!("credentials.{key} = {{ env = \"{key}\" }}\n"),
            (url, _) => format!("base_url = {}\n", Value::from(url.unwrap_or_default())),
        };
    }
    let shown = args.file.display();
    std::fs::File::create_new(&args.file)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| {
            Refusal::new("FILE", format!("cannot create {shown}: {error}"), "Name a new file.")
        })?;
    say(&format!("Wrote {shown}. Check its hosts and models, then run: parallel-subagents experiment run {shown} --dry-run")).map(|()| true)
}

pub fn run(args: &RunArgs, settings: Settings) -> Success {
    let plan = Plan::load(&args.plan)?;
    let _lock = if args.dry_run { None } else { Some(runner::lock(&plan)?) };
    let schedule = Schedule::of(&plan, args.redo_invalid)?;
    schedule.torn_lines.iter().try_for_each(|line| {
        say(&format!("Warning: record line {line} was cut short, and is skipped."))
    })?;
    say(&format!(
        "{} trials (conditions: {}, repetitions: {}). {} to run, for up to {:?} each.",
        schedule.total,
        plan.conditions(),
        plan.repetitions,
        schedule.due.len(),
        plan.time_limit,
    ))?;
    if args.dry_run && schedule.is_seed_drawn {
        return say("The order is drawn when they run. Set `seed` to fix it now.").map(|()| true);
    }
    say(&format!("The order is that of seed {}.", schedule.seed))?;
    if args.dry_run {
        let (shown, rest) = schedule.due.split_at(schedule.due.len().min(MAX_LISTED));
        shown.iter().try_for_each(|trial| say(&format!("  {}", trial.id)))?;
        if !rest.is_empty() {
            say(&format!("{} more follow.", rest.len()))?;
        }
        return Ok(true);
    }
    let records = plan.records.clone();
    let bar = progress_bar(schedule.due.len());
    let mut invalid = 0;
    let on_record = |record: &Fields| {
        let text = |key: &str| record.get(key).and_then(Value::as_str).unwrap_or_default();
        let result = match record.get("calls") {
            Some(calls) => format!(
                "calls {}, launched {}, completed {}",
                calls["total"], calls["launched"], calls["completed"]
            ),
            None => format!("invalid, {}: {}", text("defect"), one_line(text("detail"), 300)),
        };
        invalid += usize::from(!text("defect").is_empty());
        // A closed pipe is no reason to waste the trials that are under way.
        let _ = bar.suspend(|| say(&format!("{}: {result}", text("trial_id"))));
        bar.inc(1);
    };
    let ending = block_on(async {
        let stop = signals::stop_requested()?;
        Ok::<_, CliError>(runner::run(plan, schedule, settings, stop, on_record).await?)
    })??;
    bar.finish_and_clear();
    match ending {
        Ending::Finished => {}
        Ending::Stopped => say("Stopped. The same command resumes it.")?,
        Ending::KeptFailing => say("Stopped, because trial after trial was invalid.")?,
    }
    if invalid > 0 {
        say(&format!("Invalid trials: {invalid}. Once the cause is fixed, add --redo-invalid."))?;
    }
    say(&format!("Next: parallel-subagents experiment report {}", records.display()))?;
    Ok(ending == Ending::Finished && invalid == 0)
}
