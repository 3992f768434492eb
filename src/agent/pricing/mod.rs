//! What an agent's tokens cost: by the user's prices, by the CLI's own figure, or by a price list.

pub mod table;

use serde::{Deserialize, Serialize};

use self::table::{PriceQuery, Provider, Tier};
use super::account::CloudProvider;
use crate::config::Prices;
use crate::domain::outcome::Usage;
use crate::domain::wire_name;

/// Only their makers can serve these models, so the list price is a fair guess behind any gateway.
/// A model with open weights may be running on the user's own machine for nothing.
const CLOSED_MODELS: [(&str, &str); 8] = [
    ("claude", "anthropic"),
    ("gpt-", "openai"),
    ("codex-", "openai"),
    ("o1", "openai"),
    ("o3", "openai"),
    ("o4", "openai"),
    ("gemini", "google"),
    ("grok", "x-ai"),
];
const OPEN_GPT: &str = "gpt-oss";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Pricing {
    #[default]
    Unknown,
    /// Tokens count against a plan, and are not billed.
    Subscription,
    Configured(Prices),
    Listed(Vec<Tier>),
}

impl Pricing {
    /// Prices one request, whose size may put it in a dearer tier.
    pub fn of_request(&self, usage: Usage) -> Usage {
        self.charge(usage, usage.input_tokens.unwrap_or(0))
    }

    /// Prices a sum over requests, which does not tell how large any one request was.
    pub fn of_total(&self, usage: Usage) -> Usage {
        self.charge(usage, 0)
    }

    fn charge(&self, usage: Usage, request_size: u64) -> Usage {
        match self {
            Self::Subscription if usage.tokens().is_some() || usage.cost_usd.is_some() => {
                Usage { subscription: true, estimated: usage.estimated, ..usage.with_cost(None) }
            }
            _ if usage.tokens().is_none() => usage,
            Self::Configured(prices) => Usage {
                estimated: usage.estimated,
                ..usage.with_cost(Some(dollars(usage, prices)))
            },
            // A CLI that was told of no tokens reports a cost of 0.
            Self::Listed(tiers)
                if usage.cost_usd.is_none()
                    || (usage.cost_usd == Some(0.0) && usage.tokens() > Some(0)) =>
            {
                let tier = tiers.iter().rfind(|tier| tier.from <= request_size);
                tier.map_or(usage, |tier| Usage {
                    estimated: true,
                    prices_date: Some(table::DATE),
                    ..usage.with_cost(Some(dollars(usage, &tier.prices)))
                })
            }
            _ => usage,
        }
    }
}

fn dollars(usage: Usage, prices: &Prices) -> f64 {
    let Usage { cached_tokens: cached, cache_write_tokens: written, .. } = usage;
    let fresh = usage.input_tokens.unwrap_or(0).saturating_sub(cached).saturating_sub(written);
    let per_million = fresh as f64 * prices.input.0
        + cached as f64 * prices.cached_input.unwrap_or(prices.input).0
        + written as f64 * prices.cache_write.unwrap_or(prices.input).0
        + usage.output_tokens.unwrap_or(0) as f64 * prices.output.0;
    (per_million * 1e4).round() / 1e10
}

/// Where the price list may have this model, the likeliest entry first.
pub fn queries(
    model: &str,
    endpoint: Option<&str>,
    cloud: Option<CloudProvider>,
) -> Vec<PriceQuery> {
    let query = |provider, model: &str| PriceQuery { provider, model: model.to_owned() };
    let (vendor, rest) = model.split_once('/').map_or((None, model), |(v, r)| (Some(v), r));
    let mut queries = Vec::new();
    match endpoint {
        Some(url) if url.starts_with("https://") => {
            queries.extend([model, rest].map(|name| query(Provider::Url(url.to_owned()), name)))
        }
        // No provider sells over plain HTTP.
        Some(_) => {}
        None => {
            queries.extend(cloud.map(|cloud| query(Provider::Id(wire_name(cloud)), rest)));
            queries.extend(vendor.map(|id| query(Provider::Id(id.to_owned()), rest)));
        }
    }
    let name = model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase();
    for (prefix, maker) in CLOSED_MODELS {
        if name.starts_with(prefix) && !name.starts_with(OPEN_GPT) {
            queries.push(query(Provider::Id(maker.to_owned()), &name));
        }
    }
    queries
}

#[cfg(test)]
mod tests {
    use genai_prices::UsageKey;

    use super::*;

    #[test]
    fn the_rates_read_off_price_a_request_as_the_crate_does() {
        let mut random = fastrand::Rng::with_seed(17);
        let mut tiered = 0;
        for provider in genai_prices::Calculator::bundled().providers() {
            if !["anthropic", "openai", "google", "x-ai"].contains(&provider.id()) {
                continue;
            }
            for model in provider.models() {
                let id = Provider::Id(provider.id().to_owned());
                let query = PriceQuery { provider: id, model: model.id().to_owned() };
                let Some(tiers) = query.tiers() else { continue };
                tiered += usize::from(tiers.len() > 1);
                let pricing = Pricing::Listed(tiers);
                for input in [900, 200_000, 200_001, random.u64(900..2_000_000)] {
                    let cached = random.u64(0..input / 2);
                    let written = random.u64(0..input / 2);
                    let output = random.u64(0..50_000);
                    let ours = pricing.of_request(Usage {
                        input_tokens: Some(input),
                        cached_tokens: cached,
                        cache_write_tokens: written,
                        output_tokens: Some(output),
                        ..Default::default()
                    });
                    let theirs = query.cost(&genai_prices::Usage::from([
                        (UsageKey::INPUT_TOKENS, input as f64),
                        (UsageKey::CACHE_READ_TOKENS, cached as f64),
                        (UsageKey::CACHE_WRITE_TOKENS, written as f64),
                        (UsageKey::OUTPUT_TOKENS, output as f64),
                    ]));
                    let gap = (ours.cost_usd.unwrap() - theirs.unwrap()).abs();
                    assert!(gap < 1e-6, "{query:?}: {ours:?} against {theirs:?}");
                }
            }
        }
        assert!(tiered > 5, "only {tiered} models have tiers");
    }
}
