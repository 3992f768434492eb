//! A mock MCP server for experiments, which a plan calls a `stand_in`. It serves any list of
//! tools, with fixed results and its own call log.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    JsonObject, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::transport::Stdio;
use crate::config::Settings;
use crate::domain::refusal::Refusal;
use crate::run::manager::Runs;
use crate::run::request::Draft;
use crate::store::call_log::{CallEvent, CallLog, VariantSource};
use crate::store::journal::Journal;
use crate::store::jsonl;
use crate::store::views::results::ItemResult;

pub const COMMAND: &str = "__stand-in";
/// The arguments of every answered call of the tool under test, beside the call log.
pub const INBOX: &str = "inbox.jsonl";
/// The state folder of the runs that answer for a mock server, which have their own call log.
pub const RUNS_DIR: &str = "consultations";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MockSpec {
    pub name: String,
    pub tools: Vec<Value>,
    pub results: BTreeMap<String, String>,
    /// The one tool whose calls are logged. If no tool is named, all calls are.
    pub under_test: Option<String>,
    /// The config of an agent that answers the tool under test, in place of a fixed result.
    pub consults: Option<PathBuf>,
    pub variant: String,
    pub state_dir: PathBuf,
}

impl MockSpec {
    pub fn typed_tools(&self) -> serde_json::Result<Vec<Tool>> {
        self.tools.iter().map(Tool::deserialize).collect()
    }

    /// The description of the tool under test.
    pub fn description(&self) -> String {
        let tool =
            self.tools.iter().find(|tool| tool["name"].as_str() == self.under_test.as_deref());
        tool.and_then(|tool| tool["description"].as_str()).unwrap_or_default().to_owned()
    }
}

struct Server {
    spec: MockSpec,
    tools: Vec<Tool>,
    log: CallLog,
    calls: AtomicU64,
    runs: Option<Arc<Runs>>,
}

pub async fn serve(spec_file: &Path) -> io::Result<()> {
    let spec: MockSpec = serde_json::from_slice(&std::fs::read(spec_file)?)?;
    let log = CallLog::new(&spec.state_dir, &spec.variant, None);
    log.record(CallEvent::ServerStarted {
        version: env!("CARGO_PKG_VERSION").into(),
        project: std::env::current_dir()?.to_string_lossy().into_owned(),
        description: spec.description(),
        instructions: None,
        variant_source: VariantSource::Set,
    });
    let mut runs = None;
    if let Some(config) = &spec.consults {
        let settings = Settings::load(Some(config), None).map_err(io::Error::other)?;
        runs = Some(Runs::new(Settings { state_dir: spec.state_dir.join(RUNS_DIR), ..settings }));
    }
    let server = Server { tools: spec.typed_tools()?, spec, log, calls: AtomicU64::new(0), runs };
    let transport = Stdio::open();
    let writer = transport.writer.clone();
    transport.serve(server).await;
    writer.flush().await;
    Ok(())
}

/// Puts a call's text arguments to a subagent, as one item. Returns its answer, or why it has none.
async fn ask_subagent(runs: &Arc<Runs>, arguments: &JsonObject) -> Result<String, String> {
    let texts: Vec<_> = arguments.values().filter_map(Value::as_str).collect();
    let draft = Draft { items: vec![texts.join("\n\n").into()], ..Draft::default() };
    let asked = async {
        let mut ticket = runs.submit(draft.into_request()?, None).await?;
        while !ticket.progress().await.has_ended {}
        let journal = Journal::read(&ticket.dir)?;
        runs.store.mark_reply_delivered(&journal.id, &journal.ledger.header.fingerprint);
        Ok::<_, Refusal>(ItemResult::of(&journal, 0)?)
    };
    match asked.await {
        Ok(result) => result.detail.map_or(Ok(result.answer), Err),
        Err(refusal) => {
            let Refusal { field, cause, .. } = refusal.clone();
            runs.log().record(CallEvent::CallRefused { call: 0, field, cause });
            Err(refusal.to_string())
        }
    }
}

impl Server {
    async fn answer(&self, tool: &Tool, arguments: &JsonObject) -> Result<String, String> {
        let fixed = self.spec.results.get(&*tool.name).map_or("No results.", String::as_str);
        let checked = check_required(tool, arguments);
        if self.spec.under_test.as_ref().is_some_and(|name| *name != tool.name) {
            return checked.map(|()| fixed.to_owned());
        }
        let call = self.calls.fetch_add(1, Ordering::Relaxed) + 1;
        let names = arguments.keys().cloned().collect();
        self.log.record(CallEvent::CallReceived { call, host: None, arguments: names });
        checked.inspect_err(|cause| {
            let field = "arguments".into();
            self.log.record(CallEvent::CallRefused { call, field, cause: cause.clone() });
        })?;
        let answer = match &self.runs {
            Some(runs) => ask_subagent(runs, arguments).await,
            None => Ok(fixed.to_owned()),
        };
        // A subagent's failure is logged as an empty answer, since the arguments were not at fault.
        let is_empty = answer.as_deref().unwrap_or_default().trim().is_empty();
        self.log.record(CallEvent::StandInAnswered { call, tool: tool.name.to_string(), is_empty });
        if let Err(error) = jsonl::append_shared(&self.spec.state_dir.join(INBOX), arguments) {
            tracing::warn!("cannot write the inbox: {error}");
        }
        answer
    }
}

fn check_required(tool: &Tool, arguments: &JsonObject) -> Result<(), String> {
    let required = tool.input_schema.get("required").and_then(Value::as_array);
    for name in required.into_iter().flatten().filter_map(Value::as_str) {
        let value = arguments.get(name).unwrap_or(&Value::Null);
        if value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty()) {
            return Err(format!("{name} is required, and may not be empty"));
        }
    }
    Ok(())
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(&self.spec.name, "1.0.0"))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let host = context.client_info().map(|client| client.name);
        self.log.record(CallEvent::ToolsListed { host });
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = self.tools.iter().find(|tool| tool.name == request.name);
        let tool = tool.ok_or_else(|| ErrorData::invalid_params("there is no such tool", None))?;
        let result = match self.answer(tool, &request.arguments.unwrap_or_default()).await {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(cause) => CallToolResult::error(vec![ContentBlock::text(cause)]),
        };
        Ok(result.into())
    }
}
