//! A view of one key's state.

use seawall_core::circuit::State;
use serde::{Serialize, Serializer};

use super::KeyState;
use crate::clock;

/// The state of one key of a dependency, at one moment.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct KeyStatus {
    /// The scheme, host and port.
    pub origin: Option<String>,
    /// The operation.
    pub operation: Option<String>,
    /// The partition.
    pub partition: Option<String>,
    /// Which gRPC channel it is, counted from 0 in the order that they were wrapped.
    pub channel: u32,
    /// The state of its circuit breaker.
    #[serde(serialize_with = "by_name")]
    pub circuit: State,
    /// The operation has a bulkhead of its own.
    pub has_own_limit: bool,
    /// The slots of the operation's own bulkhead if it has one, or else of the origin's.
    pub limit: Option<u32>,
    /// The calls that hold one of those slots.
    pub in_flight: u32,
    /// The calls that wait for one.
    pub queued: u32,
    /// The calls that wait at its open circuit, or for a retry token.
    pub waiting: u32,
    /// The tokens in the origin's retry budget.
    pub retry_tokens: f64,
    /// The rate limit in force, in calls a second, if there is one.
    pub pace: Option<f64>,
    /// It is `false` for a gRPC method that has not yet been answered.
    #[serde(skip)]
    pub(crate) is_known_to_exist: bool,
}

impl KeyStatus {
    pub(super) fn of(state: &KeyState) -> Self {
        let limiter = state.limits.iter().flatten().map(|limit| &*limit.limiter).next();
        Self {
            origin: state.names().origin.clone(),
            operation: state.names().operation.clone(),
            partition: state.partition().map(str::to_owned),
            channel: state.shared.key.0.channel,
            circuit: state.shared.circuit.state(),
            has_own_limit: state.limits[0].is_some(),
            limit: limiter.map(|limiter| limiter.limit()).filter(|&limit| limit != u32::MAX),
            in_flight: limiter.map_or(0, |limiter| limiter.in_flight()),
            queued: limiter.map_or(0, |limiter| limiter.queued()),
            waiting: state.waiting_calls(),
            retry_tokens: state.budget().balance(),
            pace: state
                .quota
                .as_ref()
                .and_then(|quota| quota.lock().rate(&state.settings().pace, clock::now())),
            is_known_to_exist: state.is_known_to_exist(),
        }
    }
}

fn by_name<S: Serializer>(state: &State, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(state)
}
