//! How long a provider says to wait, and when it says that an account can be used again.

use std::sync::LazyLock;

use hyper::HeaderMap;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};
use regex::{Captures, Regex};

/// What a quota is counted over.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Period {
    UtcMonth,
    PacificDay,
}

impl Period {
    pub fn end(self, now: Timestamp) -> Option<Timestamp> {
        let last_day = match self {
            Self::UtcMonth => now.to_zoned_datetime(TimeZone::UTC).last_of_month(),
            Self::PacificDay => now.in_tz("America/Los_Angeles"),
        };
        Some(last_day.ok()?.tomorrow().ok()?.start_of_day().ok()?.timestamp())
    }
}

/// The time `seconds` from now, rounded up to a whole second.
pub fn after(now: Timestamp, seconds: u64) -> Option<Timestamp> {
    let start = now.as_second() + i64::from(now.subsec_nanosecond() > 0);
    Timestamp::from_second(start.checked_add_unsigned(seconds)?).ok()
}

/// `retry-after` holds seconds or a date.
pub fn wait_of(headers: &HeaderMap, now: Timestamp) -> Option<u64> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name| header(name)?.parse::<f64>().ok().filter(|number| number.is_finite());
    let until_date = || {
        let parser = jiff::fmt::rfc2822::DateTimeParser::new();
        Some(parser.parse_timestamp(header("retry-after")?).ok()?.duration_since(now).as_secs_f64())
    };
    let seconds = number("retry-after-ms").map(|millis| millis / 1e3);
    Some(seconds.or_else(|| number("retry-after")).or_else(until_date)?.ceil() as u64)
}

const AMOUNT: &str = r"([0-9]+(?:\.[0-9]+)?) ?(ms|milli|[dhms])[a-z]*";

/// Parses a duration such as `26s`, `1m30.5s` or `4 days 2 hours`, and rounds up.
pub fn seconds(duration: &str) -> Option<u64> {
    static PART: LazyLock<Regex> = LazyLock::new(|| pattern(AMOUNT));
    let each = PART.captures_iter(duration).filter_map(|part| {
        let unit = match part[2].to_ascii_lowercase().as_str() {
            "d" => 86_400.0,
            "h" => 3600.0,
            "m" => 60.0,
            "s" => 1.0,
            _ => 0.001,
        };
        Some(part[1].parse::<f64>().ok()? * unit)
    });
    Some(each.reduce(|sum, part| sum + part)?.ceil() as u64)
}

/// Finds a wait such as `try again in 12s`.
pub fn wait_in(message: &str) -> Option<u64> {
    static WAIT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!("(?:try again|retry|resets?) (?:in|after) ((?:{AMOUNT},? ?)+)"))
    });
    seconds(&WAIT.captures(message)?[1])
}

/// Finds a time such as `resets 3:20pm (America/Toronto)`, `try again at Dec 26th, 2026 3:05 PM` or
/// `regain access on 2031-01-01 at 00:00 UTC`. The default zone is this machine's, as for a CLI.
pub fn reset_in(message: &str, now: Timestamp) -> Option<Timestamp> {
    static RESET: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"limit reached\|(?<unix>[0-9]{10})|(?:resets?|try again|regain access)(?: at| on)? ",
            r"(?:(?:(?<iso>[0-9]{4}-[0-9]{2}-[0-9]{2})|(?<month>[a-z]{3})[a-z]* (?<day>[0-9]{1,2})",
            r"(?:st|nd|rd|th)?(?:, (?<year>[0-9]{4}))?),?(?: at)? )?",
            r"(?<hour>[0-9]{1,2})(?::(?<minute>[0-9]{2}))? ?(?<half>[ap]m)?",
            r"(?: ?(?:\((?<zone>[a-z0-9/_+-]+)\)|(?<utc>utc)))?",
        ))
    });
    let message = message.replace(['\u{202f}', '\u{a0}'], " ");
    let found = RESET.captures(&message)?;
    if let Some(unix) = number(&found, "unix") {
        return Timestamp::from_second(unix).ok();
    }
    let zone = match found.name("zone").or(found.name("utc")).map(|zone| zone.as_str()) {
        Some(name) if name.eq_ignore_ascii_case("utc") => TimeZone::UTC,
        Some(name) => TimeZone::get(name).ok()?,
        None => TimeZone::system(),
    };
    let time = time_of_day(&found)?;
    let today = now.to_zoned_datetime(zone.clone()).date();
    let on = |date: Date| zone.to_timestamp(date.to_datetime(time)).ok();
    if let Some(iso) = found.name("iso") {
        return on(iso.as_str().parse().ok()?);
    }
    // The time is given to the minute, so one that has only just passed is still the one meant.
    let is_ahead = |at: &Timestamp| now.duration_since(*at) < SignedDuration::from_mins(2);
    let Some(month) = found.name("month") else {
        return on(today).filter(is_ahead).or_else(|| on(today.checked_add(1.day()).ok()?));
    };
    let in_year = |year: i16| {
        on(Date::strptime("%Y %b %d", format!("{year} {} {}", month.as_str(), &found["day"]))
            .ok()?)
    };
    match number(&found, "year") {
        Some(year) => in_year(year),
        None => in_year(today.year()).filter(is_ahead).or_else(|| in_year(today.year() + 1)),
    }
}

fn time_of_day(found: &Captures) -> Option<Time> {
    let hour: i8 = number(found, "hour")?;
    let minute = number(found, "minute");
    match found.name("half").map(|half| half.as_str().eq_ignore_ascii_case("pm")) {
        Some(is_pm) => Time::new(hour % 12 + 12 * i8::from(is_pm), minute.unwrap_or(0), 0, 0).ok(),
        None => Time::new(hour, minute?, 0, 0).ok(),
    }
}

fn number<T: std::str::FromStr>(found: &Captures, name: &str) -> Option<T> {
    found.name(name)?.as_str().parse().ok()
}

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?i-u){source}")).expect("the patterns are fixed, and tested")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_with_no_zone_is_this_machines() {
        let local = |text: &str| TimeZone::system().to_timestamp(text.parse().unwrap()).unwrap();
        for (message, expected) in [
            ("5-hour limit reached ∙ resets 5am", "2030-12-26T05:00"),
            ("or try again at 3:05 PM.", "2030-12-25T15:05"),
            ("or try again at 12:00 PM.", "2030-12-25T12:00"),
            ("or try again at Dec 26th, 2030 12:05 AM.", "2030-12-26T00:05"),
            ("resets Jan 2 at 9am", "2031-01-02T09:00"),
        ] {
            assert_eq!(reset_in(message, local("2030-12-25T12:00:30")), Some(local(expected)));
        }
    }
}
