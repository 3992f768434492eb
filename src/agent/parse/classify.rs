//! Turning a provider's error into a reason. Only a CLI's own error records come here,
//! never a model's text.

use crate::domain::outcome::{Failure, Reason};

/// Providers send 429 or 400 for an empty account too, and only the code or text differs.
const QUOTA_MARKS: &[&str] = &[
    "insufficient_quota",
    "exceeded your current quota",
    "quota exceeded. check your plan",
    "credit balance is too low",
    "insufficient balance",
    "insufficient credits",
    "billing_error",
    "usage_limit_reached",
    "hit your usage limit",
    "usage limit reached",
    "exhausted your daily quota",
    "terminalquotaerror",
];

/// `code` is the provider's or the CLI's own name for the error, if any.
pub fn provider_error(status: Option<u64>, code: &str, message: &str) -> Failure {
    let haystack = format!("{code} {message}").to_ascii_lowercase();
    let reason = match status {
        Some(401) => Reason::Auth,
        Some(402) => Reason::Quota,
        _ if QUOTA_MARKS.iter().any(|mark| haystack.contains(mark)) => Reason::Quota,
        Some(403) => Reason::Auth,
        Some(429 | 529) => Reason::RateLimited,
        _ => Reason::AgentError,
    };
    let message = message.trim();
    Failure::new(
        reason,
        match status.map(|status| status.to_string()) {
            Some(status) if !message.contains(&status) => format!("HTTP {status}: {message}"),
            _ if message.is_empty() => format!("the agent reported an error {code}"),
            _ => message.to_owned(),
        },
    )
}

/// The HTTP status in a message such as `unexpected status 401`.
pub fn status_after(message: &str, leads: &[&str]) -> Option<u64> {
    leads.iter().find_map(|lead| message.split_once(lead)?.1.get(..3)?.parse().ok())
}
