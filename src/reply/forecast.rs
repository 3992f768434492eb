//! What the rest of a run is likely to cost, going by the items that have ended.

use std::fmt;

use serde::Serialize;

use crate::domain::counts::Status;
use crate::domain::item::Item;
use crate::domain::outcome::Usage;
use crate::domain::text::counted;
use crate::plan::placeholders::Placeholders;
use crate::plan::prompt::{self, TOKENS_PER_BYTE};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::views::costs;

/// How far the tokens that a byte adds may plausibly be from the rule of thumb.
const SLOPE_DOUBT: f64 = 0.5;
/// A few items that happen to agree prove no more than this.
const LEAST_ERROR: f64 = 0.1;
const ERROR_FROM_ONE: f64 = 0.5;
/// A batch is offered where a subagent reads this many times its item.
const OVERHEAD_FOR_BATCHES: f64 = 10.0;
const OFFERED_BATCH: usize = 20;
/// The price of an output token in input tokens, about, with the large providers.
const OUTPUT_WEIGHT: f64 = 5.0;
/// What a batch's answer should stay under.
const BATCH_OUTPUT_TOKENS: f64 = 4000.0;

#[derive(Debug, Serialize)]
pub struct Forecast {
    items: usize,
    #[serde(flatten)]
    likely: Figures<u64, f64>,
    seconds: f64,
    range: Figures<[u64; 2], [f64; 2]>,
    #[serde(skip)]
    pub batch_size: Option<usize>,
}

#[derive(Debug, Serialize)]
struct Figures<Tokens, Dollars> {
    #[serde(skip_serializing_if = "Option::is_none")]
    input_tokens: Option<Tokens>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_tokens: Option<Tokens>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost_usd: Option<Dollars>,
}

/// The subagents that are yet to run, and the bytes of all their items.
#[derive(Clone, Copy)]
struct Rest {
    subagents: f64,
    bytes: f64,
}

#[derive(Debug, Clone, Copy)]
struct Estimate {
    likely: f64,
    range: [f64; 2],
}

impl Forecast {
    pub fn of(journal: &Journal) -> Result<Option<Self>, StoreError> {
        let ledger = &journal.ledger;
        let spec = &ledger.pass.spec;
        let pending = ledger.indexes_where(|item| item.status() == Status::Pending);
        let samples = if pending.is_empty() { Vec::new() } else { costs::samples(ledger, spec) };
        if samples.is_empty() {
            return Ok(None);
        }
        let placeholders = Placeholders::new(&ledger.header.columns);
        let prompt_bytes = |item: &Item| prompt::for_item(spec, &placeholders, item).len();
        let shared = prompt_bytes(&Item::from_text(""));
        let bytes_of = |indexes: &[usize]| {
            let own = |item: Item| {
                prompt_bytes(&item).saturating_sub(shared) as f64 + item.file_bytes() as f64
            };
            indexes.iter().map(|index| journal.item(*index).map(own)).sum::<Result<f64, _>>()
        };
        let sizes =
            samples.iter().map(|it| bytes_of(&it.indexes)).collect::<Result<Vec<_>, _>>()?;
        let items: usize = samples.iter().map(|it| it.indexes.len()).sum();
        // Items will leave their batches as often as they have so far, and need further subagents.
        let split = samples.iter().filter(|it| it.left_batch.is_some());
        let kept = items - split.clone().map(|it| it.indexes.len()).sum::<usize>();
        let subagents = (pending.len() * kept).div_ceil(items * spec.items_per_subagent())
            + (pending.len() * split.count()).div_ceil(items);
        let rest = Rest { subagents: subagents as f64, bytes: bytes_of(&pending)? };
        let fit = |measure: fn(Usage) -> Option<f64>, slope: f64, doubt: f64| {
            let points = sizes
                .iter()
                .zip(&samples)
                .filter_map(|(size, it)| Some((*size, measure(it.usage)?)));
            extend(&points.collect::<Vec<_>>(), slope, doubt, rest)
        };
        let spent: Usage = samples.iter().map(|sample| sample.usage).sum();
        let count = samples.len() as f64;
        let input = fit(|usage| Some(usage.input_tokens? as f64), TOKENS_PER_BYTE, SLOPE_DOUBT);
        let output = match spec.items_per_subagent() {
            1 => fit(|usage| Some(usage.output_tokens? as f64), 0.0, SLOPE_DOUBT),
            // A batch's answer grows with its items, and a pilot's batch may be a small one.
            _ => spent.output_tokens.map(|all| {
                Estimate::around(all as f64 / items as f64 * pending.len() as f64, ERROR_FROM_ONE)
            }),
        };
        let cost = match (spent.cost_usd, spent.tokens(), input.zip(output)) {
            (Some(_), Some(1..), Some((input, output))) if spec.items_per_subagent() > 1 => {
                Some(Estimate::priced(input, output, spent))
            }
            (Some(cost), Some(tokens @ 1..), _) => {
                let price = cost / tokens as f64;
                fit(|usage| usage.cost_usd, price * TOKENS_PER_BYTE, price * SLOPE_DOUBT)
            }
            _ => fit(|usage| usage.cost_usd, 0.0, 0.0),
        };
        let each = samples.iter().map(|sample| f64::from(sample.seconds)).sum::<f64>() / count;
        let waves = subagents.div_ceil(ledger.pass.max_parallel.max(1));
        let has_overhead =
            input.is_some_and(|it| it.likely > OVERHEAD_FOR_BATCHES * TOKENS_PER_BYTE * rest.bytes);
        let fitting =
            BATCH_OUTPUT_TOKENS * items as f64 / spent.output_tokens.unwrap_or(0).max(1) as f64;
        let batch_size = Some(OFFERED_BATCH.min(fitting as usize).min(pending.len()))
            .filter(|size| *size > 1 && has_overhead && !spec.edit && spec.batch_size.is_none());
        let tokens = |it: f64| it.round() as u64;
        let dollars = |it: f64| (it * 1e6).round() / 1e6;
        Ok(Some(Self {
            items: pending.len(),
            likely: Figures {
                input_tokens: input.map(|it| tokens(it.likely)),
                output_tokens: output.map(|it| tokens(it.likely)),
                cost_usd: cost.map(|it| dollars(it.likely)),
            },
            seconds: (each * waves as f64 * 10.0).ceil() / 10.0,
            range: Figures {
                input_tokens: input.map(|it| it.range.map(tokens)),
                output_tokens: output.map(|it| it.range.map(tokens)),
                cost_usd: cost.map(|it| it.range.map(dollars)),
            },
            batch_size,
        }))
    }
}

