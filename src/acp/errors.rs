//! What an error from the agent means for the item.

use agent_client_protocol::{Error, ErrorCode, is_incoming_transport_closed};

use crate::agent::provider::errors::{provider_error, status_after};
use crate::domain::outcome::{Failure, Reason};

pub enum SessionError {
    Failed(Failure),
    /// The agent exited, or closed its output.
    Disconnected,
}

impl SessionError {
    /// No item can do better with this set-up.
    pub fn setup(detail: String) -> Self {
        Self::Failed(Failure::new(Reason::SpawnError, detail))
    }
}

impl From<Error> for SessionError {
    fn from(error: Error) -> Self {
        if is_incoming_transport_closed(&error) {
            Self::Disconnected
        } else {
            Self::Failed(failure_of(&error))
        }
    }
}

/// Agents put a provider's status in the code, or at the start of the details.
fn failure_of(error: &Error) -> Failure {
    let data = error.data.clone().unwrap_or_default();
    let details = data.as_str().or(data["details"].as_str()).or(data["message"].as_str());
    let status =
        u64::try_from(i32::from(error.code)).ok().or_else(|| status_after(details?, &[""]));
    let message = match details {
        Some(more) => format!("{}: {more}", error.message),
        None if data.is_null() => error.message.clone(),
        None => format!("{}: {data}", error.message),
    };
    let failure = provider_error(status, &data.to_string(), &message);
    match (error.code, failure.reason) {
        (ErrorCode::AUTH_REQUIRED, Reason::AgentError) => {
            let fix = "Log in with the agent itself, or name its key under `credentials`.";
            Failure::new(Reason::Auth, format!("{}\n{fix}", failure.detail))
        }
        _ => failure,
    }
}
