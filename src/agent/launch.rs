//! One attempt's command line, environment and private files.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::account::Payer;
use super::deny_rules;
use super::environment::Environment;
use super::mcp_servers::{BRIDGE_COMMAND, SOCKET};
use super::preset::{AttachesBy, Layer, Preset};
use super::relaying::vendor_of;
use super::spec::AgentSpec;
use super::transcript::TranscriptPaths;
use crate::config::{PROGRAM, resolve_path};
use crate::domain::attachment::Attachment;
use crate::domain::layout::{LONG_TEXT_BYTES, Layout};
use crate::domain::{Access, schema, template, wire_name};
use crate::sys::files::{self, StableTempName};

/// Some CLIs tell the model this path ahead of the task, so a new path would spoil a cached prefix.
static STATE_FOLDER: StableTempName = StableTempName::new();

/// What differs from one attempt to the next.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub prompt: &'a str,
    /// What all items' prompts start with. A resumed conversation already holds this text.
    pub shared: &'a str,
    pub attachments: &'a [Attachment],
    pub model: Option<&'a str>,
    pub schema: Option<&'a Value>,
    pub cwd: &'a Path,
    /// The base set, the agent's plain variables and the run's own.
    pub env: &'a Environment,
    /// Where a confined agent may write, besides its own state.
    pub writable: Option<&'a [PathBuf]>,
    /// The files and folders that the agent's tools must not read, whether it is confined or not.
    pub hidden: &'a [PathBuf],
    /// Whether the conversation is to be kept.
    pub is_recorded: bool,
    pub earlier: Option<ResumedSession<'a>>,
}

/// The conversation that an attempt resumes.
#[derive(Clone, Copy)]
pub struct ResumedSession<'a> {
    pub session: Option<&'a str>,
    /// The name of the conversation's first file.
    pub file: &'a str,
}

pub struct Launch<'a> {
    pub args: Vec<String>,
    pub env: Environment,
    pub stdin: Cow<'a, str>,
    /// The CLI's private state, removed on drop.
    pub state: Option<TempDir>,
    /// The state folder, and the other paths that the CLI has to write to.
    pub own_paths: Vec<PathBuf>,
    /// The user's files that the state folder links to.
    pub linked: Vec<PathBuf>,
    pub conversation: TranscriptPaths,
}

impl<'a> Launch<'a> {
    pub fn prepare(agent: &AgentSpec, invocation: &Invocation<'a>) -> io::Result<Self> {
        let mut launch = Self {
            args: agent.args_before.clone(),
            env: invocation.env.clone(),
            stdin: invocation.prompt.into(),
            state: None,
            own_paths: Vec::new(),
            linked: Vec::new(),
            conversation: TranscriptPaths::default(),
        };
        let mut copies = Vec::new();
        let mut last_args = Vec::new();
        if let Some(preset) = &agent.preset {
            // The prefix is short, because tmux puts a socket in this folder.
            let state = STATE_FOLDER.private_temp_dir("ps-")?;
            if matches!(agent.payer(invocation.model), Payer::Cloud | Payer::Login) {
                launch.set_variables(agent.account.variables_for(invocation.model));
            }
            let context = LayerContext { agent, preset, invocation, state: state.path() };
            let mut given_apart = 0;
            for layer in preset.layers.iter().filter(|layer| context.enables(layer)) {
                launch.apply(layer, &context)?;
                if layer.gives_shared {
                    given_apart = context.shared_bytes();
                }
                copies.extend(&layer.copy_env);
                last_args.extend(layer.last_args.iter().map(|arg| context.fill(arg)));
            }
            if let Some(rules) = &preset.conversation {
                launch.conversation = TranscriptPaths::new(rules, |text| context.fill(text));
            }
            let prompt = invocation.prompt.get(given_apart..).unwrap_or(invocation.prompt);
            let prompt = if preset.escape_at {
                escape_file_mentions(prompt, invocation.cwd)
            } else {
                prompt.into()
            };
            launch.stdin = context.attach(format!("{}{prompt}", preset.prompt_prefix))?.into();
            launch.own_paths.push(state.path().to_owned());
            launch.state = Some(state);
        } else {
            launch.set_variables(invocation.model.map(|model| ("PARALLEL_MODEL", model)));
            launch.set_variables(agent.base_url.as_ref().map(|url| ("PARALLEL_BASE_URL", url)));
        }
        launch.args.extend(agent.args_after.iter().cloned());
        launch.args.extend(last_args);
        // The user's own values win over a preset's.
        launch
            .set_variables(invocation.env.iter().filter(|(name, _)| agent.env.contains_key(*name)));
        launch.set_variables(agent.credentials.iter().map(|(name, key)| (name, key.expose())));
        launch.set_variables(agent.forced_env.iter().cloned());
        for (name, from) in copies {
            if let Some(value) = launch.env.get(from).cloned() {
                launch.env.entry(name.clone()).or_insert(value);
            }
        }
        Ok(launch)
    }

