//! The headers in which a server says whether and when to try again.

use std::time::{Duration, SystemTime};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue};

pub(crate) static SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
static STRIPE_SHOULD_RETRY: HeaderName = HeaderName::from_static("stripe-should-retry");

/// These are more exact than `Retry-After`, so they win over it.
static IN_MILLIS: [HeaderName; 2] =
    [HeaderName::from_static("retry-after-ms"), HeaderName::from_static("x-ms-retry-after-ms")];

/// The wait that the server asks for. Malformed values are ignored, and the longest line wins.
pub(crate) fn hint(headers: &HeaderMap) -> Option<Duration> {
    let lines = |name| headers.get_all(name).iter().filter_map(text);
    let in_millis =
        |name| lines(name).filter_map(decimal).map(|millis| seconds(millis / 1000.0)).max();
    IN_MILLIS.iter().find_map(in_millis).or_else(|| {
        let wait = |line| decimal(line).map(seconds).or_else(|| until_date(line, headers));
        headers.get_all(RETRY_AFTER).iter().filter_map(text).filter_map(wait).max()
    })
}

pub(crate) fn should_retry(headers: &HeaderMap) -> Option<bool> {
    [&SHOULD_RETRY, &STRIPE_SHOULD_RETRY]
        .into_iter()
        .find_map(|name| text(headers.get(name)?)?.parse().ok())
}

/// Whole seconds, rounded up, as `Retry-After` needs.
pub(crate) fn retry_after(wait: Duration) -> HeaderValue {
    wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0)).into()
}

pub(super) fn text(value: &HeaderValue) -> Option<&str> {
    value.to_str().ok().map(str::trim)
}

/// Digits with an optional fraction. Rust's own parser would also take signs, exponents and `inf`.
pub(super) fn decimal(text: &str) -> Option<f64> {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.splitn(2, '.').all(is_digits).then(|| text.parse().ok()).flatten()
}

pub(super) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

pub(super) fn until_date(line: &str, headers: &HeaderMap) -> Option<Duration> {
    Some(until(httpdate::parse_http_date(line).ok()?, headers))
}

/// Measures by the server's own clock where it gives one, so that skew does not matter.
pub(super) fn until(time: SystemTime, headers: &HeaderMap) -> Duration {
    let stated =
        headers.get(DATE).and_then(text).and_then(|now| httpdate::parse_http_date(now).ok());
    time.duration_since(stated.unwrap_or_else(SystemTime::now)).unwrap_or_default()
}
