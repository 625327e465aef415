//! Writes each event to `tracing` once, without flooding the log in an outage.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_core::Time;
use seawall_core::circuit::State;
use tracing::Level;

use super::{Event, EventKind};
use crate::clock;

/// How many events of one kind a dependency logs at their own level in each [`PERIOD`].
/// The rest are logged at `DEBUG`.
const ALLOWANCE: u32 = 10;
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Log(Mutex<HashMap<&'static str, Allowance, foldhash::fast::FixedState>>);

#[derive(Debug)]
struct Allowance {
    renews: Time,
    left: u32,
    /// How many events have been demoted to `DEBUG` since the last one that was logged at its own
    /// level.
    quieted: u64,
}

impl Log {
    pub(super) fn write(&self, event: &Event<'_>) {
        macro_rules! log {
            ($level:ident, $message:literal $(, $($field:tt)+)?) => {
                let loud = tracing::enabled!(target: "seawall", Level::$level).then(|| self.spend($message));
                match loud {
                    Some(Some(quieted)) => log!(@at $level, (quieted > 0).then_some(quieted), $message $(, $($field)+)?),
                    Some(None) => log!(@at DEBUG, None::<u64>, $message $(, $($field)+)?),
                    None => {}
                }
            };
            (@at $level:ident, $quieted:expr, $message:literal $(, $($field:tt)+)?) => {
                tracing::event!(
                    target: "seawall",
                    Level::$level,
                    dependency = event.dependency,
                    origin = event.origin,
                    operation = event.operation,
                    $($($field)+,)?
                    quieted = $quieted,
                    $message
                )
            };
        }

        match event.kind {
            EventKind::Retry { attempts, wait, reason } => {
                log!(INFO, "retrying", attempts, ?wait, ?reason);
            }
            EventKind::GaveUp { attempts, stop, reason } => {
                log!(WARN, "gave up", attempts, %stop, ?reason);
            }
            EventKind::Refused { reason } => {
                log!(WARN, "refused", ?reason);
            }
            EventKind::TimedOut { limit } => {
                log!(WARN, "timed out", limit = limit.as_str());
            }
            EventKind::Circuit { from: from @ State::Closed, to, sequence } => {
                log!(WARN, "circuit opened", %from, %to, sequence);
            }
            EventKind::Circuit { from, to: to @ State::Closed, sequence } => {
                log!(INFO, "circuit closed", %from, %to, sequence);
            }
            EventKind::Circuit { from, to, sequence } => {
                log!(INFO, "circuit changed", %from, %to, sequence);
            }
            EventKind::Fallback { rung, reason } => {
                log!(WARN, "fallback answered", rung, ?reason);
            }
            EventKind::Waiting { reason } => {
                log!(INFO, "waiting", %reason);
            }
            EventKind::Hedge => {
                log!(INFO, "hedging");
            }
            EventKind::WouldRefuse { reason } => {
                log!(WARN, "would have refused or held back", ?reason);
            }
            EventKind::Adapted { limit: Some(limit) } => {
                log!(WARN, "limit tightened", limit);
            }
            EventKind::Adapted { limit: None } => {
                log!(INFO, "limit lifted");
            }
            EventKind::StaleUnwitnessed => {
                log!(
                    WARN,
                    "no stale copy kept; give a scope, set `fallback.public` or add `WitnessLayer`"
                );
            }
            EventKind::Finished { .. } => {}
            EventKind::UnknownDependency => {
                log!(WARN, "this dependency is not in the policy file, so it gets the defaults");
            }
            EventKind::PolicyLoaded => {
                log!(INFO, "policy loaded");
            }
            EventKind::PolicyRejected { problem } => {
                log!(ERROR, "policy rejected; the last good one stays", problem);
            }
            EventKind::Drained { cut_off } => {
                log!(INFO, "drained", cut_off);
            }
            EventKind::KeysExhausted => {
                log!(WARN, "no room for a new key; raise `max_keys` or use fewer");
            }
        }
    }

    /// Takes one from the allowance for `message`, and says how many were quieted before it.
    fn spend(&self, message: &'static str) -> Option<u64> {
        let now = clock::now();
        let mut allowances = self.0.lock();
        let allowance =
            allowances.entry(message).or_insert(Allowance { renews: now, left: 0, quieted: 0 });
        if now >= allowance.renews {
            allowance.renews = now + PERIOD;
            allowance.left = ALLOWANCE;
        }
        if allowance.left == 0 {
            allowance.quieted += 1;
            return None;
        }
        allowance.left -= 1;
        Some(std::mem::take(&mut allowance.quieted))
    }
}
