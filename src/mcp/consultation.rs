//! A stand-in's tool that really asks another model: one item, run like any other.

use std::sync::Arc;

use serde_json::Value;

use crate::domain::refusal::Refusal;
use crate::domain::request::{NewRun, Request, Source, TaskSpec};
use crate::run::manager::Runs;
use crate::store::call_log::CallEvent;
use crate::store::journal::Journal;

/// Under the stand-in's own state folder, so that the two call logs stay apart.
pub const STATE_DIR: &str = "consultations";

/// The answer, or why there is none.
pub async fn ask(runs: &Arc<Runs>, arguments: &Value) -> Result<String, String> {
    let texts = arguments.as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str());
    let source = Source::Inline(vec![texts.collect::<Vec<_>>().join("\n\n").into()]);
    let request = Request::New(NewRun {
        source,
        work: TaskSpec::default(),
        only: Vec::new(),
        detaches: false,
    });
    let asked = async {
        let mut ticket = runs.submit(request, None).await?;
        while !ticket.progress().await.has_ended {}
        let journal = Journal::read(&ticket.dir)?;
        runs.store.mark_delivered(&journal.id, &journal.ledger.header.fingerprint);
        Ok::<_, Refusal>(journal.result(0)?)
    };
    match asked.await {
        Ok(result) => result.detail.map_or(Ok(result.answer), Err),
        Err(refusal) => {
            let (field, cause) = (refusal.field.clone(), refusal.cause.clone());
            runs.log().record(CallEvent::CallRefused { call: 0, field, cause });
            Err(refusal.to_string())
        }
    }
}
