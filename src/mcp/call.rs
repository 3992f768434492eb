//! One tool call: submit it, wait within the budget, and reply.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{
    CallToolResponse, CallToolResult, ContentBlock, CreateTaskResult, JsonObject,
    ProgressNotificationParam,
};
use rmcp::service::RequestContext;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use super::arguments::{self, Arguments};
use super::tasks;
use crate::agent::environment::is_installed;
use crate::agent::known_keys;
use crate::domain::RECORD_ONLY;
use crate::domain::refusal::Refusal;
use crate::domain::text::shorten;
use crate::hosts;
use crate::plan::screening;
use crate::reply::{Reply, View};
use crate::run::manager::Runs;
use crate::run::progress::Progress;
use crate::run::ticket::Ticket;
use crate::store::call_log::CallEvent;

/// Some hosts give up on a call that has been silent for a minute.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Progress has to rise with each notice, even when no item has ended.
const HEARTBEAT_STEP: f64 = 1e-5;
/// A cancel is answered with its effect, however short the wait budget is.
const CANCEL_WAIT: Duration = Duration::from_secs(10);
const MAX_REFUSAL_BYTES: usize = 4000;

pub struct Call {
    pub runs: Arc<Runs>,
    pub number: u64,
    pub context: RequestContext<RoleServer>,
}

impl Call {
    pub async fn answer(self, arguments: JsonObject) -> CallToolResponse {
        let runs = self.runs.clone();
        let call = self.number;
        let log = runs.log();
        log.record(CallEvent::CallReceived {
            call,
            host: self.client(),
            arguments: self.names_to_log(&arguments),
        });
        let quotable: Vec<_> = arguments.iter().filter(|(name, _)| *name != "items").collect();
        let quotable = serde_json::to_vec(&quotable).unwrap_or_default();
        let refusal = match surviving_panics(self.carry_out(arguments)).await {
            Ok(result) => return result,
            Err(refusal) => refusal,
        };
        // It reads files, and a long key is slow to turn into patterns.
        let settings = runs.settings.clone();
        let screened = spawn_blocking(move || screening::refusal(refusal, &quotable, &settings));
        let refusal = screened.await.unwrap_or_else(Refusal::internal);
        let text = format!("Refused (description variant: {}). {refusal}", log.variant());
        log.record(CallEvent::CallRefused {
            call,
            field: refusal.field,
            cause: shorten(&refusal.cause, 400).into_owned(),
        });
        CallToolResult::error(vec![ContentBlock::text(shorten(&text, MAX_REFUSAL_BYTES))]).into()
    }

    fn names_to_log(&self, sent: &JsonObject) -> Vec<String> {
        let schema = arguments::schema();
        let masker = LazyCell::new(|| known_keys::masker(&self.runs.settings));
        let logged = |mut name: String| {
            if schema["properties"].get(&name).is_none() {
                masker.mask(&mut name);
            }
            shorten(&name, 40).into_owned()
        };
        sent.keys().take(40).cloned().map(logged).collect()
    }

    fn client(&self) -> Option<String> {
        self.context.client_info().map(|client| client.name)
    }

