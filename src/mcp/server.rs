//! The server's life: start, list, hand calls on, and stop in good order.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, GetTaskParams, GetTaskResult,
    Implementation, InitializeRequestParams, InitializeResult, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, UpdateTaskParams,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::call::Call;
use super::listing::{Listing, VariantError};
use super::roots::Roots;
use super::tasks;
use super::transport::Stdio;
use crate::config::{PROGRAM, Settings};
use crate::domain::TOOL;
use crate::run::manager::Runs;
use crate::store::call_log::{CallEvent, VariantSource};
use crate::sys::signals;

/// After end of input, a call that is nearly done may still finish.
const CALL_GRACE: Duration = Duration::from_millis(300);
/// How long to wait for the replies to calls that the shutdown interrupted.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Variant(#[from] VariantError),
    #[error("cannot listen for signals: {0}")]
    Signals(#[from] io::Error),
}

struct Server {
    runs: Arc<Runs>,
    listing: Listing,
    calls: AtomicU64,
    roots: Roots,
}

pub async fn serve(settings: Settings) -> Result<(), ServeError> {
    let stop_requested = signals::stop_requested()?;
    let runs = Runs::new(settings);
    let listing = Listing::new(&runs.settings).inspect_err(|error| {
        runs.log().record(CallEvent::ServerRefused { cause: error.to_string() })
    })?;
    runs.log().record(CallEvent::ServerStarted {
        version: env!("CARGO_PKG_VERSION").into(),
        project: runs.settings.project.to_string_lossy().into_owned(),
        description: listing.description.clone(),
        instructions: listing.instructions.clone(),
        variant_source: match runs.settings.variant.as_deref().map(str::trim) {
            None => VariantSource::Unset,
            Some("") => VariantSource::Empty,
            Some(_) => VariantSource::Set,
        },
    });

    let transport = Stdio::open();
    let input_ended = transport.input_ended.clone();
    let writer = transport.writer.clone();
    let server =
        Server { runs: runs.clone(), listing, calls: AtomicU64::new(0), roots: Roots::default() };
    let session = transport.serve(server);
    tokio::pin!(session);
    let input_over = async {
        input_ended.cancelled().await;
        tokio::time::sleep(CALL_GRACE).await;
    };
    let is_answering = tokio::select! {
        () = &mut session => false,
        () = input_over => true,
        () = stop_requested => false,
    };
    runs.shut_down().await;
    let flush = async {
        if is_answering {
            session.await;
        }
        writer.flush().await;
    };
    if tokio::time::timeout(FLUSH_TIMEOUT, flush).await.is_err() {
        tracing::debug!("the last replies were not written in time");
    }
    Ok(())
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut info =
            ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tasks().build())
                .with_server_info(Implementation::new(PROGRAM, env!("CARGO_PKG_VERSION")));
        info.instructions = self.listing.instructions.clone();
        info
    }

    /// The protocol versions that open with this have no tasks extension.
    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        context.peer.set_peer_info(request.clone());
        let mut result = self.negotiate_initialize(&request)?;
        result.capabilities.extensions = None;
        Ok(result)
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        tasks::get(&self.runs, request.task_id).await.map(GetTaskResult::new)
    }

    /// A run never asks for input, so there is nothing to update.
    async fn update_task(
        &self,
        request: UpdateTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        tasks::find(&self.runs, &request.task_id).await.map(drop)
    }

    async fn cancel_task(
        &self,
        request: CancelTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        tasks::cancel(&self.runs, &request.task_id).await
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let host = context.client_info().map(|client| client.name);
        self.runs.log().record(CallEvent::ToolsListed { host });
        Ok(ListToolsResult::with_all_items(vec![self.listing.tool()]))
    }

    async fn on_roots_list_changed(&self, _: NotificationContext<RoleServer>) {
        self.roots.forget();
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name != TOOL {
            let message = format!("there is no such tool; this server has only {TOOL}");
            return Err(ErrorData::invalid_params(message, None));
        }
        let settings = &self.runs.settings;
        let mut roots = Vec::new();
        if settings.may_follow_roots() {
            match self.roots.of_host(&request, &context, settings.lacks_project()).await {
                Ok(listed) => roots = listed,
                Err(question) => return Ok((*question).into()),
            }
        }
        let runs = self.runs.in_project(settings.project_among(&roots));
        let call = Call { runs, number: self.calls.fetch_add(1, Ordering::Relaxed) + 1, context };
        Ok(call.answer(request.arguments.unwrap_or_default()).await)
    }
}