    fn set_variables(
        &mut self,
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<OsString>)>,
    ) {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    }

    fn apply(&mut self, layer: &Layer, context: &LayerContext) -> io::Result<()> {
        for arg in &layer.args {
            match arg.as_str() {
                "{{tools|each}}" => self.args.extend(context.tools(true)),
                "{{denied_tools|each}}" => self.args.extend(context.tools(false)),
                _ => self.args.push(context.fill(arg)),
            }
        }
        if let Some(flag) = &layer.attachment_arg {
            self.args
                .extend(context.attached().map(|(path, _)| format!("{flag}{}", path.display())));
        }
        self.set_variables(layer.env.iter().map(|(name, value)| (name, context.fill(value))));
        for written in &layer.writable {
            let path = PathBuf::from(context.fill(written));
            // A confined CLI could not make the folder, and a Landlock rule needs an existing path.
            let is_needed = written.ends_with('/') && context.invocation.writable.is_some();
            if is_needed
                && path.is_absolute()
                && !path.exists()
                && let Err(error) = files::create_private_dir(&path)
            {
                tracing::debug!("cannot create {}: {error}", path.display());
            }
            self.own_paths.push(path);
        }
        for dir in &layer.dirs {
            files::create_private_dir(&context.state.join(dir))?;
        }
        for (name, text) in &layer.files {
            std::fs::write(context.fresh_path(name)?, context.fill(text))?;
        }
        for (name, written) in &layer.links {
            let target = PathBuf::from(context.fill(written));
            if target.exists() {
                std::os::unix::fs::symlink(&target, context.fresh_path(name)?)?;
                // A project's rule file may be a link to any login.
                if written.starts_with("{{own}}") {
                    self.linked.push(target);
                }
            }
        }
        Ok(())
    }
}

/// A preset's conditions and placeholders.
struct LayerContext<'a> {
    agent: &'a AgentSpec,
    preset: &'a Preset,
    invocation: &'a Invocation<'a>,
    state: &'a Path,
}

