//! The price list that the `genai-prices` crate embeds. The decoded list holds megabytes for good,
//! so a short-lived process reads the list and hands back one model's prices.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use genai_prices::{PriceRequest, Usage, UsageKey};
use jiff::civil::{Date, date};
use serde::{Deserialize, Serialize};

use crate::config::{Price, Prices};
use crate::sys::{capture, process};

pub const COMMAND: &str = "__prices";
/// The day on which the pinned version of the crate was published, which the crate does not tell.
pub const DATE: Date = date(2026, 10, 30);

/// The queries are not passed as an argument, since a URL may hold a password.
const QUERIES_VARIABLE: &str = "PRICE_QUERIES";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REQUEST_TOKENS: u64 = 10_000_000;
const MAX_TIERS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Provider {
    Url(String),
    Id(String),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PriceQuery {
    pub provider: Provider,
    pub model: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tier {
    /// The input tokens of the smallest request that pays these prices.
    pub from: u64,
    pub prices: Prices,
}

/// The prices for the first query that the list can answer.
pub fn look_up(queries: &[PriceQuery]) -> Option<Vec<Tier>> {
    if queries.is_empty() {
        return None;
    }
    let ask = || -> io::Result<Option<Vec<Tier>>> {
        let mut command = Command::new(process::own_executable()?);
        command.arg(COMMAND).env(QUERIES_VARIABLE, serde_json::to_string(queries)?);
        let (_, printed) = capture::output_within(&command, LOOKUP_TIMEOUT)?;
        Ok(serde_json::from_slice(&printed)?)
    };
    ask().inspect_err(|error| tracing::warn!("cannot read the price list: {error}")).ok()?
}

/// A worker meets the same model, which the CLI chose, at the end of every attempt.
pub fn look_up_cached(queries: &[PriceQuery]) -> Option<Vec<Tier>> {
    static CACHE: Mutex<BTreeMap<Vec<PriceQuery>, Option<Vec<Tier>>>> = Mutex::new(BTreeMap::new());
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    cache.entry(queries.to_vec()).or_insert_with(|| look_up(queries)).clone()
}

pub fn serve() -> io::Result<()> {
    let queries: Vec<PriceQuery> =
        serde_json::from_str(&std::env::var(QUERIES_VARIABLE).map_err(io::Error::other)?)?;
    io::stdout().write_all(&serde_json::to_vec(&queries.iter().find_map(PriceQuery::tiers))?)
}

/// The crate prices requests and does not show its rates, so they are read off sample requests.
impl PriceQuery {
    pub(super) fn tiers(&self) -> Option<Vec<Tier>> {
        let mut tiers = vec![Tier { from: 0, prices: self.prices_at(1)? }];
        let dearest = self.prices_at(MAX_REQUEST_TOKENS)?;
        while let Some(last) = tiers.last().filter(|last| last.prices != dearest)
            && tiers.len() < MAX_TIERS
        {
            let mut within = last.from.max(1);
            let mut beyond = MAX_REQUEST_TOKENS;
            while beyond - within > 1 {
                let middle = within.midpoint(beyond);
                if self.prices_at(middle)? == last.prices {
                    within = middle;
                } else {
                    beyond = middle;
                }
            }
            tiers.push(Tier { from: beyond, prices: self.prices_at(beyond)? });
        }
        Some(tiers)
    }

    fn prices_at(&self, input_tokens: u64) -> Option<Prices> {
        let size = input_tokens as f64;
        let fee = self.cost(&Usage::new())?;
        let with =
            |key: UsageKey| self.cost(&Usage::from([(UsageKey::INPUT_TOKENS, size), (key, size)]));
        let rate = |dollars: f64| Price(((dollars / size * 1e12).round() / 1e6).max(0.0));
        let input = with(UsageKey::INPUT_TOKENS)?;
        Some(Prices {
            input: rate(input - fee),
            output: rate(with(UsageKey::OUTPUT_TOKENS)? - input),
            cached_input: Some(rate(with(UsageKey::CACHE_READ_TOKENS)? - fee)),
            cache_write: Some(rate(with(UsageKey::CACHE_WRITE_TOKENS)? - fee)),
        })
    }

    pub(super) fn cost(&self, usage: &Usage) -> Option<f64> {
        let request = PriceRequest::new(&self.model, usage);
        let request = match &self.provider {
            Provider::Url(url) => request.with_provider_api_url(url),
            Provider::Id(id) => request.with_provider_id(id),
        };
        Some(genai_prices::calculate(&request).ok()?.total_price)
    }
}

#[cfg(test)]
mod tests {

    #[test]
    fn the_date_is_that_of_the_pinned_version() {
        let manifest = include_str!("../../../Cargo.toml");
        assert!(
            manifest.contains("genai-prices = \"=0.2.1\""),
            "set DATE to the new release's day"
        );
    }
}
