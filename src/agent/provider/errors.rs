//! What a provider's error means. Only error responses and a CLI's own error records come here,
//! never a model's text. Nothing here cuts a message: it may quote a key that is still to be masked.

use hyper::HeaderMap;
use jiff::Timestamp;

use super::error_fields::ErrorFields;
use super::outage::is_outage;
use super::times::{self, Period};
use crate::domain::outcome::{Cause, Failure, Reason};

/// The detail of a failure starts so if the request did not fit the model's context.
pub const OVERFLOW: &str = "context overflow";

/// A run waits no longer than this. For a longer wait, the run stops and says when to come back.
const MAX_WAIT_SECONDS: u64 = 300;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ErrorKind {
    RateLimited,
    /// The period is the one in the provider's documents, for a message that names no time.
    QuotaExhausted(Option<Period>),
    Unauthorized,
    ContextOverflow,
    /// The provider declined what this request holds, and may well serve other requests.
    Declined,
    /// The request is at fault, whether by its item or by the set-up.
    BadRequest,
    ServerError,
    /// The response is not of this API at all.
    InvalidResponse,
}

#[derive(Debug)]
enum Pattern {
    Status(&'static [u16]),
    /// Matches part of an error's `code`, `type`, `reason` or the like.
    Name(&'static str),
    /// Matches the message, unless the status blames the request: the message may then quote the
    /// item.
    Message(&'static str),
    /// Matches the message, whatever the status.
    AnyMessage(&'static str),
    /// A header or a field says how long to wait.
    RetryAfter,
}

/// The first match decides. tests/fixtures/provider-errors.json has an example of each case.
const CASES: &[(Pattern, ErrorKind)] = {
    use {ErrorKind::*, Pattern::*};
    &[
        (Status(&[401]), Unauthorized),
        (Status(&[402]), QuotaExhausted(None)),
        // Names that leave no doubt.
        (Name("api_key_invalid"), Unauthorized),
        (Name("invalid_api_key"), Unauthorized),
        (Name("flagged_input"), Declined),
        (Name("policy_violation"), Declined),
        (Name("content_filter"), Declined),
        (Name("invalid_prompt"), Declined),
        (Name("bio_policy"), Declined),
        (Name("cyber_policy"), Declined),
        (Name("invalid_image"), Declined),
        (Name("image_too_"), Declined),
        (Name("context_length_exceeded"), ContextOverflow),
        (Name("exceed_context_size"), ContextOverflow),
        (Name("enforced_spend_limit_reached"), QuotaExhausted(Some(Period::UtcMonth))),
        (Name("insufficient_quota"), QuotaExhausted(None)),
        (Name("credit_balance_exhausted"), QuotaExhausted(None)),
        (Name("spend_limit_exceeded"), QuotaExhausted(None)),
        (Name("usage_limit_exceeded"), QuotaExhausted(None)),
        (Name("usage_limit_reached"), QuotaExhausted(None)),
        (Name("billing_hard_limit_reached"), QuotaExhausted(None)),
        (Name("billing_error"), QuotaExhausted(None)),
        (Name("budget_exceeded"), QuotaExhausted(None)),
        // Google lists every quota that was passed, and one of 0 never comes back.
        (Message("limit: 0"), QuotaExhausted(None)),
        (Name("perday"), QuotaExhausted(Some(Period::PacificDay))),
        (Name("terminalquotaerror"), QuotaExhausted(None)),
        (Name("perminute"), RateLimited),
        // Wording, where the status and the name are those of another case.
        (Message("not your usage limit"), RateLimited),
        (AnyMessage("you have reached your specified"), QuotaExhausted(None)),
        (AnyMessage("credit balance is too low"), QuotaExhausted(None)),
        (AnyMessage("insufficient balance"), QuotaExhausted(None)),
        (AnyMessage("insufficient credits"), QuotaExhausted(None)),
        (Message("hit your rate limit"), RateLimited),
        (Message("you've hit your"), QuotaExhausted(None)),
        (Message("hit your spend cap"), QuotaExhausted(None)),
        (Message("usage limit reached"), QuotaExhausted(None)),
        (Message("hour limit reached"), QuotaExhausted(None)),
        (Message("weekly limit reached"), QuotaExhausted(None)),
        (Message("session limit reached"), QuotaExhausted(None)),
        (Message("out of extra usage"), QuotaExhausted(None)),
        (Message("out of credits"), QuotaExhausted(None)),
        (Message("used all available credits"), QuotaExhausted(None)),
        (Message("free-models-per-day"), QuotaExhausted(None)),
        (Message("spending cap"), QuotaExhausted(None)),
        (Message("key limit exceeded"), QuotaExhausted(None)),
        (Message("exhausted your daily quota"), QuotaExhausted(Some(Period::PacificDay))),
        (AnyMessage("api key not valid"), Unauthorized),
        (AnyMessage("incorrect api key provided"), Unauthorized),
        (Message("access token could not be refreshed"), Unauthorized),
        (AnyMessage("blocked by content filtering"), Declined),
        (Message("flagged"), Declined),
        (Message("moderation"), Declined),
        (Message("guardrail"), Declined),
        (Message("request blocked"), Declined),
        (AnyMessage("maximum context length"), ContextOverflow),
        (AnyMessage("prompt is too long"), ContextOverflow),
        (AnyMessage("context window"), ContextOverflow),
        (AnyMessage("exceeds the maximum number of tokens"), ContextOverflow),
        (Name("request_too_large"), ContextOverflow),
        // OpenAI's 429 for one request that is over the limit for a whole minute.
        (Message("request too large"), Declined),
        (Status(&[413]), Declined),
        (Status(&[400, 404, 422]), BadRequest),
        // Claude Code gives this name to any 403, so it comes after the refusals.
        (Name("authentication_"), Unauthorized),
        (Status(&[403]), Unauthorized),
        // Google words a limit per minute as a quota too.
        (RetryAfter, RateLimited),
        (Message("please retry in"), RateLimited),
        (Message("quota exceeded for"), RateLimited),
        (Message("exceeded your current quota"), QuotaExhausted(None)),
        (Message("quota exceeded"), QuotaExhausted(None)),
        (Status(&[429, 503, 529]), RateLimited),
        (Name("rate_limit"), RateLimited),
        (Name("overloaded"), RateLimited),
        (Name("slow_down"), RateLimited),
        (Name("resource_exhausted"), RateLimited),
        (Message("rate limit"), RateLimited),
        (Message("overloaded"), RateLimited),
        (Message("is at capacity"), RateLimited),
        (Name("invalid_request"), BadRequest),
    ]
};

impl Pattern {
    fn matches(&self, fields: &ErrorFields) -> bool {
        let may_quote_item = matches!(fields.status, Some(400 | 413 | 422));
        match self {
            Self::Status(statuses) => {
                fields.status.is_some_and(|status| statuses.contains(&status))
            }
            // A CLI may give no more than a text, with the name somewhere in it.
            Self::Name(name) if fields.has_body || may_quote_item => fields.names.contains(name),
            Self::Name(name) => fields.names.contains(name) || fields.messages.contains(name),
            Self::Message(words) => !may_quote_item && fields.messages.contains(words),
            Self::AnyMessage(words) => fields.messages.contains(words),
            Self::RetryAfter => fields.wait_seconds.is_some(),
        }
    }
}

fn case_of(fields: &ErrorFields) -> Option<usize> {
    CASES.iter().position(|(pattern, _)| pattern.matches(fields))
}

#[derive(Debug)]
pub struct ProviderError {
    pub kind: ErrorKind,
    pub failure: Failure,
}

impl ProviderError {
    pub fn classify(fields: &ErrorFields, now: Timestamp) -> Self {
        let usual = match fields.status {
            Some(300..500) if fields.status != Some(408) => ErrorKind::BadRequest,
            _ => ErrorKind::ServerError,
        };
        let wait = fields.wait_seconds.or_else(|| times::wait_in(&fields.message));
        // A spent account's error may carry the short wait of a limit per minute too.
        let long_wait = wait.filter(|seconds| *seconds > MAX_WAIT_SECONDS);
        let wait_ends = long_wait.and_then(|seconds| times::after(now, seconds));
        let (kind, resets_at) = match case_of(fields).map_or(usual, |case| CASES[case].1) {
            ErrorKind::RateLimited if long_wait.is_some() => {
                (ErrorKind::QuotaExhausted(None), wait_ends)
            }
            kind @ ErrorKind::QuotaExhausted(period) => {
                let named = fields.resets_at.or_else(|| times::reset_in(&fields.message, now));
                (kind, named.or_else(|| period?.end(now)).or(wait_ends))
            }
            kind => (kind, None),
        };
        let detail = describe(fields);
        let mut failure = match kind {
            ErrorKind::RateLimited => {
                Failure { retry_after_seconds: wait, ..Failure::new(Reason::RateLimited, detail) }
            }
            ErrorKind::QuotaExhausted(_) => {
                Failure { resets_at, ..Failure::new(Reason::Quota, detail) }
            }
            ErrorKind::Unauthorized => Failure::new(Reason::Auth, detail),
            ErrorKind::ContextOverflow => {
                Failure::too_large(Reason::AgentError, format!("{OVERFLOW}: {detail}"))
            }
            ErrorKind::Declined => Failure::declined(Reason::AgentError, detail),
            _ => Failure::new(Reason::AgentError, detail),
        };
        if matches!(kind, ErrorKind::RateLimited | ErrorKind::ServerError) && is_outage(fields) {
            failure.cause = Some(Cause::Unavailable);
        }
        Self { kind, failure }
    }
}

fn describe(fields: &ErrorFields) -> String {
    let mut message = fields.message.trim().to_owned();
    if !message.contains(&fields.upstream_message) {
        message = format!("{message}: {}", fields.upstream_message);
    }
    match fields.status.map(|status| status.to_string()) {
        Some(status) if !message.contains(&status) => format!("HTTP {status}: {message}"),
        _ if message.is_empty() => format!("the agent reported an error {}", fields.names.trim()),
        _ => message,
    }
}

/// What an HTTP response stands for. An error inside a 200, or in a stream, goes by its own code.
pub fn response_error(status: u16, headers: &HeaderMap, body: &[u8]) -> ProviderError {
    let now = Timestamp::now();
    ProviderError::classify(&ErrorFields::from_response(status, headers, body, now), now)
}

/// What a CLI's error record stands for. `code` is the provider's or the CLI's own name for the
/// error, or the provider's whole response. The message may hold that response too.
pub fn provider_error(status: Option<u64>, code: &str, message: &str) -> Failure {
    error_with_wait(status, code, message, None)
}

/// Like [`provider_error`], for a CLI that passes the provider's `Retry-After` on.
pub fn error_with_wait(
    status: Option<u64>,
    code: &str,
    message: &str,
    wait: Option<u64>,
) -> Failure {
    let fields = ErrorFields::from_record(status, code, message);
    let fields = ErrorFields { wait_seconds: wait.or(fields.wait_seconds), ..fields };
    ProviderError::classify(&fields, Timestamp::now()).failure
}

/// The HTTP status in a message such as `unexpected status 401`.
pub fn status_after(message: &str, leads: &[&str]) -> Option<u64> {
    leads.iter().find_map(|lead| message.split_once(lead)?.1.get(..3)?.parse().ok())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;
    use serde_json::Value;

    use super::*;

    /// A response if it has a body, and else what a CLI says.
    #[derive(Debug, Deserialize)]
    struct Example {
        status: Option<u16>,
        #[serde(default)]
        headers: BTreeMap<String, String>,
        body: Option<Value>,
        #[serde(default)]
        code: String,
        #[serde(default)]
        says: String,
        reason: Reason,
        wait: Option<u64>,
        resets_at: Option<Timestamp>,
        #[serde(default)]
        is_items_own: bool,
        #[serde(default)]
        overflows: bool,
        #[serde(default)]
        is_outage: bool,
    }

    #[test]
    fn every_documented_error_has_its_meaning_and_every_case_an_example() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/provider-errors.json");
        let examples: Vec<Example> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let now = "2030-03-15T12:00:00Z".parse().unwrap();
        let mut unused: BTreeMap<_, _> = CASES.iter().enumerate().collect();
        for example in examples {
            let Example { status, code, says, .. } = &example;
            let body = example.body.as_ref().map(Value::to_string);
            let headers = example.headers.iter();
            let headers = headers.map(|(name, to)| (name.parse().unwrap(), to.parse().unwrap()));
            let mut forms = vec![match &body {
                Some(body) => ErrorFields::from_response(
                    status.unwrap(),
                    &headers.collect(),
                    body.as_bytes(),
                    now,
                ),
                None => ErrorFields::from_record(status.map(Into::into), code, says),
            }];
            // A CLI may quote the same body in a message.
            if let Some(body) = body
                && example.headers.is_empty()
            {
                let quoted = format!("API Error: {body} (request 7)");
                forms.push(ErrorFields::from_record(status.map(Into::into), "", &quoted));
            }
            for fields in forms {
                if let Some(case) = case_of(&fields) {
                    unused.remove(&case);
                }
                let got = ProviderError::classify(&fields, now).failure;
                assert_eq!(
                    (got.reason, got.retry_after_seconds, got.resets_at, got.is_items_own),
                    (example.reason, example.wait, example.resets_at, example.is_items_own),
                    "{fields:?}"
                );
                assert_eq!(got.cause == Some(Cause::Unavailable), example.is_outage, "{fields:?}");
                assert_eq!(got.is_about_size(), example.overflows, "{fields:?}");
                assert_eq!(got.detail.starts_with(OVERFLOW), example.overflows, "{fields:?}");
            }
        }
        assert!(unused.is_empty(), "no example reaches {unused:?}");
    }
}
