//! `run`, and the actions on an earlier run: the tool's job, from a terminal.

use indicatif::{ProgressBar, ProgressStyle};

use super::next_commands;
use super::{CliError, Location, Success, block_on, dry_run, say, say_json, table};
use crate::config::{FlagCredentials, Settings};
use crate::domain::counts::RunState;
use crate::domain::request::{Action, Request, TaskSpec};
use crate::reply::{Reply, View, summary_text};
use crate::run::manager::Runs;
use crate::run::request::Draft;
use crate::run::ticket::Ticket;
use crate::store::journal::Journal;
use crate::store::ledger::StatusAndEdits;
use crate::store::runs::RunStore;
use crate::store::views::results;
use crate::store::views::summary::Summary;
use crate::sys::signals;

#[derive(clap::Args)]
pub struct RunArgs {
    /// The items; put `--` before one that starts with a dash
    #[arg(value_name = "ITEM")]
    pub(super) items: Vec<String>,
    /// One item per project file that matches (or folder, with a final /), changed:REF for those that differ from a ref, or 'chunks:SIZE PATTERN' for their pieces
    #[arg(long, value_name = "PATTERN")]
    items_glob: Option<String>,
    /// One item per row of a CSV, TSV, .xlsx, .ods, JSON Lines, JSON or text file, or run:RUN[/FIELD] for a run's results
    #[arg(long, value_name = "FILE")]
    items_file: Option<String>,
    /// One item per file in which this checker has findings, or per line that it prints; with --edit, repeat until none is left
    #[arg(long, value_name = "COMMAND")]
    items_command: Option<String>,
    /// Check everything and show the first prompt, but launch and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Return at once, and let the run go on in a process of its own
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    spec: SpecArgs,
}

#[derive(clap::Args)]
pub struct RetryArgs {
    /// A run's id, or `last`
    run: String,
    #[command(flatten)]
    spec: SpecArgs,
}

#[derive(clap::Args)]
pub struct CombineArgs {
    /// A run's id, or `last`
    run: String,
    /// What to make of the results
    #[arg(value_parser = not_blank)]
    instruction: String,
    /// One of your agents, or a preset [default: the run's]
    #[arg(long, short)]
    agent: Option<String>,
    /// The model [default: the agent's]
    #[arg(long, short)]
    model: Option<String>,
    /// A variable that holds a key for the agent; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    credential: Vec<String>,
    /// The run's spending limit, up to the configured one
    #[arg(long, value_name = "DOLLARS", value_parser = dollars)]
    max_cost_usd: Option<f64>,
    /// Just these indexes, from 0
    #[arg(long, value_delimiter = ',', value_name = "N,…")]
    only: Vec<usize>,
    /// Print the tool's structured reply
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct EarlierArgs {
    /// A run's id, or `last`
    run: String,
    /// Just these indexes, from 0
    #[arg(long, value_delimiter = ',', value_name = "N,…")]
    only: Vec<usize>,
    /// Print the tool's structured reply
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    earlier: EarlierArgs,
    /// Skip the combined check, and land the patches of failed items too
    #[arg(long)]
    force: bool,
    /// Commit the edits to this new branch, and leave the working tree alone
    #[arg(long, value_name = "NAME", value_parser = not_blank)]
    branch: Option<String>,
}

/// What a new run and a retry both take.
#[derive(clap::Args)]
pub struct SpecArgs {
    /// The instruction for every item; {{item}}, {{content}} and {{column}} are filled in
    #[arg(long, short)]
    task: Option<String>,
    /// One of your agents, or a preset
    #[arg(long, short)]
    agent: Option<String>,
    /// The model [default: the agent's]
    #[arg(long, short)]
    model: Option<String>,
    /// A variable that holds a key for the agent; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    credential: Vec<String>,
    /// Subagents at once, up to the configured limit
    #[arg(long, short = 'j', value_name = "N")]
    max_parallel: Option<usize>,
    /// The time for each attempt, up to the configured limit
    #[arg(long, value_name = "N")]
    timeout_seconds: Option<u64>,
    /// Let subagents change files, each in a private workspace
    #[arg(long)]
    edit: bool,
    /// Keep passing edits for `diff` and `apply`
    #[arg(long)]
    hold: bool,
    /// A shell command that decides whether an item succeeded
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
    /// A shell command that the edits must pass together before they land
    #[arg(long, value_name = "COMMAND")]
    verify_all: Option<String>,
    /// The instruction for a second subagent, which must approve each item
    #[arg(long, value_name = "INSTRUCTION")]
    review: Option<String>,
    /// Commit the edits to this new branch, and leave the working tree alone; {{folder}}, {{owner}} or a column gives several
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Files that subagents may not change; may be repeated
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
    /// A JSON Schema that each answer must match
    #[arg(long, value_name = "JSON")]
    result_schema: Option<String>,
    /// The instruction for one more subagent, which turns all results into one answer
    #[arg(long, value_name = "INSTRUCTION")]
    combine: Option<String>,
    /// Items per subagent, in a read-only run
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// The run's spending limit, up to the configured one
    #[arg(long, value_name = "DOLLARS", value_parser = dollars)]
    max_cost_usd: Option<f64>,
    /// A new .csv, .xlsx, .jsonl, .md or .txt file in the project, for all results
    #[arg(long, short, value_name = "FILE")]
    output_file: Option<String>,
    /// Just these indexes, from 0
    #[arg(long, value_delimiter = ',', value_name = "N,…")]
    only: Vec<usize>,
    /// Print the tool's structured reply
    #[arg(long)]
    json: bool,
}

fn not_blank(typed: &str) -> Result<String, &'static str> {
    Some(typed.to_owned()).filter(|text| !text.trim().is_empty()).ok_or("it is blank")
}

