//! A request body that notes who read it, as evidence of whether the request left.
//!
//! hyper's errors do not always say whether a request was sent. But hyper reads a body only once the
//! request has a stream of its own, and does so on the connection's task, outside any Seawall call.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body as _, SizeHint};
use seawall_core::Verdict;

use super::{Body, Polled};
use crate::Error;
use crate::deadline::Scope;

const UNREAD: u8 = 0;
/// A middleware looked at the bytes. It may have passed on this body, or a copy.
const COPIED: u8 = 1;
/// A middleware read it, so what the connection did with the request is unknown.
const INTERCEPTED: u8 = 2;
const SENT: u8 = 3;
const WITHDRAWN: u8 = 4;

/// Records who, if anyone, has read the request body of one attempt.
#[derive(Clone, Debug, Default)]
pub(crate) struct Probe(Arc<AtomicU8>);

impl Probe {
    /// Whether a connection has read from the body.
    pub(crate) fn was_sent(&self) -> bool {
        self.0.load(Acquire) == SENT
    }

    /// Makes sure that no byte of the body ever leaves. `false` if it is too late for that.
    pub(crate) fn withdraw(&self) -> bool {
        self.change(UNREAD, WITHDRAWN)
    }

    fn change(&self, from: u8, to: u8) -> bool {
        self.0.compare_exchange(from, to, AcqRel, Acquire).is_ok()
    }
}

pub(super) struct Probed {
    pub(super) body: Body,
    pub(super) probe: Probe,
    /// gRPC requests state no length. One that did would break servers which forward their metadata.
    pub(super) hides_length: bool,
}

impl Probed {
    pub(super) fn as_bytes(&self) -> Option<&Bytes> {
        self.body.as_bytes().inspect(|_| _ = self.probe.change(UNREAD, COPIED))
    }

    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Polled {
        let reader = if Scope::is_in_call() { INTERCEPTED } else { SENT };
        let first_read = |state| (state <= COPIED).then_some(reader);
        if self.probe.0.fetch_update(AcqRel, Acquire, first_read) == Err(WITHDRAWN) {
            let error =
                Error::new("the attempt that this body belongs to is over", Verdict::NEUTRAL);
            return Poll::Ready(Some(Err(error)));
        }
        self.body.poll_next(cx)
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        if self.hides_length { SizeHint::default() } else { self.body.size_hint() }
    }
}
