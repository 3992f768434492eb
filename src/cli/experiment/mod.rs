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
    #[command(flatten)]
    Records(report::Command),
}

pub fn experiment(command: Command, location: &Location) -> Success {
    match command {
        Command::Init(args) => run::init(&args),
        Command::Run(args) => run::run(&args, location.settings()?),
        Command::Records(command) => report::run(command),
    }
}
