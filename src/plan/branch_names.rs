//! Which branch each item's edits go to, and what their commit says.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::error::PlanError;
use super::placeholders::Placeholders;
use crate::domain::code_owners::CodeOwners;
use crate::domain::item::Item;
use crate::domain::request::TaskSpec;
use crate::domain::text::{head, list, one_line};
use crate::domain::{digest, findings, template};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::ledger::Prompt;

const FOLDER: &str = "folder";
const OWNER: &str = "owner";
const MAX_VALUE_BYTES: usize = 80;
/// A ref is a file, and its lock file's name is longer still.
const MAX_NAME_BYTES: usize = 200;
const SUBJECT_BYTES: usize = 72;
const SUBJECT_ITEM_BYTES: usize = 120;
const BODY_BYTES: usize = 600;

pub struct BranchNamer {
    pub template: String,
    pub columns: Vec<String>,
    pub owners: CodeOwners,
    /// The project, with the files of the commit that the branches start from.
    pub project: PathBuf,
    /// The project, from the repository's top.
    pub prefix: PathBuf,
}

impl BranchNamer {
    pub fn name(&self, item: &Item) -> String {
        template::fill(self.template.trim(), |name| Some(as_part(&self.value(name, item)?).into()))
    }

    /// A column of the same name comes first.
    fn value(&self, name: &str, item: &Item) -> Option<String> {
        if let Some(value) = Placeholders::new(&self.columns).value(name, item) {
            return Some(value.into_owned());
        }
        let text =
            item.files.first().map_or(item.text.as_deref().unwrap_or(item.cell(0)), |it| &it.path);
        let mut path = text.trim().trim_start_matches("./").to_owned();
        if self.project.join(&path).is_dir() {
            path = format!("{}/.", path.trim_end_matches('/'));
        }
        if name.eq_ignore_ascii_case(FOLDER) {
            return Some(path.split_once('/').map_or("root", |(top, _)| top).to_owned());
        }
        let from_top = self.prefix.join(&path);
        let owner = self.owners.first_owner(&from_top.to_string_lossy());
        name.eq_ignore_ascii_case(OWNER).then(|| owner.unwrap_or("unowned").to_owned())
    }

    /// The names of all these items' branches. Fails if git could not have one, or two that differ.
    pub fn check(
        &self,
        items: impl Iterator<Item = Result<Item, StoreError>>,
    ) -> Result<Vec<String>, PlanError> {
        let mut values_by_name = BTreeMap::new();
        for item in items {
            let item = item?;
            let mut values = Vec::new();
            for name in template::names(&self.template) {
                values.push(
                    self.value(name, &item).ok_or_else(|| self.unknown(name))?.trim().to_owned(),
                );
            }
            let name = self.name(&item);
            if *values_by_name.entry(name.clone()).or_insert_with(|| values.clone()) != values {
                return Err(PlanError::Branch {
                    name,
                    problem: "would be the name for two different values",
                });
            }
        }
        for name in values_by_name.keys() {
            let mut above = Path::new(name).ancestors().skip(1).filter_map(Path::to_str);
            let problem = if !is_valid(name) {
                "is not a name that git allows"
            } else if above.any(|folder| values_by_name.contains_key(folder)) {
                "lies below another of the run's branches"
            } else {
                continue;
            };
            return Err(PlanError::Branch { name: one_line(name, 200), problem });
        }
        Ok(values_by_name.into_keys().collect())
    }

    fn unknown(&self, name: &str) -> PlanError {
        let mut known = self.columns.clone();
        known.extend(["item", FOLDER, OWNER].map(String::from));
        let names = format!("{{{{{}}}}}", one_line(name, 80));
        PlanError::UnknownColumns { field: "branch", names, columns: list(&known, 1000) }
    }
}

/// A value as one part of a name: letters, digits and `_`, with a `-` or a `.` between them.
fn as_part(value: &str) -> String {
    let mut part = String::new();
    for c in value.trim().chars() {
        if c.is_alphanumeric() || c == '_' {
            part.push(c);
        } else if !part.is_empty() && !part.ends_with(['-', '.']) {
            part.push(if c == '.' { '.' } else { '-' });
        }
    }
    let part = part.trim_end_matches(['-', '.']).replace(".lock", "-lock");
    if part.is_empty() {
        return "none".into();
    }
    if part.len() <= MAX_VALUE_BYTES {
        return part;
    }
    format!("{}-{}", head(&part, MAX_VALUE_BYTES), &digest(value.as_bytes())[..8])
}

/// The rules of `git check-ref-format --branch`.
fn is_valid(name: &str) -> bool {
    let is_bad_part =
        |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    !(name.len() > MAX_NAME_BYTES
        || ["HEAD", "@"].contains(&name)
        || name.starts_with('-')
        || name.starts_with("refs/")
        || name.ends_with('.')
        || name.contains("..")
        || name.contains("@{")
        || name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        || name.split('/').any(is_bad_part))
}

/// The message for a commit of these items. Their text is put on one line, so it can make no trailer.
pub fn commit_message(journal: &Journal, indexes: &[usize]) -> Result<String, StoreError> {
    let ledger = &journal.ledger;
    let placeholders = Placeholders::new(&ledger.header.columns);
    let mut subjects = Vec::new();
    let mut trailers = format!("Parallel-Run: {}\n", journal.id);
    let mut models = Vec::new();
    let mut body = String::new();
    for &index in indexes {
        let item = journal.item(index)?;
        let spec = ledger.spec_for(index);
        let label = one_line(&item.text(&ledger.header.columns), SUBJECT_ITEM_BYTES);
        subjects.push(subject(spec, &placeholders, &item, &label));
        trailers += &format!("Parallel-Item: {index} {label}\n");
        let state = &ledger.items[index];
        let answerer = journal.last_attempt(index)?.and_then(|end| end.outcome.answered_by);
        let agent = ledger.provenance.agent(state);
        let asked_for = agent.map(|it| it.model.as_ref().unwrap_or(&it.agent).clone());
        let model = answerer.map(|it| it.model).or(asked_for).unwrap_or_default();
        if !models.contains(&model) {
            models.push(model);
        }
        if let Prompt::FollowUp(follow_up) = &state.turn.prompt {
            body += &format!("A follow-up asked: {}\n\n", one_line(&follow_up.message, BODY_BYTES));
        }
    }
    for model in models {
        trailers += &format!("Parallel-Model: {}\n", one_line(&model, SUBJECT_ITEM_BYTES));
    }
    let mut subject = subjects.first().cloned().unwrap_or_default();
    if indexes.len() > 1 {
        subject += &format!(", and {} more", indexes.len() - 1);
        body += "These items' edits pass the check only together.\n\n";
    }
    Ok(format!("{subject}\n\n{body}{trailers}"))
}

/// The task's first sentence, and the item if that does not show it.
fn subject(spec: &TaskSpec, placeholders: &Placeholders, item: &Item, label: &str) -> String {
    let task = spec.task.as_deref().unwrap_or_default();
    let line = task.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let sentence = line.split_once(". ").map_or(line, |(first, _)| first);
    let filled = template::fill(sentence, |name| {
        let value = placeholders.value(name, item)?;
        Some(if findings::text_of(item) == Some(&value) { "its findings".into() } else { value })
    });
    let start = one_line(filled.trim_end_matches([' ', '.', ':']), SUBJECT_BYTES);
    let is_whole = !start.ends_with('…');
    if start.is_empty() {
        label.to_owned()
    } else if start.contains(label) || (is_whole && placeholders.are_used_by(sentence)) {
        start
    } else {
        format!("{start}: {label}")
    }
}