impl LayerContext<'_> {
    fn enables(&self, layer: &Layer) -> bool {
        layer.when.iter().all(|condition| self.holds(condition))
    }

    fn holds(&self, condition: &str) -> bool {
        if let Some(negated) = condition.strip_prefix('!') {
            return !self.holds(negated);
        }
        match condition.split_once(':').unwrap_or((condition, "")) {
            ("model", start) => self.invocation.model.is_some_and(|model| model.starts_with(start)),
            ("apart", _) => self.is_apart(),
            ("arg", start) => {
                let mut own = self.agent.args_before.iter().chain(&self.agent.args_after);
                own.any(|arg| arg.starts_with(start))
            }
            ("attached", _) => !self.invocation.attachments.is_empty(),
            ("base_url", _) => self.agent.base_url.is_some(),
            ("command", cli) => self.agent.runs(cli),
            ("confined", _) => self.invocation.writable.is_some(),
            ("endpoint", _) => self.agent.given_endpoint().is_some(),
            ("hidden_here", _) => {
                self.invocation.hidden.iter().any(|path| path.starts_with(self.invocation.cwd))
            }
            ("key", "model") => self.agent.has_key_for(self.invocation.model),
            ("mcp", _) => !self.agent.mcp_servers.is_empty(),
            ("moved", _) => self.agent.account.login.is_some(),
            ("recorded", _) => self.invocation.is_recorded,
            ("relayed", _) => self.agent.relay_url.is_some(),
            ("resumed", _) => self.invocation.earlier.is_some(),
            ("setting", name) => self.agent.account.settings.contains_key(name),
            ("key", _) => self.agent.given_key().is_some(),
            ("schema", "any") => self.invocation.schema.is_some(),
            // A CLI's own flag turns the schema into a tool's input, which has to be an object.
            ("schema", kind) => self.invocation.schema.is_some_and(|schema| {
                schema["type"] == "object" && (kind != "strict" || schema::is_strict(schema))
            }),
            ("set", name) => self.agent.has_variable(name),
            ("tool", name) => self.tools(true).iter().any(|tool| tool == name),
            (level, _) => level == wire_name(self.agent.access),
        }
    }

    fn attached(&self) -> impl Iterator<Item = (PathBuf, &Attachment)> {
        let folder = self.state.join("attached");
        let numbered = self.invocation.attachments.iter().zip(1..);
        numbered.map(move |(it, number)| (folder.join(format!("{number}.{}", it.format)), it))
    }

    /// Hands the attachments over, and returns what goes to stdin.
    fn attach(&self, mut prompt: String) -> io::Result<String> {
        let attachments = self.invocation.attachments;
        if self.preset.attaches_by == AttachesBy::Message && !attachments.is_empty() {
            let mut content: Vec<_> = attachments.iter().map(Attachment::block).collect();
            content.push(json!({"type": "text", "text": prompt}));
            let message = json!({"type": "user", "message": {"role": "user", "content": content}});
            return Ok(format!("{message}\n"));
        }
        for (path, attachment) in self.attached() {
            files::create_private_dir(files::parent(&path))?;
            std::fs::write(&path, &attachment.bytes)?;
            if self.preset.attaches_by == AttachesBy::Mention {
                prompt += &format!("\n@{}", path.to_string_lossy().replace(' ', "\\ "));
            }
        }
        Ok(prompt)
    }

    fn is_apart(&self) -> bool {
        self.preset.layout == Layout::Apart && self.invocation.shared.len() >= LONG_TEXT_BYTES
    }

    fn shared_bytes(&self) -> usize {
        if self.invocation.earlier.is_some() { 0 } else { self.invocation.shared.len() }
    }

    fn tools(&self, allowed: bool) -> Vec<String> {
        let is_allowed = |tool: &String| {
            self.preset.tools.up_to(self.agent.access).any(|at_level| at_level == tool)
                && self.agent.tools.as_ref().is_none_or(|listed| listed.contains(tool))
        };
        let all = self.preset.tools.up_to(Access::Run);
        all.filter(|tool| is_allowed(tool) == allowed).cloned().collect()
    }

    fn fill(&self, text: &str) -> String {
        template::fill(text, |placeholder| {
            let (name, filter) = placeholder.split_once('|').unwrap_or((placeholder, ""));
            let filled = match self.list(name) {
                Some(items) => deny_rules::spell(&items, filter, self.invocation.cwd)
                    .or_else(|| filtered_list(items, filter)),
                None => filter.split('|').try_fold(self.text(name)?, filtered_text),
            };
            filled.map(Cow::Owned)
        })
    }

    fn list(&self, name: &str) -> Option<Vec<String>> {
        match name {
            "tools" => Some(self.tools(true)),
            "denied_tools" => Some(self.tools(false)),
            "credentials" => Some(self.agent.credentials.keys().cloned().collect()),
            "hidden" => {
                let named = self.agent.readable.iter().chain(&self.agent.writable);
                let named = named.map(|path| resolve_path(path, self.invocation.cwd));
                let opened: Vec<_> = named.filter_map(|path| path.canonicalize().ok()).collect();
                let paths = deny_rules::denied_paths(self.invocation.hidden, &opened);
                Some(paths.iter().map(|path| path.to_string_lossy().into_owned()).collect())
            }
            "writable" => {
                let paths = self.invocation.writable?.iter();
                let folders = paths.filter(|path| path.is_dir() && !path.starts_with("/dev"));
                Some(folders.map(|path| path.to_string_lossy().into_owned()).collect())
            }
            _ => self.for_each_server(name.strip_prefix("mcp:")?),
        }
    }

    /// One of the preset's `[mcp.each]`, filled in for each server.
    fn for_each_server(&self, key: &str) -> Option<Vec<String>> {
        let text = self.preset.mcp.as_ref()?.each.get(key)?;
        let for_server = |server: &String| {
            let own = std::env::current_exe().ok()?;
            let socket = self.state.join(SOCKET);
            let command = [own.to_str()?, BRIDGE_COMMAND, socket.to_str()?, server];
            Some(template::fill(text, |name| {
                let json = match name {
                    "name" => return Some(server.into()),
                    "program" => Value::from(command[0]),
                    "args" => Value::from(&command[1..]),
                    "command" => Value::from(&command[..]),
                    _ => return None,
                };
                Some(json.to_string().into())
            }))
        };
        self.agent.mcp_servers.keys().map(for_server).collect()
    }

    fn text(&self, name: &str) -> Option<String> {
        let folder = |variable: &str| self.invocation.env.get(variable).map(PathBuf::from);
        let account = &self.agent.account;
        if let Some(setting) = name.strip_prefix("setting:") {
            return account.settings.get(setting).cloned();
        }
        let own = || {
            let usual = || Some(folder("HOME")?.join(&self.preset.account.folder).iter().collect());
            account.folder.clone().or_else(usual)
        };
        let path = match name {
            "model" => return self.invocation.model.map(str::to_owned),
            "prompt" => return Some(self.invocation.prompt.to_owned()),
            "base_url" => return self.agent.base_url.clone(),
            "endpoint" => return self.agent.given_endpoint().map(str::to_owned),
            "modalities" if self.invocation.attachments.is_empty() => return Some(String::new()),
            "modalities" => return Some(r#", "modalities": {"image": true, "pdf": true}"#.into()),
            "relay" => return self.agent.relay_url.clone(),
            "schema" => return self.invocation.schema.map(Value::to_string),
            "shared" => return Some(self.invocation.shared.to_owned()),
            "shared_bytes" => return Some(self.shared_bytes().to_string()),
            "tuning" => return serde_json::to_string(&self.agent.builtin_settings).ok(),
            "key_name" => return self.agent.given_key().or(self.preset.keys.first()).cloned(),
            "earlier_session" => return self.invocation.earlier?.session.map(str::to_owned),
            "earlier_file" => Path::new(&self.fill(&self.preset.conversation.as_ref()?.folder))
                .join(self.invocation.earlier?.file),
            "state" => self.state.to_owned(),
            "state_from_cwd" => deny_rules::relative_to(self.invocation.cwd, self.state),
            "cwd" => self.invocation.cwd.to_owned(),
            "own" => own()?,
            "login" => account.login.clone().map(|(folder, _)| folder).or_else(own)?,
            "home" => folder("HOME")?,
            "cache" => folder("XDG_CACHE_HOME")
                .or_else(|| Some(folder("HOME")?.join(".cache")))?
                .join(PROGRAM),
            _ => return None,
        };
        Some(path.to_string_lossy().into_owned())
    }

    /// A path under the state folder with nothing at it, so that a write cannot follow
    /// an earlier layer's link to the user's own file.
    fn fresh_path(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.state.join(name);
        files::create_private_dir(files::parent(&path))?;
        // Usually there is no file to remove.
        let _ = std::fs::remove_file(&path);
        Ok(path)
    }
}

