//! The number of slots of a client for which nobody has set one.
//!
//! Its only purpose is to keep calls from piling up at a dependency that has fallen silent. So it
//! follows the calls in flight whenever the dependency answers, and stays put while it does not.

use std::time::Duration;

/// The slots of a dependency that has never answered.
pub const UNPROVEN: u32 = 1024;

/// The fewest slots of one that has, so that a burst after a quiet spell need not wait.
pub const LEAST: u32 = 4096;

/// The most slots, however many calls are answered.
pub const MOST: u32 = 32_768;

/// When hung calls hold every slot, only a new call can show that the dependency is back. One is
/// let through this often.
pub(crate) const PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// The slots after an answer that came while `in_flight` of `slots` were taken.
///
/// They double above a half and halve below an eighth, so steady traffic changes nothing.
#[inline]
pub(crate) fn after_answer(slots: u32, in_flight: u32) -> u32 {
    let wanted = if in_flight > slots / 2 {
        slots * 2
    } else if in_flight < slots / 8 {
        slots / 2
    } else {
        slots
    };
    wanted.clamp(LEAST, MOST)
}
