//! Stale copies of HTTP responses, for `fallback.stale_for`.

mod freshness;
mod keeper;
mod store;
mod witness;

pub(super) use self::keeper::keeper;
pub(crate) use self::store::Store;
pub(super) use self::witness::dismiss;
pub use self::witness::{Witness, WitnessLayer, witness};
