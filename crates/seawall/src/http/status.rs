//! Verdicts on HTTP statuses.

use http::{HeaderMap, StatusCode};
use seawall_core::{Effect, Verdict};

use super::headers::retry;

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
    let mut try_again = Verdict::NEUTRAL;
    try_again.transient = true;

    let mut verdict = match status {
        429 => Verdict::THROTTLED,
        // Both say that the request was not processed (RFC 9110, section 15.5.20; RFC 8470).
        421 | 425 => try_again.with_effect(Effect::NotApplied),
        408 => try_again,
        // Only a server that invites another try is saying that the same key is still running.
        409 if hint.is_some() || should_retry == Some(true) => try_again,
        502..=504 | 529 => Verdict::TRANSIENT,
        400..=499 | 501 => Verdict::SUCCESS,
        _ => Verdict::PERMANENT,
    };
    verdict.transient |= should_retry == Some(true);
    if !verdict.is_final_answer() {
        verdict.hint = hint;
        verdict.spent = should_retry == Some(false);
        verdict.throttled |= status == 529;
        verdict.expired = status == 504;
    }
    verdict
}
