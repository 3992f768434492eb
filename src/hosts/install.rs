//! Adding the server to a host's files, and taking it out again.
//!
//! Every file is read and edited in memory first, so one that does not parse leaves all untouched.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::document::{Document, DocumentError};
use super::entry::{Entry, flag_value, strings, values};
use super::host::{
    EnvSyntax, Host, PROJECT_FLAG, Paths, ProjectArgument, SERVER, Scope, Trust, WORKSPACE,
};
use super::known::HOSTS;
use super::registration::Registration;
use super::{rules, skill};
use crate::config::DEFAULT_AGENT_VARIABLES;
use crate::domain::TOOL;

const ALLOW_LIST: [&str; 2] = ["permissions", "allow"];

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error("{0} reads no MCP config from a project. Use --scope user")]
    NoProjectScope(&'static str),
    #[error("{} is your own file, or one that you have edited, so nothing was installed. Move it away, or leave out --skill", .0.display())]
    UsersSkill(PathBuf),
    #[error("in {}, the entry named {SERVER} is another server's, so nothing was changed. Rename that entry or remove it, and run this again", .0.display())]
    OtherServer(PathBuf),
}

pub struct Target<'a> {
    pub host: &'static Host,
    pub scope: Scope,
    pub project: &'a Path,
}

/// What to write besides the entry.
#[derive(Clone, Copy)]
pub struct Extras {
    pub rules: bool,
    pub skill: bool,
}

#[derive(PartialEq)]
pub enum FileStatus {
    Updated,
    Unchanged,
    Removed,
    /// Left in place, for the given reason.
    Kept(String),
}

/// What became of each file that was looked at.
pub type Touched = Vec<(PathBuf, FileStatus)>;

impl Target<'_> {
    /// What an earlier install or the user put in the entry stays, unless this one sets it.
    pub fn install(&self, entry: &Entry, extras: Extras) -> Result<Touched, InstallError> {
        let host = self.host;
        let path = self.pick(&host.config).ok_or(InstallError::NoProjectScope(host.name))?;
        let mut config = self.open_config(&path)?;
        write_entry(host, self.scope, entry, &mut config)?;
        let mut files = vec![config];
        if entry.is_trusted
            && let Trust::AllowList(paths) = &host.trust
            && let Some(path) = self.pick(paths)
        {
            files.push(with_approval(&path, true)?);
        }
        if extras.rules
            && let Some(path) = self.pick(&host.rules)
        {
            let mut file = Document::open(&path)?;
            rules::add(&mut file);
            files.push(file);
        }
        if extras.skill
            && let Some(path) = self.skill_of(host)
        {
            let mut file = Document::open(&path)?;
            if path.symlink_metadata().is_ok() && !skill::is_ours(&file) {
                return Err(InstallError::UsersSkill(path));
            }
            skill::write(&mut file);
            files.push(file);
        }
        save(&files)
    }

    pub fn uninstall(&self) -> Result<Touched, InstallError> {
        let existing = |paths: &Paths| {
            paths.all(self.scope, self.project).into_iter().filter(|path| path.exists())
        };
        let mut files = Vec::new();
        for path in existing(&self.host.config) {
            let mut config = self.open_config(&path)?;
            config.set(&[self.host.servers_key, SERVER], &Value::Null)?;
            files.push(config);
        }
        if let Trust::AllowList(paths) = &self.host.trust {
            for path in existing(paths) {
                files.push(with_approval(&path, false)?);
            }
        }
        let rule_files = existing(&self.host.rules).map(|path| Document::open(&path));
        let rule_files = rule_files.collect::<Result<Vec<_>, _>>()?;
        let mut touched = save(&files)?;
        for file in rule_files.into_iter().filter(rules::has_provision) {
            touched.push((file.path.clone(), self.remove_provision(file)?));
        }
        if let Some(path) = self.skill_of(self.host).filter(|path| path.exists()) {
            touched.push((path.clone(), self.remove_skill(&path)?));
        }
        Ok(touched)
    }

    fn pick(&self, paths: &Paths) -> Option<PathBuf> {
        paths.pick(self.scope, self.project)
    }

    /// Refuses a config in which another server has our name.
    fn open_config(&self, path: &Path) -> Result<Document, InstallError> {
        let config = Document::open(path)?;
        if self.host.is_foreign(&config.get(&[self.host.servers_key, SERVER])?) {
            return Err(InstallError::OtherServer(path.to_owned()));
        }
        Ok(config)
    }

    fn remove_provision(&self, mut file: Document) -> Result<FileStatus, InstallError> {
        if let Some(kept) = self.kept_for_other_host(&file.path, |host| self.pick(&host.rules)) {
            return Ok(kept);
        }
        rules::remove(&mut file);
        file.save()?;
        // A host may read only the first rule file that it finds, even an empty one.
        let is_empty = file.text().is_empty() && !file.path.is_symlink();
        let is_removed = is_empty && std::fs::remove_file(&file.path).is_ok();
        Ok(if is_removed { FileStatus::Removed } else { FileStatus::Updated })
    }

    fn remove_skill(&self, path: &Path) -> Result<FileStatus, InstallError> {
        let Some(file) = Document::open(path).ok().filter(skill::is_ours) else {
            return Ok(FileStatus::Kept("you wrote or edited it".into()));
        };
        if let Some(kept) = self.kept_for_other_host(path, |host| self.skill_of(host)) {
            return Ok(kept);
        }
        file.delete()?;
        Ok(FileStatus::Removed)
    }

    fn kept_for_other_host(
        &self,
        path: &Path,
        file_of: impl Fn(&Host) -> Option<PathBuf>,
    ) -> Option<FileStatus> {
        let other = HOSTS.iter().find(|other| {
            other.name != self.host.name
                && file_of(other).as_deref() == Some(path)
                && matches!(Registration::find(other, self.project), Ok(Some(_)))
        })?;
        Some(FileStatus::Kept(format!("{} reads it too", other.name)))
    }

    fn skill_of(&self, host: &Host) -> Option<PathBuf> {
        self.pick(&host.skills).map(|folder| skill::file_in(&folder))
    }

    /// What the user still has to know or do, once the entry is written.
    pub fn notes(&self, extras: Extras) -> Vec<String> {
        let Host { name, rules, skills, project_note, .. } = self.host;
        let mut notes = Vec::new();
        if self.scope == Scope::Project {
            notes.extend(project_note.map(str::to_owned));
        }
        let optional = [(extras.rules, rules, "rule file"), (extras.skill, skills, "skill")];
        for (is_asked, paths, what) in optional {
            if is_asked && self.pick(paths).is_none() {
                let fix = if paths.project.is_empty() { "" } else { " Use --scope project." };
                notes.push(format!(
                    "No {what} was written: {name} has no place for one at this scope.{fix}"
                ));
            }
        }
        if let Ok(Some(entry)) = Registration::find(self.host, self.project)
            && entry.lacks_project()
        {
            notes.push(format!("{name} has no project of its own. To work on files, install again with --project DIR."));
        }
        notes
    }
}

