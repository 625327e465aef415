//! Numbers the services of a dependency, so that gRPC channels have circuits of their own.
//!
//! tonic does not show a channel's address to layers. A number is reused once its service and all
//! the clones are gone, so a program that wraps a channel for each request still has few circuits,
//! and they keep their history.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Debug, Default)]
pub(crate) struct Channels(Arc<Mutex<Numbers>>);

#[derive(Debug, Default)]
struct Numbers {
    issued: u32,
    returned: BTreeSet<u32>,
}

/// A channel number that is in use. Dropping it frees the number for the next service.
#[derive(Debug)]
pub(crate) struct Channel {
    pub(crate) number: u32,
    owner: Channels,
}

impl Channels {
    pub(crate) fn lowest_free(&self) -> Channel {
        let mut numbers = self.0.lock();
        let number = numbers.returned.pop_first().unwrap_or_else(|| {
            numbers.issued += 1;
            numbers.issued - 1
        });
        Channel { number, owner: self.clone() }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.owner.0.lock().returned.insert(self.number);
    }
}
