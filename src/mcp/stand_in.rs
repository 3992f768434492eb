//! A stand-in server for experiments: any list of tools, with fixed results and its own call log.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::consultation;
use super::transport::Stdio;
use crate::config::Settings;
use crate::run::manager::Runs;
use crate::store::call_log::{CallEvent, CallLog, VariantSource};
use crate::store::jsonl;

pub const COMMAND: &str = "__stand-in";
/// The arguments of every answered call of the tool under test, beside the call log.
pub const INBOX: &str = "inbox.jsonl";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StandIn {
    pub name: String,
    pub tools: Vec<Value>,
    pub results: BTreeMap<String, String>,
    /// Only its calls are logged. With none, all are.
    pub under_test: Option<String>,
    /// The config of an agent that answers the tool under test, in place of a fixed result.
    pub consults: Option<PathBuf>,
    pub variant: String,
    pub state_dir: PathBuf,
}

impl StandIn {
    pub fn typed_tools(&self) -> serde_json::Result<Vec<Tool>> {
        self.tools.iter().map(Tool::deserialize).collect()
    }

    /// That of the tool under test.
    pub fn description(&self) -> String {
        let tool =
            self.tools.iter().find(|tool| tool["name"].as_str() == self.under_test.as_deref());
        tool.and_then(|tool| tool["description"].as_str()).unwrap_or_default().to_owned()
    }
}

struct Server {
    spec: StandIn,
    tools: Vec<Tool>,
    log: CallLog,
    calls: AtomicU64,
    consultations: Option<Arc<Runs>>,
}

pub async fn serve(spec_file: &Path) -> io::Result<()> {
    let spec: StandIn = serde_json::from_slice(&std::fs::read(spec_file)?)?;
    let log = CallLog::new(&spec.state_dir, &spec.variant, None);
    log.record(CallEvent::ServerStarted {
        version: env!("CARGO_PKG_VERSION").into(),
        project: std::env::current_dir()?.to_string_lossy().into_owned(),
        description: spec.description(),
        instructions: None,
        variant_source: VariantSource::Set,
    });
    let settings = spec.consults.as_deref().map(|config| Settings::load(Some(config), None));
    let state_dir = spec.state_dir.join(consultation::STATE_DIR);
    let consultations = settings
        .transpose()
        .map_err(io::Error::other)?
        .map(|settings| Runs::new(Settings { state_dir, ..settings }));
    let (transport, _) = Stdio::open();
    let writer = transport.writer.clone();
    if let Ok(service) =
        (Server { tools: spec.typed_tools()?, spec, log, calls: AtomicU64::new(0), consultations })
            .serve(transport)
            .await
    {
        let _ = service.waiting().await;
    }
    writer.flush().await;
    Ok(())
}

impl Server {
    fn record_call(&self, tool: &str, arguments: &Value, answer: &Result<String, String>) {
        let call = self.calls.fetch_add(1, Ordering::Relaxed) + 1;
        let names =
            arguments.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect();
        self.log.record(CallEvent::CallReceived { call, host: None, arguments: names });
        self.log.record(match answer {
            Ok(text) => CallEvent::StandInAnswered {
                call,
                tool: tool.to_owned(),
                is_empty: text.trim().is_empty(),
            },
            Err(cause) => {
                CallEvent::CallRefused { call, field: "arguments".into(), cause: cause.clone() }
            }
        });
        if answer.is_ok()
            && let Err(error) = jsonl::append_shared(&self.spec.state_dir.join(INBOX), arguments)
        {
            tracing::warn!("cannot write the inbox: {error}");
        }
    }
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
        self.log.record(CallEvent::ToolsListed {
            host: context.client_info().map(|client| client.name),
        });
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = self
            .tools
            .iter()
            .find(|tool| tool.name == request.name)
            .ok_or_else(|| ErrorData::invalid_params("there is no such tool", None))?;
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let is_blank = |name: &&str| {
            arguments[*name].is_null()
                || arguments[*name].as_str().is_some_and(|text| text.trim().is_empty())
        };
        let required =
            tool.input_schema.get("required").and_then(Value::as_array).into_iter().flatten();
        let blank = required.filter_map(Value::as_str).find(is_blank);
        let is_tested = self.spec.under_test.as_ref().is_none_or(|name| *name == tool.name);
        let answer = match (blank, &self.consultations) {
            (Some(name), _) => Err(format!("{name} is required, and may not be empty")),
            (None, Some(runs)) if is_tested => consultation::ask(runs, &arguments).await,
            _ => {
                Ok(self.spec.results.get(&*tool.name).map_or("No results.", String::as_str).into())
            }
        };
        if is_tested {
            // A consultation that failed was unanswered, through no fault of its arguments.
            let logged =
                if answer.is_err() && blank.is_none() { &Ok(String::new()) } else { &answer };
            self.record_call(&tool.name, &arguments, logged);
        }
        Ok(match answer {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(cause) => CallToolResult::error(vec![ContentBlock::text(cause)]),
        }
        .into())
    }
}
