//! Lengths of time, as people write them.

use std::time::Duration;

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Reads `90`, `"90s"`, `"20m"`, `"1h 30m"` or `"30d"`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => {
            let span: jiff::Span = text.parse().ok()?;
            span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()?
        }
    };
    Some(parsed.min(MAX_DURATION))
}

pub fn duration_of(value: &toml::Value) -> Option<Duration> {
    parse_duration(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

pub(super) fn any<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    duration_of(&toml::Value::deserialize(input)?)
        .ok_or_else(|| D::Error::custom(r#"expected a duration such as "90s", "20m" or "30d""#))
}

pub(super) fn positive<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    match any(input)? {
        Duration::ZERO => Err(D::Error::custom("expected a duration above 0")),
        duration => Ok(duration),
    }
}

pub(super) fn schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": ["string", "number"], "minimum": 0, "examples": ["90s", "20m", "30d"] })
}
