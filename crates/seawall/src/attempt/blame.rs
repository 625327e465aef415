//! Corrects a verdict with what only the call knows: whose fault a failure was, and what it proves.

use seawall_core::latency::had_full_timeout;
use seawall_core::{Effect, Health, Verdict};

use crate::ErrorKind;
use crate::call::{Call, Outcome};
use crate::protocol::Protocol;
use crate::request::Safety;

/// The outcome of an attempt that was sent and ran out of time. `is_spent` says whether a call
/// nested in it had used up its retries.
#[cold]
pub(super) fn silence<P: Protocol<Req>, Req>(
    call: &mut Call<P, Req>,
    is_spent: bool,
) -> Outcome<P::Response> {
    let health = call.permits.health_of_silence(call.time.now());
    let mut verdict = Verdict::TRANSIENT.with_health(health);
    verdict.spent = is_spent;
    Outcome { attempts: 1, ..Outcome::failed(call.time_out(verdict)) }
}

#[cold]
pub(super) fn correct<P: Protocol<Req>, Req>(
    outcome: &mut Outcome<P::Response>,
    call: &mut Call<P, Req>,
    is_spent: bool,
) {
    if outcome.verdict.is_final_answer() {
        return doubt_refusal(outcome, call);
    }
    let is_ours = matches!(call.kind_of(outcome), ErrorKind::Timeout(_)) && !call.intent.inbound;
    if outcome.verdict.expired && !is_ours {
        if call.time.remaining().is_zero() {
            // Somebody else's timer on the same deadline, such as tonic's, fired just before ours.
            *outcome = silence(call, is_spent);
        } else if was_hurried(call) {
            outcome.verdict.health = Health::Neutral;
        }
    }
    if let Err(error) = &outcome.result {
        if call.permits.upload.as_ref().is_some_and(|upload| upload.is_broken()) {
            outcome.verdict = Verdict::NEUTRAL;
        }
        if let Some(saved) = call.saved.as_ref().filter(|_| call.intent.safety != Safety::Read) {
            call.protocol.prove(saved, error, &mut outcome.verdict);
        }
    }
    call.turnovers.count(&mut outcome.verdict);
    outcome.verdict.spent |= is_spent;
}

/// Whether the dependency gave up because an impatient caller left it less than the configured time.
fn was_hurried<P: Protocol<Req>, Req>(call: &mut Call<P, Req>) -> bool {
    let Some(sent_at) = call.permits.sent_at else { return false };
    let allowed = sent_at.until(call.time.deadlines().next.at);
    !had_full_timeout(allowed.into(), call.permits.configured_timeout)
        && call.time.now().since(sent_at) >= allowed / 2
}

/// An earlier attempt of this write may have been applied, and may be what the answer objects to.
fn doubt_refusal<P: Protocol<Req>, Req>(outcome: &mut Outcome<P::Response>, call: &Call<P, Req>) {
    debug_assert_eq!(call.report.effect, Effect::Unknown);
    let (Ok(response), Some(saved)) = (&outcome.result, &call.saved) else { return };
    if call.intent.safety != Safety::Read {
        match call.protocol.reconsider(response, saved, call.intent.safety) {
            Some(Ok(verdict)) => outcome.verdict = verdict,
            Some(Err(error)) => *outcome = Outcome::failed(error),
            None => {}
        }
    }
}