fn dollars(typed: &str) -> Result<f64, &'static str> {
    let amount = typed.trim().trim_start_matches('$').parse().ok();
    amount
        .filter(|amount: &f64| amount.is_finite() && *amount > 0.0)
        .ok_or("expected a number above 0")
}

impl SpecArgs {
    fn into_draft(self) -> Draft {
        let spec = TaskSpec {
            task: self.task.filter(|task| !task.is_empty()),
            agent: self.agent,
            model: self.model,
            max_parallel: self.max_parallel.filter(|count| *count > 0),
            timeout_seconds: self.timeout_seconds.filter(|seconds| *seconds > 0),
            result_schema: None,
            output_file: self.output_file,
            edit: self.edit,
            hold: self.hold,
            verify: self.verify.filter(|command| !command.is_empty()),
            verify_all: self.verify_all.filter(|command| !command.is_empty()),
            review: self.review.filter(|instruction| !instruction.trim().is_empty()),
            branch: self.branch.filter(|name| !name.trim().is_empty()),
            protect: self.protect,
            combine: self.combine.filter(|instruction| !instruction.trim().is_empty()),
            batch_size: self.batch_size.filter(|size| *size > 0),
            max_cost_usd: self.max_cost_usd,
        };
        Draft { spec, result_schema: self.result_schema, only: self.only, ..Draft::default() }
    }
}

pub fn run(args: RunArgs, mut settings: Settings) -> Success {
    let json = args.spec.json;
    let credentials = args.spec.credential.clone();
    let draft = Draft {
        items: args.items.into_iter().map(Into::into).collect(),
        items_glob: args.items_glob,
        items_file: args.items_file,
        items_command: args.items_command.filter(|command| !command.trim().is_empty()),
        action: if args.detach { Action::Detach } else { Action::Wait },
        ..args.spec.into_draft()
    };
    // A person at a terminal may name any preset, as a host may use its own CLI.
    let own_cli = draft.spec.agent.clone();
    settings.flag_credentials = FlagCredentials::new(own_cli.clone(), &credentials)?;
    let request = draft.into_request()?;
    if args.dry_run {
        return dry_run::show(request, &settings, json);
    }
    submit_and_show(request, None, own_cli, settings, json).map(|reply| is_success(&reply))
}

/// An action that may launch subagents.
pub fn go_on(action: Action, args: RetryArgs, location: &Location) -> Success {
    let json = args.spec.json;
    let credentials = args.spec.credential.clone();
    let draft = Draft { action, ..args.spec.into_draft() };
    act(&args.run, draft, &credentials, location, json).map(|reply| is_success(&reply))
}

pub fn combine(args: CombineArgs, location: &Location) -> Success {
    let CombineArgs { run, instruction, agent, model, credential, max_cost_usd, only, json } = args;
    let spec =
        TaskSpec { combine: Some(instruction), agent, model, max_cost_usd, ..TaskSpec::default() };
    act(&run, Draft { spec, only, ..Draft::default() }, &credential, location, json)
        .map(|reply| reply.has_summary())
}