    async fn carry_out(self, arguments: JsonObject) -> Result<CallToolResponse, Refusal> {
        let host = self.client().and_then(|name| hosts::recognise(&name));
        let budget =
            self.runs.settings.wait.unwrap_or(host.unwrap_or(&hosts::OTHER).default_wait());
        let arguments = Arguments::read(arguments)?;
        let offset = arguments.offset;
        let request = arguments.into_request()?;
        if self.context.meta.get(RECORD_ONLY) == Some(&true.into()) {
            return Ok(CallToolResult::success(vec![ContentBlock::text(
                "Recorded. Nothing was launched.",
            )])
            .into());
        }
        let wants_task = tasks::are_wanted(&self.context, &request, offset);
        let budget = if wants_task { budget.min(tasks::AT_ONCE) } else { budget };
        let deadline =
            Instant::now() + if request.is_cancel() { budget.max(CANCEL_WAIT) } else { budget };
        let view = View::of(&request, offset);
        let own_cli = host.map(|host| host.name.to_owned()).filter(|name| is_installed(name));
        let mut sent = None;
        // An `items_command` may take minutes before there is a run.
        let mut submitted = std::pin::pin!(self.runs.submit(request, own_cli));
        let mut ticket = loop {
            tokio::select! {
                ticket = &mut submitted => break ticket?,
                () = sleep(HEARTBEAT) => self.send_notice(0.0, None, "finding the items".into(), &mut sent).await,
            }
        };

        let has_ended = self.wait(&mut ticket, deadline, sent).await;
        if wants_task && !has_ended && !self.context.ct.is_cancelled() {
            let (task, run) = ticket.read(|run| (tasks::new_task(run), run.run_summary())).await?;
            self.runs.log().record(CallEvent::CallAnswered { call: self.number, run });
            return Ok(CallToolResponse::Task(CreateTaskResult::new(task)));
        }
        let reply = tokio::select! {
            biased;
            () = self.context.ct.cancelled() => None,
            reply = Reply::of(&self.runs, &ticket, view) => Some(reply?),
        };
        let Some(reply) = reply else {
            self.runs
                .log()
                .record(CallEvent::CallCancelled { call: self.number, run_id: ticket.run_id() });
            ticket.abandon();
            // The SDK discards this, as the protocol demands.
            return Ok(
                CallToolResult::error(vec![ContentBlock::text("The call was cancelled.")]).into()
            );
        };
        reply.mark_delivered(&self.runs);
        self.runs
            .log()
            .record(CallEvent::CallAnswered { call: self.number, run: reply.run.clone() });
        Ok(tasks::result_of(&reply)?.into())
    }

    /// Waits until the run ends, the deadline passes or the host gives up. True means the first.
    async fn wait(&self, ticket: &mut Ticket, deadline: Instant, mut sent: Option<f64>) -> bool {
        let mut latest = Progress::default();
        while !latest.has_ended {
            tokio::select! {
                biased;
                () = self.context.ct.cancelled() => break,
                progress = ticket.progress() => latest = progress,
                () = sleep_until(deadline) => break,
                () = sleep(HEARTBEAT) => {}
            }
            self.notify(&latest, &mut sent).await;
        }
        latest.has_ended
    }

    async fn notify(&self, progress: &Progress, sent: &mut Option<f64>) {
        let counts = progress.counts;
        if counts.total == 0 {
            return;
        }
        // While a summary or a check runs, every item may already have a status, yet the run is not done.
        let settled = counts.settled().min(counts.total - usize::from(!progress.has_ended)) as f64;
        self.send_notice(settled, Some(counts.total as f64), progress.to_string(), sent).await;
    }

    async fn send_notice(
        &self,
        settled: f64,
        total: Option<f64>,
        message: String,
        sent: &mut Option<f64>,
    ) {
        let Some(token) = self.context.meta.get_progress_token() else { return };
        let value = sent.map_or(settled, |sent| settled.max(sent + HEARTBEAT_STEP));
        *sent = Some(value);
        let mut notice = ProgressNotificationParam::new(token, value).with_message(message);
        notice.total = total;
        if let Err(error) = self.context.peer.notify_progress(notice).await {
            tracing::debug!("a progress notice was not sent: {error}");
        }
    }
}

/// The SDK sends no reply for a handler that panics, and the caller would wait for ever.
async fn surviving_panics<T: Send + 'static>(
    work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::spawn(work).await.map_err(Refusal::internal)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_a_refusal_that_names_it() {
        let refusal = surviving_panics::<()>(async { panic!("planted fault") }).await.unwrap_err();
        assert!(refusal.to_string().contains("planted fault"), "{refusal}");
        assert_eq!(surviving_panics(async { Ok(1) }).await, Ok(1));
    }
}
