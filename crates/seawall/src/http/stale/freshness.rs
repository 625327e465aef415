//! What a response's own headers allow a shared cache to do (RFC 9111 and RFC 5861).

use std::time::{Duration, SystemTime};

use http::header::{AGE, CACHE_CONTROL, DATE, EXPIRES, SET_COOKIE};
use http::{HeaderMap, HeaderName};

use crate::http::grpc::timeout::digits;

/// The ages up to which a copy is fresh, and up to which it may be served stale.
#[derive(Clone, Copy, Debug)]
pub(super) struct Freshness {
    /// Its age when it arrived.
    pub(super) initial_age: Duration,
    pub(super) fresh_until: Duration,
    pub(super) usable_until: Duration,
}

/// The directives of every `Cache-Control` line. They are parsed here because a missed directive
/// leaks a private response. The `headers` and `http-cache-semantics` crates both match names
/// case-sensitively, and `headers` also ignores `private="field"` and `stale-if-error`.
pub(super) struct Directives<'h>(Vec<(&'h str, Option<&'h str>)>);

impl<'h> Directives<'h> {
    /// `None` if a line is not text, and so may forbid anything.
    pub(super) fn of(headers: &'h HeaderMap) -> Option<Self> {
        let mut directives = Vec::new();
        for line in headers.get_all(CACHE_CONTROL) {
            let mut is_quoted = false;
            let is_separator = |c| {
                is_quoted ^= c == '"';
                c == ',' && !is_quoted
            };
            directives.extend(line.to_str().ok()?.split(is_separator).map(|directive| {
                let (name, value) = directive.split_once('=').unzip();
                (
                    name.unwrap_or(directive).trim(),
                    value.map(|value| value.trim().trim_matches('"')),
                )
            }));
        }
        Some(Self(directives))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(own, _)| own.eq_ignore_ascii_case(name))
    }

    /// The shortest value given. One that cannot be read counts as zero.
    pub(super) fn seconds(&self, name: &str) -> Option<Duration> {
        let values = self.0.iter().filter(|(own, _)| own.eq_ignore_ascii_case(name));
        values.map(|(_, value)| value.and_then(seconds).unwrap_or_default()).min()
    }
}

impl Freshness {
    /// `None` if the response may not be kept. `is_scoped` means that only its own caller can get it.
    pub(super) fn of(
        headers: &HeaderMap,
        stale_for: Duration,
        is_scoped: bool,
        delay: Duration,
    ) -> Option<Self> {
        let directives = Directives::of(headers)?;
        let is_personal = directives.has("private") || headers.contains_key(SET_COOKIE);
        if directives.has("no-store") || directives.has("no-cache") || is_personal && !is_scoped {
            return None;
        }
        let lifetime = directives.seconds("s-maxage").or_else(|| directives.seconds("max-age"));
        let fresh_until = lifetime.or_else(|| until_expiry(headers)).unwrap_or_default();
        let never_stale = ["must-revalidate", "proxy-revalidate", "s-maxage"];
        let grace = match directives.seconds("stale-if-error") {
            _ if never_stale.into_iter().any(|name| directives.has(name)) => Duration::ZERO,
            Some(allowed) => allowed.min(stale_for),
            None => stale_for,
        };
        let stated_age =
            text(headers, &AGE).and_then(|ages| seconds(ages.split(',').next()?.trim()));
        let initial_age = stated_age.unwrap_or_default().saturating_add(delay);
        let usable_until = fresh_until.saturating_add(grace);
        (initial_age < usable_until).then_some(Self { initial_age, fresh_until, usable_until })
    }
}

/// An `Expires` that cannot be read has passed.
fn until_expiry(headers: &HeaderMap) -> Option<Duration> {
    let date = |name| httpdate::parse_http_date(text(headers, name)?).ok();
    let now = date(&DATE).unwrap_or_else(SystemTime::now);
    date(&EXPIRES)?.duration_since(now).ok()
}

fn text<'h>(headers: &'h HeaderMap, name: &HeaderName) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

/// Saturates at 2^31, as RFC 9111 asks in section 1.2.2.
fn seconds(text: &str) -> Option<Duration> {
    digits(text.as_bytes()).map(|seconds| Duration::from_secs(seconds.min(1 << 31)))
}
