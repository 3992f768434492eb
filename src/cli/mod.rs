//! Commands for people. `serve` is the default, since hosts start the bare program.

mod demo;
mod describe;
mod doctor;
mod dry_run;
mod experiment;
mod help;
mod inspect;
mod install;
mod next_commands;
mod reference;
mod run;
mod stable_path;
mod table;

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::acp;
use crate::agent::preset;
use crate::builtin;
use crate::config::{ConfigError, PROGRAM, Settings};
use crate::domain::refusal::Refusal;
use crate::domain::request::Action;
use crate::domain::text::printable;
use crate::experiment::ExperimentError;
use crate::hosts::install::InstallError;
use crate::mcp::listing::VariantError;
use crate::mcp::mock_server;
use crate::mcp::server::{self, ServeError};
use crate::plan::screening;
use crate::run::detached_process;
use crate::sys::logging;

/// Bad usage, a broken config or a refused request. 1 is for work that did not all succeed.
const EXIT_REFUSED: u8 = 2;

#[derive(Parser)]
#[command(name = PROGRAM, version, about, after_help = help::TOP)]
struct Cli {
    #[command(flatten)]
    location: Location,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Clone, clap::Args)]
struct Location {
    /// The config file [default: PARALLEL_CONFIG, else ~/.config/parallel-subagents/config.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder that subagents work on [default: the working directory]
    #[arg(long, global = true, value_name = "DIR")]
    project: Option<PathBuf>,
}

impl Location {
    fn settings(&self) -> Result<Settings, ConfigError> {
        Settings::load(self.config.as_deref(), self.project.as_deref())
    }
}

#[derive(Subcommand)]
enum Command {
    /// Serve the tool over MCP on stdio (the default)
    Serve,
    /// Run a task on items from the terminal
    #[command(after_help = help::RUN)]
    Run(Box<run::RunArgs>),
    /// Run what an earlier run did not complete, with any corrected arguments
    #[command(after_help = help::RETRY)]
    Retry(Box<run::RetryArgs>),
    /// Send --task as a follow-up to the subagents of an earlier run
    Continue(Box<run::RetryArgs>),
    /// Run an earlier run's source again, and launch only what changed
    Refresh(Box<run::RetryArgs>),
    /// Turn an earlier run's results into one answer
    Combine(run::CombineArgs),
    /// Let a run go on in a process of its own
    Detach(Box<run::RetryArgs>),
    /// Stop a run or some of its items, whichever process owns it
    Cancel(run::EarlierArgs),
    /// Merge a run's held edits into the working tree
    Apply(run::ApplyArgs),
    /// Take a run's applied edits back, keeping later edits of yours
    Undo(run::EarlierArgs),
    /// Drop a run's held and unapplied edits
    Discard(run::EarlierArgs),
    #[command(flatten)]
    Inspect(inspect::Command),
    /// Add the server to a host's config
    #[command(after_help = help::INSTALL)]
    Install(Box<install::InstallArgs>),
    /// Remove the server, its approval and its rule from a host's files
    Uninstall(install::TargetArgs),
    /// Find out why the tool is not called, or failing
    #[command(after_help = help::DOCTOR)]
    Doctor(doctor::DoctorArgs),
    #[command(name = doctor::AGENTS_COMMAND, hide = true)]
    CheckAgents { host: String },
    /// Measure whether agents call the tool
    #[command(subcommand, after_help = help::EXPERIMENT)]
    Experiment(experiment::Command),
    #[command(name = mock_server::COMMAND, hide = true)]
    MockServer { spec: PathBuf },
    /// Show the tool as a model sees it
    Describe(describe::DescribeArgs),
    /// Call the real server on six bundled memos
    Demo(demo::DemoArgs),
    /// Print a bundled preset, as a start for your own `preset_file`
    Preset {
        #[arg(value_parser = preset::names())]
        name: String,
    },
    #[command(flatten)]
    Reference(reference::Command),
    #[command(name = demo::AGENT_COMMAND, hide = true)]
    DemoAgent,
    #[command(name = builtin::COMMAND, hide = true)]
    Builtin(builtin::Args),
    #[command(name = crate::agent::acp::COMMAND, hide = true)]
    Acp(acp::Args),
    #[command(name = detached_process::STARTER_COMMAND, hide = true)]
    StartOwner,
    #[command(name = detached_process::COMMAND, hide = true)]
    Owner,
}

