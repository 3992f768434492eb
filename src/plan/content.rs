//! Which files a prompt is to hold.

use std::borrow::Cow;

use super::checks::can_read_files;
use super::placeholders::{CONTENT, Placeholders, WHOLE_ITEM};
use crate::agent::spec::AgentSpec;
use crate::domain::item::Item;
use crate::domain::request::TaskSpec;
use crate::domain::{findings, template};

#[derive(Debug, thiserror::Error)]
#[error("the item names no file in the project, so it has no {{{{content}}}}")]
pub struct NoFile;

/// The files whose content these texts ask for.
pub fn files<'t>(
    texts: impl IntoIterator<Item = &'t String>,
    placeholders: &Placeholders,
    item: &Item,
) -> Result<Vec<String>, NoFile> {
    if !texts.into_iter().any(|text| placeholders.names_content(text)) {
        return Ok(Vec::new());
    }
    if item.files.is_empty() {
        return Err(NoFile);
    }
    Ok(item.files.iter().map(|file| file.path.clone()).collect())
}

/// Adds `{{content}}` to the task, where an agent that cannot read files would get only their paths.
pub fn for_agent<'s>(
    spec: &'s TaskSpec,
    agent: Option<&AgentSpec>,
    placeholders: &Placeholders,
    item: &Item,
) -> Cow<'s, TaskSpec> {
    let task = spec.task.as_deref().unwrap_or_default();
    if agent.is_none_or(can_read_files)
        || item.files.is_empty()
        || findings::text_of(item).is_some()
        || placeholders.names_content(task)
        || placeholders.source_column(CONTENT).is_some()
    {
        return Cow::Borrowed(spec);
    }
    let task = if placeholders.are_used_by(task) {
        task.to_owned()
    } else {
        format!("{task}\n\n{{{{{WHOLE_ITEM}}}}}")
    };
    let names_a_file = |value: Cow<str>| {
        item.files
            .iter()
            .any(|file| file.path.rsplit('/').next().is_some_and(|name| value.contains(name)))
    };
    if !template::names(&task).filter_map(|name| placeholders.value(name, item)).any(names_a_file) {
        return Cow::Borrowed(spec);
    }
    let task = Some(format!("{}\n\n{{{{{CONTENT}}}}}", task.trim_start()));
    Cow::Owned(TaskSpec { task, ..spec.clone() })
}
