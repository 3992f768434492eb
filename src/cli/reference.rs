//! Files that describe the program to other programs: a shell, `man` and an editor.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Success};
use crate::config::{self, PROGRAM};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a completion script for your shell
    #[command(
        after_help = "Example:\n  parallel-subagents completions bash > ~/.local/share/bash-completion/completions/parallel-subagents"
    )]
    Completions { shell: Shell },
    /// Print the man page
    #[command(after_help = "Example:\n  parallel-subagents man | man -l -")]
    Man,
    /// Print the JSON Schema of the config file
    Schema,
}

/// The text is built whole before it is printed, because the generators panic on a closed pipe.
pub fn print(command: Command) -> Success {
    let mut text = Vec::new();
    match command {
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut public(), PROGRAM, &mut text)
        }
        Command::Man => man_page(&mut text)?,
        Command::Schema => writeln!(text, "{:#}", config::schema())?,
    }
    Ok(io::stdout().write_all(&text).map(|()| true)?)
}

/// The completion generators would offer hidden commands too.
fn public() -> clap::Command {
    let all = Cli::command();
    clap::Command::new(PROGRAM)
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

/// One page for all commands, since `cargo install` installs no file but the binary.
fn man_page(out: &mut Vec<u8>) -> io::Result<()> {
    let mut top = Cli::command().disable_help_subcommand(true);
    top.build();
    let page = clap_mangen::Man::new(top.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    writeln!(out, ".SH COMMANDS")?;
    top.get_subcommands().try_for_each(|command| describe(command, "", out))?;
    writeln!(out, ".SH NOTES\n.nf\n{}\n.fi", verbatim(super::help::TOP))
}

fn describe(command: &clap::Command, parent: &str, out: &mut Vec<u8>) -> io::Result<()> {
    let name = format!("{parent}{}", command.get_name());
    if command.has_subcommands() {
        return command
            .get_subcommands()
            .try_for_each(|inner| describe(inner, &format!("{name} "), out));
    }
    if command.is_hide_set() {
        return Ok(());
    }
    let help = command.clone().render_help().to_string();
    writeln!(out, ".SS \"{name}\"\n.nf\n{}\n.fi", verbatim(&help))
}

fn verbatim(text: &str) -> String {
    let line = |line: &str| {
        format!("\\&{}", line.replace('\\', "\\e").replace('-', "\\-").replace('…', "..."))
    };
    text.trim_end().lines().map(line).collect::<Vec<_>>().join("\n")
}
