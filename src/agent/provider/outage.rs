//! Whether an error is a failure of the provider's service, which any request would have met.

use super::error_fields::ErrorFields;

/// How providers and CLIs say that the service has no room, under whatever status.
const OVERLOADED: &[&str] = &["overloaded", "is at capacity", "experiencing high demand"];

/// How a failed service or connection is worded where no status is given.
#[rustfmt::skip]
const WITHOUT_STATUS: &[&str] = &[
    // Providers' names for an error inside a stream, and LiteLLM's for any.
    "server_error", "api_error", "internal server error", "internalservererror", "bad gateway",
    "badgatewayerror", "service unavailable", "serviceunavailable", "gateway timeout",
    "an error occurred while processing your request", "the server had an error",
    // Node, Bun and the providers' SDKs.
    "connection error", "connection refused", "connection reset", "connection closed",
    "connection lost", "connection dropped", "unable to connect", "cannot connect", "fetch failed",
    "socket hang up", "socket connection was closed", "other side closed", "premature close",
    "request timed out", "econnrefused", "econnreset", "enotfound", "eai_again", "etimedout",
    "ehostunreach", "enetunreach", "und_err_socket",
    // Codex, whose "stream disconnected" also introduces the faults of a request.
    "connection failed", "error sending request", "error decoding response body",
    "stream closed before response.completed", "idle timeout waiting for",
];

/// Node's whole message for a body that breaks off, alone and as Qwen Code wraps it.
const BROKEN_OFF: &[&str] = &["terminated", "[api error: terminated"];

/// Faults of the set-up, which no wait cures, and faults of one request or reply, which local
/// servers report as a 500.
#[rustfmt::skip]
const OWN_FAULTS: &[&str] = &[
    "certificate", "received corrupt message", "proxy authentication", "proxy authorization",
    "failed to parse", "error parsing", "'input':", "jinja", "chat template", "not supported",
    "unsupported", "does not support", "context size", "too large to process",
];

pub fn is_outage(fields: &ErrorFields) -> bool {
    let says = |phrases: &[&str]| {
        phrases.iter().any(|words| fields.names.contains(words) || fields.messages.contains(words))
    };
    if names_own_fault(&fields.message) || says(OWN_FAULTS) {
        return false;
    }
    match fields.status {
        // These two say that the server cannot do what was asked.
        Some(501 | 505) => false,
        Some(408 | 500..) => true,
        Some(_) => says(OVERLOADED),
        None => {
            says(OVERLOADED)
                || says(WITHOUT_STATUS)
                || BROKEN_OFF.iter().any(|start| fields.messages.starts_with(start))
        }
    }
}

/// `cause` is a provider's message, or the HTTP client's reason for having no response.
pub fn names_own_fault(cause: &str) -> bool {
    let cause = cause.to_ascii_lowercase();
    OWN_FAULTS.iter().any(|words| cause.contains(words))
}
