//! `experiment`: measuring whether agents call the tool.

mod report;
mod run;

use super::{Location, Success};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a plan to start from
    Init(run::InitArgs),
    /// Run a plan's trials, or resume them
    Run(run::RunArgs),
    /// Show call rates, intervals and tests from an experiment's records
    Report(report::ReportArgs),
    /// Flag trials as invalid, by appending to the records
    Invalidate(report::InvalidateArgs),
}

pub fn experiment(command: Command, location: &Location) -> Success {
    match command {
        Command::Init(args) => run::init(&args),
        Command::Run(args) => run::run(&args, location.settings()?),
        Command::Report(args) => report::report(&args).map(|()| true),
        Command::Invalidate(args) => report::invalidate(args).map(|()| true),
    }
}
