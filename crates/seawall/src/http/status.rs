//! Verdicts on HTTP statuses.

use http::{HeaderMap, StatusCode};
use seawall_core::settings::RetrySettings;
use seawall_core::{Effect, Health, Verdict};

use super::headers::{rate_limit, retry};

/// The request may do better later, though the dependency is not failing.
pub(super) const TRY_AGAIN: Verdict = {
    let mut verdict = Verdict::NEUTRAL;
    verdict.transient = true;
    verdict
};

#[inline]
pub(super) fn verdict(status: StatusCode, headers: &HeaderMap) -> Verdict {
    if status.as_u16() < 400 {
        Verdict::SUCCESS
    } else {
        verdict_on_error(status.as_u16(), headers)
    }
}

fn verdict_on_error(status: u16, headers: &HeaderMap) -> Verdict {
    let (hint, should_retry) = (retry::hint(headers), retry::should_retry(headers));
    let mut verdict = match status {
        429 => Verdict::THROTTLED,
        // GitHub and GitLab throttle with a 403, which only its headers tell from a real one.
        403 if hint.is_some() || rate_limit::is_exhausted(headers) => Verdict::THROTTLED,
        // Both say that the request was not processed (RFC 9110, section 15.5.20; RFC 8470).
        421 | 425 => TRY_AGAIN.with_effect(Effect::NotApplied),
        408 => TRY_AGAIN,
        // With a hint, a 409 says that the same key is still running, and a 413 that the server
        // has no room just now (RFC 9110, section 15.5.14).
        409 | 413 if hint.is_some() || should_retry == Some(true) => TRY_AGAIN,
        // 520 to 525 are Cloudflare's for an origin that it cannot reach, and 529 is "overloaded".
        500 | 502..=504 | 520..=525 | 529 => Verdict::TRANSIENT,
        400..=499 | 501 => Verdict::SUCCESS,
        _ => Verdict::PERMANENT,
    };
    verdict.transient |= should_retry == Some(true);
    if !verdict.is_final_answer() {
        verdict.throttled |= status == 529;
        verdict.hint = hint_for(&verdict, headers);
        verdict.spent = should_retry == Some(false);
        verdict.expired = matches!(status, 504 | 524);
    }
    verdict
}

/// The wait that the server asks for. Rate-limit headers come on every response, so they are a
/// hint only on one that is throttled.
pub(super) fn hint_for(verdict: &Verdict, headers: &HeaderMap) -> Option<std::time::Duration> {
    retry::hint(headers).or_else(|| verdict.throttled.then(|| rate_limit::reset(headers))?)
}

/// Applies `retry.statuses` and `retry.never_statuses` to the built-in verdict.
pub(super) fn adjust(
    verdict: &mut Verdict,
    status: StatusCode,
    headers: &HeaderMap,
    settings: &RetrySettings,
) {
    if settings.never_statuses.contains(status.as_u16()) {
        verdict.transient = false;
    } else if settings.statuses.contains(status.as_u16()) {
        if verdict.health == Health::Success {
            *verdict = TRY_AGAIN;
            verdict.spent = retry::should_retry(headers) == Some(false);
        }
        verdict.transient = true;
        verdict.hint = hint_for(verdict, headers);
    }
}
