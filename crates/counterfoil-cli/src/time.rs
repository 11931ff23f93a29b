//! Durations and times as people type them.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime, civil};

/// `500ms`, `15s`, `5m`, `1h 30m`, `7d`, `2 weeks`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    // `1,000s` would be read as one second.
    if text.split(',').skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
        return Err("a comma in a duration's number is ambiguous; write 1000s or 1.5s".to_owned());
    }
    let span =
        text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    span.ok().and_then(|span| span.try_into().ok()).ok_or_else(|| {
        "expected a duration: a number and a unit from ms to weeks, such as \"500ms\", \"5m\" or \"7d\"".to_owned()
    })
}

/// A date or a time, in UTC unless it has an offset; or how long ago.
pub(crate) fn moment(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    // The other parsers would pass over the zone's name.
    if text.ends_with(']') {
        return text
            .parse::<ZonedDateTime>()
            .map(|time| time.timestamp())
            .map_err(|error| error.to_string());
    }
    let in_utc = || {
        let time = text.trim_end_matches(" UTC").parse::<civil::DateTime>().ok()?;
        TimeZone::UTC.to_timestamp(time).ok()
    };
    // As `date` and git print it.
    let spaced = || {
        let (time, offset) = text.rsplit_once(' ')?;
        offset.starts_with(['+', '-']).then(|| [time, offset].concat().parse().ok())?
    };
    let ago = || Timestamp::now().checked_sub(duration(text.trim_end_matches("ago")).ok()?).ok();
    let midnight = || {
        let (date, offset) = text.split_at_checked("2026-10-01".len())?;
        let offset =
            Some(offset.trim_start()).filter(|offset| offset.starts_with(['+', '-', 'Z']))?;
        format!("{date}T00:00{offset}").parse().ok()
    };
    text.parse().ok().or_else(midnight).or_else(spaced).or_else(in_utc).or_else(ago).ok_or_else(|| {
        "write a date such as 2026-10-01 (in UTC), a time such as 2026-10-01T09:30+02:00, or an age such as 7d".to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_fixed_unit() {
        assert_eq!(duration("7d"), Ok(Duration::from_secs(7 * 86_400)));
        assert_eq!(duration(" 1.5s"), Ok(Duration::from_millis(1500)));
        for unclear in ["5", "1,000s", "1,5h", "1 month", "-1s", ""] {
            assert!(duration(unclear).is_err(), "{unclear}");
        }
    }

    #[test]
    fn times_are_utc_unless_they_say() {
        for spelling in [
            "2026-10-01",
            "2026-10-01+00:00",
            "2026-10-01 00:00",
            "2026-10-01T02:00+02:00",
            "2026-10-01t00:00:00z",
            "2026-10-01 00:00 UTC",
            "2026-10-01 02:00:00 +0200",
            "2026-10-01T02:00[+02:00]",
        ] {
            assert_eq!(moment(spelling).unwrap().to_string(), "2026-10-01T00:00:00Z");
        }
        assert_eq!(moment("2026-10-01 +02:00"), moment("2026-09-30T22:00Z"));
        assert!(moment("1h ago").unwrap() < moment("59m").unwrap());
        assert!(moment("01/10/2026").is_err());
    }
}