#[derive(Debug, thiserror::Error)]
enum CliError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Variant(#[from] VariantError),
    #[error(transparent)]
    Serve(#[from] ServeError),
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error(transparent)]
    Experiment(#[from] ExperimentError),
    #[error(transparent)]
    Builtin(#[from] builtin::BuiltinError),
    #[error(transparent)]
    Mcp(#[from] builtin::mcp_session::McpError),
    #[error(transparent)]
    Refused(Refusal),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl<E: Into<Refusal>> From<E> for CliError {
    fn from(error: E) -> Self {
        Self::Refused(error.into())
    }
}

/// Whether all that was asked for succeeded.
type Success = Result<bool, CliError>;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::init(&std::env::var("PARALLEL_LOG").unwrap_or_default());
    let location = cli.location.clone();
    let items = match &cli.command {
        Some(Command::Run(args)) => args.items.clone(),
        _ => Vec::new(),
    };
    match dispatch(cli) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(CliError::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(CliError::Refused(refusal)) => {
            fail(&without_secrets(refusal, items, &location).to_string())
        }
        Err(error) => fail(&error.to_string()),
    }
}

/// A refusal may quote the command line, and the user may have typed a key there.
fn without_secrets(refusal: Refusal, items: Vec<String>, location: &Location) -> Refusal {
    let Ok(settings) = location.settings() else { return refusal };
    let items = HashSet::<String>::from_iter(items);
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let quotable: Vec<_> = words.filter(|word| !items.contains(word)).collect();
    screening::refusal(refusal, quotable.join("\n").as_bytes(), &settings)
}

pub fn fail(message: &str) -> ExitCode {
    // With stderr closed, the exit code is all that can be said.
    let _ = writeln!(io::stderr(), "{PROGRAM}: {}", printable(message));
    ExitCode::from(EXIT_REFUSED)
}

fn dispatch(Cli { location, command }: Cli) -> Success {
    match command.unwrap_or(Command::Serve) {
        Command::Serve => Ok(block_on(server::serve(location.settings()?))?.map(|()| true)?),
        Command::Run(args) => run::run(*args, location.settings()?),
        Command::Retry(args) => run::go_on(Action::Retry, *args, &location),
        Command::Continue(args) => run::go_on(Action::Continue, *args, &location),
        Command::Refresh(args) => run::go_on(Action::Refresh, *args, &location),
        Command::Combine(args) => run::combine(args, &location),
        Command::Detach(args) => run::go_on(Action::Detach, *args, &location),
        Command::Discard(args) => run::take_back(Action::Discard, args, &location),
        Command::Cancel(args) => run::take_back(Action::Cancel, args, &location),
        Command::Apply(args) => run::apply(args, &location),
        Command::Undo(args) => run::take_back(Action::Undo, args, &location),
        Command::Inspect(command) => inspect::inspect(command, &location.settings()?),
        Command::Install(args) => install::install(&args, location.settings()?),
        Command::Uninstall(args) => install::uninstall(&args, &location.settings()?),
        Command::Doctor(args) => doctor::doctor(&args, &location),
        Command::CheckAgents { host } => doctor::report_agents(&location.settings()?, &host),
        Command::Experiment(command) => experiment::experiment(command, &location),
        Command::MockServer { spec } => Ok(block_on(mock_server::serve(&spec))?.map(|()| true)?),
        Command::Describe(args) => describe::describe(&args, &location.settings()?),
        Command::Demo(args) => demo::demo(&args, &location),
        Command::Preset { name } => {
            say(preset::source(&name).unwrap_or_default().trim_end()).map(|()| true)
        }
        Command::Reference(command) => reference::print(command),
        Command::StartOwner => Ok(detached_process::start().map(|()| true)?),
        Command::Owner => {
            let settings = location.settings().map_err(|error| error.to_string());
            Ok(block_on(detached_process::serve(settings))?.map(|()| true)?)
        }
        Command::DemoAgent => demo::agent(),
        Command::Acp(args) => std::process::exit(block_on(acp::run(&args))??),
        Command::Builtin(args) => Ok(builtin::run(&args).map(|()| true)?),
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A credential command that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(result)
}

/// Prints a line, less any characters that could drive the terminal.
fn say(text: &str) -> Result<(), CliError> {
    Ok(writeln!(io::stdout(), "{}", printable(text))?)
}

fn say_json(value: &impl serde::Serialize) -> Result<(), CliError> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value).map_err(io::Error::from)?)?)
}
