//! A view of one key's state.

use seawall_core::circuit::State;

use super::Lane;

/// The state of one key of a dependency, at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KeyStatus {
    /// The scheme, host and port.
    pub origin: Option<String>,
    /// The operation.
    pub operation: Option<String>,
    /// The partition.
    pub partition: Option<String>,
    /// Where its circuit stands.
    pub circuit: State,
    /// The slots of the operation's own bulkhead if it has one, or else of the origin's.
    pub limit: Option<u32>,
    /// The calls that hold one of those slots.
    pub in_flight: u32,
    /// The calls that wait for one.
    pub queued: u32,
    /// The tokens in the origin's retry budget.
    pub retry_tokens: f64,
}

impl KeyStatus {
    pub(super) fn of(lane: &Lane) -> Self {
        let limiter = lane.gates.iter().flatten().map(|gate| &*gate.limiter).next();
        Self {
            origin: lane.names().origin.clone(),
            operation: lane.names().operation.clone(),
            partition: lane.lasting.key.0.partition.as_deref().map(str::to_owned),
            circuit: lane.lasting.circuit.state(),
            limit: limiter.map(|limiter| limiter.limit()),
            in_flight: limiter.map_or(0, |limiter| limiter.in_flight()),
            queued: limiter.map_or(0, |limiter| limiter.queued()),
            retry_tokens: lane.budget().balance(),
        }
    }
}
