//! The peers, as subjects of the scenarios.
//!
//! Every peer has the timeout that Seawall has, and its own default retries. None repeats a write
//! that is unsafe to repeat, unless its name says so. Those with a limiter run with and without it,
//! since no one limit suits every scenario.
//!
//! | Peer | Its clock | In virtual time |
//! |---|---|---|
//! | tower | tokio's | Yes |
//! | reqwest-retry | The system's, but only to add a wait and take it off again | Yes |
//! | seatbelt | Any `tick::Clock` | Yes, with one that follows tokio's |
//! | tower-resilience's retry and bulkhead | tokio's, but for the timestamps of events | Yes |
//! | Its circuit breaker and its token bucket | The system's, with no public hook | No |
//!
//! The peers' jitter cannot be seeded, so their figures vary a little from run to run.

mod attempt;
mod reqwest_retry;
mod resilience;
mod seatbelt;
mod tower;

use seawall_sim::Named;

use self::reqwest_retry::ReqwestRetry;
use self::resilience::{Breaker, Resilience};
use self::seatbelt::Seatbelt;
use self::tower::Tower;

/// The limit of the peers that have one. Anything from 16 to 256 suits the fixed scenarios' pool.
const LIMIT: Option<usize> = Some(64);

/// The peers that can run in virtual time.
pub const PEERS: [Named<'static>; 8] = [
    ("reqwest-retry", &ReqwestRetry { repeats_any_write: false }),
    ("reqwest-retry, any write", &ReqwestRetry { repeats_any_write: true }),
    ("tower", &Tower { limit: None }),
    ("tower, limit 64", &Tower { limit: LIMIT }),
    ("seatbelt", &Seatbelt { has_breaker: true }),
    ("seatbelt, no breaker", &Seatbelt { has_breaker: false }),
    ("tower-resilience, no breaker", &Resilience { breaker: None, limit: None }),
    ("the same, limit 64", &Resilience { breaker: None, limit: LIMIT }),
];

/// The peers whose figures are true only in real time.
pub const REAL_TIME_PEERS: [Named<'static>; 3] = [
    ("tower-resilience", &Resilience { breaker: Some(Breaker::Default), limit: None }),
    ("the same, limit 64", &Resilience { breaker: Some(Breaker::Default), limit: LIMIT }),
    ("its fast_fail", &Resilience { breaker: Some(Breaker::FastFail), limit: None }),
];