/// Registers and pre-approves each named server in an empty home, for one trial of an experiment.
pub fn set_up_home(
    host: &Host,
    home: &Path,
    servers: &[(String, Entry)],
    always_load: bool,
) -> Result<(), DocumentError> {
    let mut config = Document::open(&host.config.in_home(home))?;
    values(host.first_run).try_for_each(|(key, value)| config.set(&[&key], &value))?;
    for (name, entry) in servers {
        let mut keys = host.render(entry);
        if !always_load {
            // Codex's `required` stays: it only makes the host wait for the server to start.
            let showing = ["alwaysLoad", "alwaysLoadTools", "omit_tools_from"];
            keys.retain(|key, _| !showing.contains(&key.as_str()));
        }
        config.set(&[host.servers_key, name], &Value::Object(keys))?;
        if let Trust::AllowList(paths) = &host.trust {
            let mut settings = Document::open(&paths.in_home(home))?;
            settings.set_listed(&ALLOW_LIST, &format!("mcp__{name}"), true)?;
            settings.save()?;
        }
    }
    config.save().map(drop)
}

/// The entry as it would stand in an empty config file of that host.
pub fn print(host: &Host, scope: Scope, entry: &Entry) -> Result<String, InstallError> {
    let mut config = Document::blank(host.config.user.first().unwrap_or(&"mcp.json"));
    write_entry(host, scope, entry, &mut config)?;
    Ok(config.text().trim_end().to_owned())
}

fn write_entry(
    host: &Host,
    scope: Scope,
    entry: &Entry,
    config: &mut Document,
) -> Result<(), DocumentError> {
    let at = [host.servers_key, SERVER];
    let mut entry = entry.clone();
    let stripped = entry.expected.iter().filter(|name| !host.inherits.covers(name));
    entry.forwarded.extend(stripped.cloned());
    let existing = config.get(&at)?;
    let wanted = match (host.project_argument, scope) {
        (ProjectArgument::Needed, _) => entry.project.clone(),
        (ProjectArgument::Workspace, Scope::Project) => Some(WORKSPACE.to_owned()),
        _ => None,
    };
    if let Some(project) = wanted.or_else(|| flag_value(&existing, PROJECT_FLAG)) {
        entry.args.extend([PROJECT_FLAG.to_owned(), project]);
    }
    if let EnvSyntax::NameList(key) = host.env_syntax {
        entry.forwarded.extend(strings(&existing[key]).map(str::to_owned));
    }
    let old_env = &existing[host.env_key];
    // What was named for one agent, a key above all, must not pass to the next.
    if entry.env.get("PARALLEL_AGENT").is_some_and(|agent| old_env["PARALLEL_AGENT"] != **agent) {
        for name in DEFAULT_AGENT_VARIABLES.iter().filter(|name| !entry.env.contains_key(**name)) {
            config.set(&[host.servers_key, SERVER, host.env_key, name], &Value::Null)?;
        }
    }
    // A value that the user typed in by hand may be the only copy of a key.
    let is_literal = |value: &str| !value.is_empty() && !value.contains(['$', '{']);
    entry.forwarded.retain(|name| !old_env[name].as_str().is_some_and(is_literal));
    config.set(&at, &host.render(&entry).into())
}

/// The settings file at `path`, with the tool put on its allow list or taken off it.
fn with_approval(path: &Path, is_approved: bool) -> Result<Document, DocumentError> {
    let mut settings = Document::open(path)?;
    settings.set_listed(&ALLOW_LIST, &format!("mcp__{SERVER}__{TOOL}"), is_approved)?;
    Ok(settings)
}

fn save(files: &[Document]) -> Result<Touched, InstallError> {
    let status = |is_changed| if is_changed { FileStatus::Updated } else { FileStatus::Unchanged };
    files.iter().map(|file| Ok((file.path.clone(), status(file.save()?)))).collect()
}
