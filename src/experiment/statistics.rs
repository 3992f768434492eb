//! Intervals, tests and sample sizes for proportions.

use serde::Serialize;

/// The normal quantiles for a two-sided level of 0.05, and for 80% power.
const Z_LEVEL: f64 = 1.959_963_984_540_054;
const Z_POWER: f64 = 0.841_621_233_572_914_3;

/// As in SciPy, a table that is likelier than the observed one by only this share is a tie.
const TIE_TOLERANCE: f64 = 1e-14;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Proportion {
    pub hits: u64,
    pub n: u64,
}

impl FromIterator<bool> for Proportion {
    fn from_iter<I: IntoIterator<Item = bool>>(outcomes: I) -> Self {
        let add = |sum: Self, hit| Self { hits: sum.hits + u64::from(hit), n: sum.n + 1 };
        outcomes.into_iter().fold(Self::default(), add)
    }
}

/// A proportion with its 95% Wilson score interval.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Estimate {
    pub hits: u64,
    pub n: u64,
    pub rate: f64,
    pub low: f64,
    pub high: f64,
}

impl Proportion {
    fn rate(self) -> Option<f64> {
        (self.n > 0 && self.hits <= self.n).then(|| self.hits as f64 / self.n as f64)
    }

    pub fn estimate(self) -> Option<Estimate> {
        let Self { hits, n } = self;
        let rate = self.rate()?;
        let weight = Z_LEVEL.powi(2) / n as f64;
        let centre = (rate + weight / 2.0) / (1.0 + weight);
        let half_width = (weight * (rate * (1.0 - rate) + weight / 4.0)).sqrt() / (1.0 + weight);
        // The ends are exact; rounding would leave them a hair inside or outside.
        let low = if hits == 0 { 0.0 } else { centre - half_width };
        let high = if hits == n { 1.0 } else { centre + half_width };
        Some(Estimate { hits, n, rate, low, high })
    }
}

/// Fisher's exact test, two-sided: the chance, with the margins fixed, of a table that is no
/// likelier than this one.
pub fn fisher_exact(a: Proportion, b: Proportion) -> f64 {
    let hits = a.hits + b.hits;
    let fewest = hits.saturating_sub(b.n);
    let most = hits.min(a.n);
    let mode = ((hits + 1) * (a.n + 1) / (a.n + b.n + 2)).clamp(fewest, most);
    // P(k + 1 hits in `a`) / P(k hits in `a`), as a fraction of two whole numbers.
    let step = |k: u64| (((a.n - k) * (hits - k)) as f64, ((k + 1) * (b.n + k + 1 - hits)) as f64);

    // Logs of each table's chance over the mode's. Walking outwards, in place of subtracting huge
    // log-factorials, gives mirror-image tables the very same value, so that they tie at any size.
    let at = |k: u64| (k - fewest) as usize;
    let mut logs = vec![0.0; at(most) + 1];
    for k in mode..most {
        let (above, below) = step(k);
        logs[at(k + 1)] = logs[at(k)] + (above / below).ln();
    }
    for k in (fewest..mode).rev() {
        let (above, below) = step(k);
        logs[at(k)] = logs[at(k + 1)] + (below / above).ln();
    }

    let observed: f64 = logs[at(a.hits)];
    // A logarithm's rounding error grows with its size.
    let limit = observed + TIE_TOLERANCE * observed.abs().max(1.0);
    if limit >= 0.0 {
        return 1.0;
    }
    let tails: f64 =
        logs.iter().filter(|log| **log <= limit).map(|log| (log - observed).exp()).sum();
    let all: f64 = logs.iter().map(|log| log.exp()).sum();
    (observed + (tails / all).ln()).exp().min(1.0)
}

/// Trials per arm for 80% power at 0.05, were the observed rates the true ones; none if they are
/// equal. The normal approximation, with Fleiss's continuity correction to suit Fisher's test.
pub fn trials_needed(a: Proportion, b: Proportion) -> Option<u64> {
    let (a, b) = a.rate().zip(b.rate())?;
    let gap = Some((a - b).abs()).filter(|gap| *gap > 0.0)?;
    let variance = |rate: f64| rate * (1.0 - rate);
    let if_equal = (2.0 * variance(a.midpoint(b))).sqrt();
    let if_observed = (variance(a) + variance(b)).sqrt();
    let plain = ((Z_LEVEL * if_equal + Z_POWER * if_observed) / gap).powi(2);
    let corrected = plain / 4.0 * (1.0 + (1.0 + 4.0 / (plain * gap)).sqrt()).powi(2);
    Some(corrected.ceil() as u64)
}
