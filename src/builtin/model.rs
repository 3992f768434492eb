//! One request to the model, with the retries that only this process can make.

use std::error::Error;
use std::io::BufReader;
use std::thread::sleep;
use std::time::Duration;

use reqwest::blocking::Client;
use reqwest::header::CONTENT_TYPE;

use super::api::{self, Protocol, Reply, Request};
use super::ending::{Ending, is_prompt_truncated};
use super::error::BuiltinError;
use super::fallback::Fallback;
use super::response::{self, BodyError};
use crate::agent::builtin_settings::BuiltinSettings;
use crate::agent::environment;
use crate::agent::provider::client;
use crate::agent::provider::errors::{ErrorKind, ProviderError, response_error};
use crate::agent::provider::outage::names_own_fault;
use crate::agent::provider::tokens::Tokens;
use crate::config::Api;
use crate::domain::outcome::{Cause, Failure, Reason, Usage};

const RETRIES: u32 = 3;
const MAX_WAIT_SECONDS: u64 = 60;

pub struct Model {
    pub protocol: &'static dyn Protocol,
    pub usage: Usage,
    pub settings: BuiltinSettings,
    http: Client,
    url: String,
    name: String,
    key: Option<String>,
    /// The fallbacks that this endpoint has needed so far.
    fallbacks: Vec<Fallback>,
    has_been_answered: bool,
}

impl Model {
    pub fn new(
        base_url: &str,
        name: &str,
        key: Option<String>,
        settings: BuiltinSettings,
    ) -> Result<Self, BuiltinError> {
        let endpoint = client::endpoint(base_url).ok_or(BuiltinError::BaseUrl)?;
        let protocol = api::protocol(settings.api);
        Ok(Self {
            protocol,
            usage: Usage::default(),
            http: client::blocking(&endpoint, &environment::base())?,
            url: protocol.url(base_url, endpoint.path() != "/"),
            name: name.to_owned(),
            key,
            settings,
            fallbacks: Fallback::known_for(name),
            has_been_answered: false,
        })
    }

    /// A first request is never tried again here: nothing is lost by failing, and the scheduler
    /// has to hear of a rate limit. A later one is, since the turns before it were paid for.
    pub fn ask(&mut self, request: &Request) -> Result<Reply, Failure> {
        let mut body = self.protocol.body(&self.name, request, &self.settings);
        for fallback in &self.fallbacks {
            fallback.apply(&mut body);
        }
        let mut retries = if self.has_been_answered { 0..RETRIES } else { 0..0 };
        loop {
            let mut tokens = Tokens::default();
            let text = body.to_string();
            let request_bytes = text.len() as u64;
            let sent = self.send(text, &mut tokens);
            let counted = tokens.usage_or_estimate(request_bytes);
            self.usage.add(self.settings.pricing.of_request(counted));
            let error = match sent {
                Ok(reply) => {
                    self.has_been_answered = true;
                    return Ok(self.checked_against_counts(reply, request, tokens));
                }
                Err(error) => error,
            };
            if let Some(fallback) = Fallback::for_error(&error, &body, &self.settings) {
                fallback.apply(&mut body);
                self.fallbacks.push(fallback);
                continue;
            }
            let may_pass = matches!(error.kind, ErrorKind::RateLimited | ErrorKind::ServerError);
            let asked = error.failure.retry_after_seconds;
            match retries.next().map(|retry| asked.unwrap_or(1 << retry)) {
                Some(seconds) if may_pass && seconds <= MAX_WAIT_SECONDS => {
                    sleep(Duration::from_secs(seconds))
                }
                _ => return Err(error.failure),
            }
        }
    }

    /// Some servers call a reply whole when their own counts show that it is not.
    fn checked_against_counts(&self, mut reply: Reply, request: &Request, tokens: Tokens) -> Reply {
        // llama.cpp's Responses API never says `incomplete`.
        let written = tokens.usage().output_tokens;
        if self.settings.api == Api::Responses
            && reply.ending == Ending::Complete
            && self.settings.max_output_tokens.is_some_and(|max| written >= Some(max.into()))
        {
            reply.ending = Ending::Incomplete("max_output_tokens".into());
        }
        if let Some(read) =
            tokens.most_read().filter(|read| is_prompt_truncated(request.messages, *read))
        {
            reply.ending = Ending::PromptTruncated(read);
        }
        reply
    }

    fn send(&self, body: String, tokens: &mut Tokens) -> Result<Reply, ProviderError> {
        let mut request = self.http.post(&self.url).header(CONTENT_TYPE, "application/json");
        for (name, value) in self.protocol.headers(self.key.as_deref()) {
            request = request.header(name, value);
        }
        let request = request.body(body).build().map_err(|error| {
            let detail = format!("the key cannot go in a header: {}", client::root_cause(&error));
            own_error(ErrorKind::BadRequest, detail)
        })?;
        let mut response = self.http.execute(request).map_err(|error| self.no_response(&error))?;
        let read = if response.status().is_success() {
            response::read(self.protocol, BufReader::new(&mut response), tokens)
        } else {
            response::read_bytes(&mut response).and_then(|bytes| Err(BodyError::Reported(bytes)))
        };
        let reply = read.and_then(|json| {
            self.protocol.reply(&json).ok_or_else(|| BodyError::Foreign(json.to_string()))
        });
        reply.map_err(|error| match error {
            BodyError::Reported(bytes) => {
                response_error(response.status().as_u16(), response.headers(), &bytes)
            }
            BodyError::Lost(error) => self.no_response(&error),
            BodyError::Cut => outage(error.to_string()),
            _ => own_error(
                ErrorKind::InvalidResponse,
                format!("{} sent a reply that {error}", self.url),
            ),
        })
    }

    fn no_response(&self, error: &(dyn Error + 'static)) -> ProviderError {
        let cause = client::root_cause(error);
        let detail = format!("no response from {}: {cause}", self.url);
        if names_own_fault(&cause) {
            own_error(ErrorKind::BadRequest, detail)
        } else {
            outage(detail)
        }
    }
}

fn outage(detail: String) -> ProviderError {
    let mut error = own_error(ErrorKind::ServerError, detail);
    error.failure.cause = Some(Cause::Unavailable);
    error
}

fn own_error(kind: ErrorKind, detail: String) -> ProviderError {
    ProviderError { kind, failure: Failure::new(Reason::AgentError, detail) }
}
