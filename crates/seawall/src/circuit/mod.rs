//! The circuit layer.

mod stage;

pub(crate) use self::stage::CircuitStage;
use crate::engine::{StageLayer, StageService};
use crate::protocol::Sealed;

/// Stops calling an operation that keeps failing, and probes it until it is back.
///
/// Each origin, operation and partition has its own circuit. By default one opens on a run of
/// failures too long to be chance, and closes within about a second of recovery.
///
/// ```
/// use std::time::Duration;
/// use seawall::CircuitLayer;
///
/// let classic = CircuitLayer::http().configure(|settings| {
///     settings.circuit.consecutive_failures = Some(5);
///     settings.circuit.open_for = Some(Duration::from_secs(10));
/// })?;
/// # Ok::<(), seawall::SettingsError>(())
/// ```
pub type CircuitLayer<P> = StageLayer<CircuitStage, P>;

/// The service that [`CircuitLayer`] makes.
pub type Circuit<P, S> = StageService<CircuitStage, P, S>;

impl<P: Sealed> CircuitLayer<P> {
    /// Circuits under the default settings.
    pub fn new(protocol: P) -> Self {
        Self::alone(
            CircuitStage,
            protocol,
            &["circuit.", "streaming", "observe_only", "max_keys"],
            |_| {},
        )
    }
}