/// `cancel`, `undo` or `discard`, which do all that was asked or are refused.
pub fn take_back(action: Action, args: EarlierArgs, location: &Location) -> Success {
    let draft = Draft { action, only: args.only, ..Draft::default() };
    act(&args.run, draft, &[], location, args.json).map(|_| true)
}

pub fn apply(ApplyArgs { earlier, force, branch }: ApplyArgs, location: &Location) -> Success {
    let spec = TaskSpec { branch, ..TaskSpec::default() };
    let draft =
        Draft { action: Action::Apply, only: earlier.only, force, spec, ..Draft::default() };
    act(&earlier.run, draft, &[], location, earlier.json).map(|reply| reply.edits_are_in_order)
}

/// A run that goes on has not failed.
fn is_success(reply: &Reply) -> bool {
    reply.run.state == RunState::Running || reply.is_complete()
}

/// Acts on an earlier run in its own project, from whatever folder.
fn act(
    run: &str,
    draft: Draft,
    credentials: &[String],
    location: &Location,
    json: bool,
) -> Result<Reply, CliError> {
    let mut settings = location.settings()?;
    let journal = Journal::read(&RunStore::new(&settings.state_dir).find(run, &settings.project)?)?;
    settings.project.clone_from(&journal.ledger.header.project);
    settings.is_terminal = true;
    let own_cli = draft.spec.agent.clone().or(journal.ledger.pass.spec.agent.clone());
    settings.flag_credentials = FlagCredentials::new(own_cli.clone(), credentials)?;
    let request = Draft { run_id: Some(journal.id.clone()), ..draft }.into_request()?;
    submit_and_show(request, Some(journal), own_cli, settings, json)
}

/// `journal` is that of the run that the request is about, if it has been read.
fn submit_and_show(
    request: Request,
    journal: Option<Journal>,
    own_cli: Option<String>,
    settings: Settings,
    json: bool,
) -> Result<Reply, CliError> {
    block_on(async {
        let stop_requested = signals::stop_requested()?;
        let runs = Runs::new(settings);
        let mut ticket = match (request, journal) {
            (Request::Earlier(earlier), Some(journal)) => {
                runs.send_command(journal, earlier.command, own_cli).await?
            }
            (request, _) => runs.submit(request, own_cli).await?,
        };
        tokio::select! {
            () = show_progress(&mut ticket) => {}
            () = stop_requested => runs.shut_down().await,
        }
        let reply = Reply::of(&runs, &ticket, View::default()).await?;
        reply.mark_delivered(&runs);
        if json {
            say_json(&reply)?;
        } else {
            show(&reply, &ticket.read(Journal::clone).await?, ticket.states_before.as_deref())?;
            say(&format!("Next: {}", next_commands::text(&reply, &runs.settings)))?;
        }
        Ok(reply)
    })?
}

/// With `before`, only the items that have changed since are listed.
fn show(
    reply: &Reply,
    journal: &Journal,
    before: Option<&[StatusAndEdits]>,
) -> Result<(), CliError> {
    let items = &journal.ledger.items;
    let has_changed = |index: &usize| {
        before.is_none_or(|before| before[*index] != items[*index].status_and_edits())
    };
    if !items.is_empty() {
        table::print_results(journal, (0..items.len()).filter(has_changed).collect())?;
    }
    say(&format!("\n{}", reply.header().join("\n")))?;
    if let Some(summary) = Summary::of(journal)? {
        say(&summary_text(&summary))?;
    }
    // If there is no results file, a warning above has said why.
    results::write_file(journal)
        .map_or(Ok(()), |path| say(&format!("Full results: {}", path.display())))
}

/// Drawn on stderr, and only if that is a terminal.
pub fn progress_bar(total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total as u64).with_style(style);
    if !bar.is_hidden() {
        bar.enable_steady_tick(std::time::Duration::from_millis(500));
    }
    bar
}

async fn show_progress(ticket: &mut Ticket) {
    let bar = progress_bar(0);
    loop {
        let progress = ticket.progress().await;
        if progress.has_ended {
            return;
        }
        bar.set_length(progress.counts.total as u64);
        bar.set_position(progress.counts.settled() as u64);
        bar.set_message(progress.to_string());
    }
}
