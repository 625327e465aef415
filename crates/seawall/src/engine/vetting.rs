//! A response that is read or validated before it counts as an answer.

use std::ops::ControlFlow;
use std::task::{Context, Poll, ready};

use super::Call;
use crate::BoxError;
use crate::protocol::Protocol;

pub(crate) struct Vetting<Res> {
    response: Option<Res>,
    /// The most of its body that is read.
    cap: usize,
}

impl<Res> Vetting<Res> {
    /// Starts on `result`, or gives it back if there is nothing to vet.
    #[inline(always)]
    pub(crate) fn unless_needless<P: Protocol<Req, Response = Res>, Req>(
        result: Result<Res, impl Into<BoxError>>,
        call: &Call<P, Req>,
    ) -> ControlFlow<Result<Res, BoxError>, Box<Self>> {
        match result {
            Ok(response) => {
                match call.protocol.vetting_cap(&response, call.settings(), &call.intent) {
                    Some(cap) => {
                        ControlFlow::Continue(Box::new(Self { response: Some(response), cap }))
                    }
                    None => ControlFlow::Break(Ok(response)),
                }
            }
            Err(error) => ControlFlow::Break(Err(error.into())),
        }
    }

    #[inline(never)]
    pub(crate) fn poll<P: Protocol<Req, Response = Res>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Res, BoxError>> {
        call.forget_time();
        if let Some(response) = &mut self.response {
            let before = call.protocol.vetted_len(response);
            let polled = call.protocol.poll_vet(response, self.cap, cx);
            if polled.is_pending() && call.protocol.vetted_len(response) > before {
                call.moved_at = Some(call.now());
            }
            ready!(polled)?;
        }
        self.response.take().map_or(Poll::Pending, |response| Poll::Ready(Ok(response)))
    }
}