impl Estimate {
    fn around(likely: f64, error: f64) -> Self {
        Self { likely, range: [(likely * (1.0 - error)).max(0.0), likely * (1.0 + error)] }
    }

    /// What those tokens cost, at the rates that `spent` shows.
    fn priced(input: Self, output: Self, spent: Usage) -> Self {
        let weigh = |input: f64, output: f64| input + OUTPUT_WEIGHT * output;
        let count = |tokens: Option<u64>| tokens.unwrap_or(0) as f64;
        let rate = spent.cost_usd.unwrap_or(0.0)
            / weigh(count(spent.input_tokens), count(spent.output_tokens));
        let range = [0, 1].map(|end| rate * weigh(input.range[end], output.range[end]));
        Self { likely: rate * weigh(input.likely, output.likely), range }
    }
}

/// Fits a line to (bytes, cost) and sums it over the rest. Where the points are too few, too alike
/// or too noisy to show a slope, it stays near `slope`, give or take `doubt`.
fn extend(points: &[(f64, f64)], slope: f64, doubt: f64, rest: Rest) -> Option<Estimate> {
    let count = Some(points.len() as f64).filter(|count| *count > 0.0)?;
    let sum =
        |term: &dyn Fn(f64, f64) -> f64| points.iter().map(|(x, y)| term(*x, *y)).sum::<f64>();
    let mean_x = sum(&|x, _| x) / count;
    let mean_y = sum(&|_, y| y) / count;
    let spread = sum(&|x, _| (x - mean_x).powi(2));
    let joint = sum(&|x, y| (x - mean_x) * (y - mean_y));
    let noise_with = |slope: f64| sum(&|x, y| (y - mean_y - slope * (x - mean_x)).powi(2));
    let noise = match points.len() {
        3.. if spread > 0.0 => noise_with(joint / spread) / (count - 2.0),
        _ => noise_with(slope) / (count - 1.0).max(1.0),
    };
    // How far the points, and not the rule of thumb, decide.
    let trust = spread * doubt.powi(2) / (spread * doubt.powi(2) + noise).max(f64::MIN_POSITIVE);
    let slope = (slope + trust * (joint / spread.max(f64::MIN_POSITIVE) - slope)).max(0.0);
    let extra_bytes = rest.bytes - rest.subagents * mean_x;
    let likely = (rest.subagents * mean_y + slope * extra_bytes).max(0.0);
    let variance = noise * (rest.subagents + rest.subagents.powi(2) / count)
        + (1.0 - trust) * (doubt * extra_bytes / 2.0).powi(2);
    let least = if points.len() == 1 { ERROR_FROM_ONE } else { LEAST_ERROR };
    Some(Estimate::around(likely, least.max(2.0 * variance.sqrt() / likely.max(f64::MIN_POSITIVE))))
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { items, likely, seconds, range, .. } = self;
        write!(f, "Forecast for the other {}: ", counted(*items, "item"))?;
        let tokens = [
            ("in", likely.input_tokens.zip(range.input_tokens)),
            ("out", likely.output_tokens.zip(range.output_tokens)),
        ];
        for (way, figures) in tokens {
            if let Some((likely, [low, high])) = figures {
                write!(f, "{likely} tokens {way} ({low} to {high}), ")?;
            }
        }
        if let Some((likely, [low, high])) = likely.cost_usd.zip(range.cost_usd) {
            write!(f, "${likely:.4} (${low:.4} to ${high:.4}), ")?;
        }
        write!(f, "about {seconds} s.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REST: Rest = Rest { subagents: 100.0, bytes: 400_000.0 };

    #[test]
    fn a_clear_slope_is_followed() {
        let points = [(100.0, 1100.0), (500.0, 1500.0), (900.0, 1900.0)];
        assert_eq!(extend(&points, 0.25, 0.5, REST).unwrap().likely.round(), 500_000.0);
    }

    #[test]
    fn noise_among_items_of_one_size_is_not_taken_for_a_slope() {
        let points = [(100.0, 9000.0), (101.0, 12_000.0), (102.0, 10_500.0)];
        let Estimate { likely, range } = extend(&points, 0.25, 0.5, REST).unwrap();
        assert!((1_140_000.0..1_160_000.0).contains(&likely), "{likely}");
        assert!(range[1] > 1.15 * likely);
    }
}
