//! The built-in agent: a program of its own, which takes a prompt on stdin like any subagent.
//!
//! The agent does one thing at a time, so that hundreds can run at once.

pub mod api;
mod call;
mod conversation;
mod ending;
mod error;
mod fallback;
pub mod mcp_session;
mod model;
pub mod response;
mod servers;
mod tools;

use std::io;
use std::path::PathBuf;

use self::conversation::Conversation;
pub use self::error::BuiltinError;
use self::error::{parse_json, read_json};
use self::model::Model;
use self::servers::{Role, Servers};
use self::tools::Toolbox;
use crate::agent::builtin_settings::{BuiltinSettings, key_variable};
use crate::domain::attachment::Attachment;
use crate::sys::process;

pub const COMMAND: &str = "__builtin";

const SYSTEM_PROMPT: &str = include_str!("../../prompts/builtin.md");

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    model: String,
    #[arg(long)]
    base_url: String,
    #[arg(long, value_delimiter = ',')]
    tools: Vec<String>,
    /// Variables that no command or server may inherit
    #[arg(long, value_delimiter = ',')]
    withhold: Vec<String>,
    #[arg(long)]
    tuning: String,
    /// How much of the prompt's start other items have too
    #[arg(long, default_value_t)]
    shared_bytes: usize,
    #[arg(long)]
    schema: Option<PathBuf>,
    /// An image or a PDF to send with the prompt
    #[arg(long)]
    attach: Vec<PathBuf>,
    /// A file of earlier messages, to go on from and add to
    #[arg(long)]
    conversation: Option<PathBuf>,
    /// Servers whose tools are offered too, when this is an experiment's host
    #[arg(long)]
    mcp_config: Option<PathBuf>,
    /// Servers whose tools are offered under their server's name, when this is a subagent
    #[arg(long)]
    servers: Option<PathBuf>,
    /// End after the model's first reply
    #[arg(long)]
    first_turn_only: bool,
}

pub fn run(args: &Args) -> Result<(), BuiltinError> {
    let settings: BuiltinSettings = parse_json("--tuning", args.tuning.as_bytes())?;
    let key_name = key_variable(settings.api);
    let names = args.withhold.iter().map(String::as_str).chain([key_name]);
    let secrets: servers::Secrets =
        names.filter_map(|name| Some((name.to_owned(), process::take_variable(name)?))).collect();
    let prompt = io::read_to_string(io::stdin())?;
    let servers = match (&args.mcp_config, &args.servers) {
        (Some(config), _) if args.first_turn_only => {
            Servers::start(config, &secrets, Role::RecordingHost)?
        }
        (Some(config), _) => Servers::start(config, &secrets, Role::Host)?,
        (None, Some(config)) => Servers::start(config, &secrets, Role::Subagent)?,
        (None, None) => Servers::default(),
    };
    let toolbox = Toolbox::new(&args.tools, servers, settings.hidden.clone())?;
    // A project's rules are about changing it, and would be paid for on each row of a table.
    let follows_rules = toolbox.can_change_files() || args.mcp_config.is_some();
    let rules = if follows_rules { toolbox.rules() } else { None };
    let system = [Some(SYSTEM_PROMPT.trim_end()), toolbox.instructions(), rules.as_deref()];
    let system = system.into_iter().flatten().collect::<Vec<_>>().join("\n\n");
    let schema = args.schema.as_ref().map(|path| read_json("--schema", path)).transpose()?;
    let messages = match &args.conversation {
        Some(path) if path.exists() => read_json("--conversation", path)?,
        _ => Vec::new(),
    };
    let model = Model::new(&args.base_url, &args.model, secrets.get(key_name).cloned(), settings)?;
    let first_turn_only = args.first_turn_only;
    let conversation = Conversation { model, toolbox, system, schema, first_turn_only, messages };
    let mut attachments = Vec::new();
    for path in &args.attach {
        let format = path.extension().unwrap_or_default().to_string_lossy().into_owned();
        attachments.push(Attachment { format, bytes: std::fs::read(path)? });
    }
    let message = conversation.model.protocol.opening(&prompt, args.shared_bytes, &attachments);
    Ok(conversation.run(message, args.conversation.as_deref())?)
}
