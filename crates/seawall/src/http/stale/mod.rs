//! Stale copies of HTTP responses, for `fallback.stale_for`.

mod freshness;
mod slot;
mod store;
mod witness;

pub(super) use self::slot::cache_slot;
pub(super) use self::witness::remove_check;
pub use self::witness::{Witness, WitnessLayer, witness};
