//! The exchange with the agent: a handshake, a new session, its model, and one prompt.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    AuthenticateRequest, ClientCapabilities, ClientSessionCapabilities, ContentBlock,
    Implementation, InitializeRequest, InitializeResponse, NewSessionRequest, NewSessionResponse,
    NoticeCapabilities, PromptRequest, PromptResponse, RequestPermissionRequest,
    RequestPermissionResponse, SessionConfigKind, SessionConfigOption, SessionConfigOptionCategory,
    SessionConfigSelectOption, SessionConfigSelectOptions, SessionNotification,
    SetSessionConfigOptionRequest, TextContent,
};
use agent_client_protocol::{
    Agent, Client, ConnectTo, Error, ErrorCode, UntypedMessage, on_receive_notification,
    on_receive_request,
};
use serde_json::json;
use tokio::time::timeout;

use super::errors::SessionError;
use super::turn::{Turn, lock};
use crate::config::PROGRAM;
use crate::domain::outcome::Reason;

/// This is long enough for `npx` to fetch an agent. A CLI that is not in ACP mode waits for ever.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(180);

/// The id of the method by which Codex's adapter logs in with the key in its environment.
const KEY_LOGIN: &str = "api-key";

pub struct Request<'a> {
    pub prompt: &'a str,
    pub model: Option<&'a str>,
    /// The agent has a key, and a login with the key would not be stored.
    pub may_log_in: bool,
}

pub async fn run(
    transport: impl ConnectTo<Client> + 'static,
    request: &Request<'_>,
    turn: &Arc<Mutex<Turn>>,
) -> Result<PromptResponse, SessionError> {
    let for_updates = Arc::clone(turn);
    let for_permissions = Arc::clone(turn);
    let mut ended = None;
    // The connection's own error only says that the pipes broke, which leaves `ended` empty.
    let _ = Client
        .v1()
        .on_receive_notification(
            async move |notice: SessionNotification, _| {
                lock(&for_updates).observe(notice);
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async move |request: RequestPermissionRequest, responder, _| {
                responder
                    .respond(RequestPermissionResponse::new(lock(&for_permissions).decide(request)))
            },
            on_receive_request!(),
        )
        .connect_with(transport, async |agent: ConnectionTo<Agent>| {
            ended = Some(converse(&agent, request, turn).await);
            Ok(())
        })
        .await;
    ended.unwrap_or(Err(SessionError::Disconnected))
}

async fn converse(
    agent: &ConnectionTo<Agent>,
    request: &Request<'_>,
    turn: &Mutex<Turn>,
) -> Result<PromptResponse, SessionError> {
    let hello = initialize(agent).await?;
    let folder = std::env::current_dir().map_err(|error| SessionError::setup(error.to_string()))?;
    let open = || agent.send_request(NewSessionRequest::new(&folder)).block_task();
    let takes_key = hello.auth_methods.iter().any(|method| &*method.id().0 == KEY_LOGIN);
    let session = match open().await {
        Err(error) if error.code == ErrorCode::AUTH_REQUIRED && request.may_log_in && takes_key => {
            agent.send_request(AuthenticateRequest::new(KEY_LOGIN)).block_task().await?;
            open().await?
        }
        opened => opened?,
    };
    if let Some(model) = request.model {
        // Going on would have another model answer than the one that was asked for.
        let summary = format!(
            "the agent did not take the model {model}. Name one that it offers, or leave `model` out and choose one in `command`"
        );
        choose_model(agent, &session, model).await.map_err(|error| in_setup(error, &summary))?;
    }
    let name = hello.agent_info.map(|info| info.name).unwrap_or_default();
    let prompt = lock(turn).begin(session.session_id.clone(), &name, request.prompt);
    let words = vec![ContentBlock::Text(TextContent::new(prompt))];
    Ok(agent.send_request(PromptRequest::new(session.session_id, words)).block_task().await?)
}

async fn initialize(agent: &ConnectionTo<Agent>) -> Result<InitializeResponse, SessionError> {
    // To a client that takes no notices, an agent sends its warnings as a part of the answer.
    let session = ClientSessionCapabilities::new().notices(NoticeCapabilities::new());
    let hello = InitializeRequest::new(ProtocolVersion::V1)
        .client_capabilities(ClientCapabilities::new().session(session))
        .client_info(Implementation::new(PROGRAM, env!("CARGO_PKG_VERSION")));
    let fix = "Check that `command` starts it in ACP mode";
    timeout(HANDSHAKE_TIMEOUT, agent.send_request(hello).block_task())
        .await
        .map_err(|_| {
            SessionError::setup(format!(
                "the agent did not answer within {HANDSHAKE_TIMEOUT:?}. {fix}"
            ))
        })?
        .map_err(|error| in_setup(error, "the handshake failed"))
}

async fn choose_model(
    agent: &ConnectionTo<Agent>,
    session: &NewSessionResponse,
    model: &str,
) -> Result<(), Error> {
    let mut options = session.config_options.iter().flatten();
    let Some(option) = options.find(|it| it.category == Some(SessionConfigOptionCategory::Model))
    else {
        // This request came before config options, and is all that Gemini CLI has.
        let choice = json!({ "sessionId": session.session_id, "modelId": model });
        let request = UntypedMessage::new("session/set_model", choice)?;
        return agent.send_request(request).block_task().await.map(drop);
    };
    let choices = choices_of(option);
    let by_value = choices.iter().find(|choice| &*choice.value.0 == model);
    let choice = by_value.or_else(|| choices.iter().find(|choice| choice.name == model));
    let value = choice.map_or(model, |choice| &choice.value.0);
    if matches!(&option.kind, SessionConfigKind::Select(it) if &*it.current_value.0 == value) {
        return Ok(());
    }
    let request =
        SetSessionConfigOptionRequest::new(session.session_id.clone(), option.id.clone(), value);
    agent.send_request(request).block_task().await.map(drop)
}

fn choices_of(option: &SessionConfigOption) -> Vec<&SessionConfigSelectOption> {
    let SessionConfigKind::Select(select) = &option.kind else { return Vec::new() };
    match &select.options {
        SessionConfigSelectOptions::Ungrouped(choices) => choices.iter().collect(),
        SessionConfigSelectOptions::Grouped(groups) => {
            groups.iter().flat_map(|group| &group.options).collect()
        }
        _ => Vec::new(),
    }
}

/// Blames the set-up, unless the error has a cause of its own, such as a missing login.
fn in_setup(error: Error, summary: &str) -> SessionError {
    match error.into() {
        SessionError::Failed(failure) if failure.reason == Reason::AgentError => {
            SessionError::setup(format!("{summary}\n{}", failure.detail))
        }
        other => other,
    }
}
