//! How one attempt at an item ended.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::changes::Changes;
use super::is_default;
use super::reads::Reads;
use super::review::Review;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    ExitCode,
    AgentError,
    NoAnswer,
    InvalidResult,
    VerifyFailed,
    ProtectedPath,
    Conflict,
    WorkerLost,
    RateLimited,
    SpawnError,
    Auth,
    Quota,
    Timeout,
    PermissionDenied,
    SecretInChanges,
    /// The subagent said that it could not do the item. Asking again invites an invented result.
    CannotDo,
    /// The reviewer did not approve.
    Rejected,
    /// The item passed its checks but has no verdict from its reviewer.
    ReviewFailed,
    /// The item's file could not be given to the agent.
    Unreadable,
}

impl Reason {
    pub fn is_retryable(self) -> bool {
        match self {
            Self::ExitCode
            | Self::AgentError
            | Self::NoAnswer
            | Self::InvalidResult
            | Self::VerifyFailed
            | Self::Rejected
            | Self::ProtectedPath
            | Self::Conflict
            | Self::WorkerLost
            | Self::RateLimited => true,
            Self::SpawnError
            | Self::Auth
            | Self::Quota
            | Self::Timeout
            | Self::PermissionDenied
            | Self::SecretInChanges
            | Self::ReviewFailed
            | Self::Unreadable
            | Self::CannotDo => false,
        }
    }
}

/// Narrows a [`Reason`] down, where the run reacts to the difference.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The answer was cut off, or the request did not fit the model's context.
    TooLarge,
    /// The time ran out in `verify`, after the subagent had answered.
    CheckTimeout,
    /// The provider's service failed or could not be reached, which says nothing about the item.
    Unavailable,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The first line says what happened; any output follows it.
    pub detail: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_seconds: Option<u64>,
    /// When a spent account can be used again, if the provider says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<Timestamp>,
    /// The provider or the subagent declined what this item holds, which says nothing about the others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_items_own: bool,
    /// The cause is in the set-up, so every other item would fail too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub halts_run: bool,
}

impl Failure {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self {
            reason,
            cause: None,
            detail: detail.into(),
            retry_after_seconds: None,
            resets_at: None,
            is_items_own: false,
            halts_run: false,
        }
    }

    pub fn declined(reason: Reason, detail: impl Into<String>) -> Self {
        Self { is_items_own: true, ..Self::new(reason, detail) }
    }

    pub fn too_large(reason: Reason, detail: impl Into<String>) -> Self {
        Self { cause: Some(Cause::TooLarge), ..Self::new(reason, detail) }
    }

    /// Whether a smaller request, or a shorter answer, would have fitted.
    pub fn is_about_size(&self) -> bool {
        self.cause == Some(Cause::TooLarge)
    }

    /// What the next attempt is told. A rate limit does not displace a failure of the item's own.
    pub fn or_earlier(self, earlier: Option<Self>) -> Self {
        if self.reason == Reason::RateLimited { earlier.unwrap_or(self) } else { self }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Completed,
    Failed(Failure),
    #[default]
    Cancelled,
}

/// A figure that no agent reported stays absent; it never becomes 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// This count includes the cached tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<u64>,
    /// The input tokens that were read from a cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cached_tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// Some of the cost comes from the price list of `prices_date`, or some tokens from counting bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub estimated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prices_date: Option<Date>,
    /// The cost of some attempts is missing.
    #[serde(skip_serializing_if = "is_default")]
    pub partial: bool,
    /// Some of the tokens count against a plan, and have no cost.
    #[serde(skip_serializing_if = "is_default")]
    pub subscription: bool,
}

impl Usage {
    pub fn add(&mut self, other: Self) {
        fn sum<T>(a: Option<T>, b: Option<T>, add: fn(T, T) -> T) -> Option<T> {
            a.into_iter().chain(b).reduce(add)
        }
        self.partial |= other.partial
            || (self.cost_usd.is_some() && other.is_unpriced())
            || (other.cost_usd.is_some() && self.is_unpriced());
        self.estimated |= other.estimated;
        self.subscription |= other.subscription;
        self.prices_date = sum(self.prices_date, other.prices_date, Date::min);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.input_tokens = sum(self.input_tokens, other.input_tokens, u64::saturating_add);
        self.output_tokens = sum(self.output_tokens, other.output_tokens, u64::saturating_add);
        // A sum is rounded, so that 0.1 + 0.2 reads 0.3, and finite, since JSON has no infinity.
        let add_costs = |a: f64, b: f64| ((a + b) * 1e10).round().clamp(f64::MIN, f64::MAX) / 1e10;
        self.cost_usd = sum(self.cost_usd, other.cost_usd, add_costs);
    }

    fn is_unpriced(&self) -> bool {
        self.cost_usd.is_none() && self.tokens() > Some(0)
    }

    /// The same tokens, at a cost that is whole and no estimate.
    pub fn with_cost(self, cost_usd: Option<f64>) -> Self {
        Self { cost_usd, estimated: false, prices_date: None, partial: false, ..self }
    }

