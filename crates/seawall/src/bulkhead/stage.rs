//! Takes the lane's slots, or waits for them.

use std::ops::ControlFlow;
use std::task::{Context, Poll, ready};

use crate::ErrorKind;
use crate::engine::{Call, Entry, Flow, Outcome, Stage};
use crate::protocol::Protocol;

#[derive(Clone, Copy, Debug, Default)]
pub struct BulkheadStage;

impl<P: Protocol<Req>, Req> Stage<P, Req> for BulkheadStage {
    type State = ();

    #[inline]
    fn enter(
        &self,
        (): &mut (),
        call: &mut Call<P, Req>,
        _: &mut Option<Req>,
        cx: &mut Context<'_>,
    ) -> Entry<P::Response> {
        let held = &mut call.held;
        if ready!(held.slots.poll_take(&held.lane, cx.waker())) {
            Poll::Ready(ControlFlow::Continue(()))
        } else {
            call.refuse(ErrorKind::BulkheadFull, None)
        }
    }

    #[inline]
    fn leave(&self, (): &mut (), call: &mut Call<P, Req>, _: &mut Outcome<P::Response>) -> Flow {
        let held = &mut call.held;
        held.slots.release_at_head(&held.lane);
        Flow::Out
    }
}
