//! What an HTTP answer, or the lack of one, means for an event.
//! docs/transports/webhook.md publishes this table.

use std::error::Error as _;
use std::num::IntErrorKind;
use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

use crate::transport::Outcome;

/// One wrong header must not stop a destination for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub(super) fn of_answer(status: StatusCode, headers: &HeaderMap) -> Outcome {
    // `StatusCode` prints the standard phrase, never the one that the server sent.
    let reason = |advice: &str| format!("the endpoint answered {status}{advice}");
    let outage =
        |advice| Outcome::Unavailable { reason: reason(advice), delay: retry_after(headers) };
    match status.as_u16() {
        200..=299 => Outcome::Delivered,
        300..=399 => outage("; redirects are not followed, so set `url` to the final address"),
        401 | 403 | 407 => outage("; check the credentials and `secret`"),
        405 | 410 | 414 | 421 | 426 | 501 | 505 => outage("; check `url`"),
        // 520 to 530 are how Cloudflare says that the server behind it is down.
        408 | 429 | 502..=504 | 507 | 511 | 520..=530 => outage(""),
        // With `Retry-After`, 413 says that the limit is only for now.
        413 if !headers.contains_key(RETRY_AFTER) => Outcome::reject(reason("")),
        415 | 422 | 431 => Outcome::reject(reason("")),
        // 400 is here because many receivers answer it to a wrong signature.
        // Rejecting would fail every event for one wrong secret. 404 is here because
        // handlers answer it for an unknown entity; for all entities, the relay sees an outage.
        _ => Outcome::Retry { reason: reason(""), delay: retry_after(headers) },
    }
}

pub(super) fn of_failure(error: reqwest::Error) -> Outcome {
    Outcome::unavailable(describe(error))
}

pub(super) fn describe(error: reqwest::Error) -> String {
    // Only the innermost cause says what happened, and only the outermost quotes the URL.
    let error = error.without_url();
    let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    let what = if error.is_connect() { "cannot connect to" } else { "no answer from" };
    format!("{what} the endpoint: {}", cause.unwrap_or(&error))
}

/// A delay of zero is none, so that the relay's own keeps it from spinning.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let delay = match text(RETRY_AFTER)?.parse::<u64>() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => MAX_RETRY_AFTER,
        // A date is on the server's clock, which may differ from ours.
        Err(_) => {
            let now = date(DATE).unwrap_or_else(SystemTime::now);
            date(RETRY_AFTER)?.duration_since(now).ok()?
        }
    };
    (!delay.is_zero()).then(|| delay.min(MAX_RETRY_AFTER))
}