fn filtered_list(items: Vec<String>, filter: &str) -> Option<String> {
    match filter {
        "" => Some(items.join(",")),
        "json" => Some(Value::from(items).to_string()),
        "more" => Some(items.iter().flat_map(|item| [",", item]).collect()),
        "allow" => Some(items.iter().map(|item| format!(r#",{}:"allow""#, json!(item))).collect()),
        _ => None,
    }
}

fn filtered_text(text: String, filter: &str) -> Option<String> {
    match filter.split_once(':').unwrap_or((filter, "")) {
        ("", _) => Some(text),
        ("json", _) => Some(Value::from(text).to_string()),
        // The JavaScript CLIs spell a path in a folder's name so, by UTF-16 unit.
        ("slug", _) => {
            let kept = |unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric);
            Some(text.encode_utf16().map(|unit| kept(unit).map_or('-', char::from)).collect())
        }
        ("no_vendor", _) => Some(text.split_once('/')?.1.to_owned()),
        ("vendor", _) => vendor_of(&text).map(str::to_owned),
        ("prefix", prefix) => {
            Some(if text.starts_with(prefix) { text } else { format!("{prefix}{text}") })
        }
        _ => None,
    }
}

/// Escapes only an `@` that names a file, since the model sees the backslash.
fn escape_file_mentions<'a>(prompt: &'a str, cwd: &Path) -> Cow<'a, str> {
    let mut parts = prompt.split('@');
    let mut escaped = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let ends_word = |c: char| c.is_whitespace() || ",;!?()[]{}\"'`".contains(c);
        let word = part.split(ends_word).next().unwrap_or_default();
        let word = word.trim_end_matches(['.', ':']);
        let names_file = !word.is_empty() && !escaped.ends_with('\\') && cwd.join(word).exists();
        escaped.push_str(if names_file { "\\@" } else { "@" });
        escaped.push_str(part);
    }
    escaped.into()
}