    /// One of `count` even shares, which add up to the whole.
    pub fn share(self, position: usize, count: usize) -> Self {
        let position = position as u64;
        let count = count.max(1) as u64;
        let of_tokens = |tokens: u64| tokens / count + u64::from(position < tokens % count);
        let up_to = |cost: f64, shares: u64| (cost * shares as f64 / count as f64 * 1e10).round();
        Self {
            input_tokens: self.input_tokens.map(of_tokens),
            output_tokens: self.output_tokens.map(of_tokens),
            cost_usd: (self.cost_usd)
                .map(|cost| (up_to(cost, position + 1) - up_to(cost, position)) / 1e10),
            cached_tokens: of_tokens(self.cached_tokens),
            cache_write_tokens: of_tokens(self.cache_write_tokens),
            ..self
        }
    }

    /// Takes off an `earlier` usage that this total includes. A smaller total cannot include it.
    pub fn since(self, earlier: Self) -> Self {
        if self.input_tokens < earlier.input_tokens {
            return self;
        }
        let less = |all: Option<u64>, old: Option<u64>| Some(all?.saturating_sub(old.unwrap_or(0)));
        Self {
            input_tokens: less(self.input_tokens, earlier.input_tokens),
            output_tokens: less(self.output_tokens, earlier.output_tokens),
            cached_tokens: self.cached_tokens.saturating_sub(earlier.cached_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_sub(earlier.cache_write_tokens),
            ..self
        }
    }

    pub fn tokens(&self) -> Option<u64> {
        [self.input_tokens, self.output_tokens].into_iter().flatten().reduce(u64::saturating_add)
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(each: I) -> Self {
        let mut total = Self::default();
        each.for_each(|usage| total.add(usage));
        total
    }
}

/// What may be spent. An absent figure is no limit.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
}

impl Budget {
    pub fn is_limited(self) -> bool {
        self.tokens.is_some() || self.cost_usd.is_some()
    }

    pub fn less(self, spent: Usage) -> Self {
        Self {
            tokens: self.tokens.map(|max| max.saturating_sub(spent.tokens().unwrap_or(0))),
            cost_usd: self.cost_usd.map(|max| max - spent.cost_usd.unwrap_or(0.0)),
        }
    }

    pub fn is_used_up_by(self, spent: Usage) -> bool {
        self.tokens.zip(spent.tokens()).is_some_and(|(max, spent)| spent >= max)
            || self.cost_usd.zip(spent.cost_usd).is_some_and(|(max, spent)| spent >= max)
    }
}

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [
            self.input_tokens.map(|count| format!("{count} tokens in")),
            (self.cached_tokens > 0).then(|| format!("{} of them cached", self.cached_tokens)),
            self.output_tokens.map(|count| format!("{count} tokens out")),
            self.cost_usd.map(|cost| match self.prices_date {
                Some(date) => format!("${cost:.4} estimated at the list prices of {date}"),
                None => format!("${cost:.4}"),
            }),
            (self.estimated && self.prices_date.is_none()).then(|| "estimated".to_owned()),
            self.partial.then(|| "without some attempts' cost".to_owned()),
            self.subscription.then(|| match self.cost_usd {
                Some(_) => "partly on a subscription".to_owned(),
                None => "on a subscription".to_owned(),
            }),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub answer: String,
    /// The middle of the answer was dropped at the capture limit.
    #[serde(skip_serializing_if = "is_default")]
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "even_if_null")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<AnsweringModel>,
    /// The file in the run's folder from which the agent can resume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Tools that the CLI would not let the model use.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    /// The subscription's `plan_share` is used up until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_resets_at: Option<Timestamp>,
    /// The workspace held more than the edits that land, so `verify` may have relied on the rest.
    #[serde(skip_serializing_if = "is_default")]
    pub has_leftovers: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reads: Reads,
    /// The prompt ended with the offer of `cannot_do`, which those of earlier releases lack.
    #[serde(skip_serializing_if = "is_default")]
    pub was_offered_way_out: bool,
}

/// The model that really answered, for an agent that was asked for one or left to choose.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AnsweringModel {
    pub agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked_for: Option<String>,
    pub model: String,
}

/// A schema may allow `null`, which is then a result like any other.
fn even_if_null<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(input).map(Some)
}

impl Outcome {
    pub fn cancelled() -> Self {
        Self { verdict: Verdict::Cancelled, ..Self::default() }
    }

    pub fn failed(failure: Failure) -> Self {
        Self { verdict: Verdict::Failed(failure), ..Self::default() }
    }

    /// With a schema, `verify` wants the JSON and not the prose around it.
    pub fn checked_text(&self) -> String {
        self.result.as_ref().map_or_else(|| self.answer.clone(), Value::to_string)
    }

    /// Whether the agent reported no usage, although it may have reached a model.
    pub fn hides_usage(&self) -> bool {
        use Reason::{Auth, Quota, RateLimited, SpawnError};
        let reason = self.failure().map(|failure| failure.reason);
        is_default(&self.usage) && !matches!(reason, Some(Auth | Quota | RateLimited | SpawnError))
    }

    pub fn has_edits(&self) -> bool {
        self.changes.as_ref().is_some_and(|changes| !changes.paths.is_empty())
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.verdict {
            Verdict::Failed(failure) => Some(failure),
            Verdict::Completed | Verdict::Cancelled => None,
        }
    }
}

/// What an attempt printed, masked and capped.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Output {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub stdout: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub stderr: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub verify: String,
    /// What the reviewer printed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reviewer: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub relayed: Vec<Exchange>,
}

/// One request through the relay. Bodies are never kept.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exchange {
    pub path: String,
    /// `None` if no response came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub request_bytes: u64,
    pub response_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Usage,
}
