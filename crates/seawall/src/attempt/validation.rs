//! A response that is read, and perhaps shown to the user's validator, before it counts as an answer.

use std::task::{Context, Poll, ready};

use seawall_core::{Nanos, Time};

use crate::BoxError;
use crate::call::{Call, Expired, Wait};
use crate::protocol::Protocol;

pub(crate) struct Validation<Res> {
    response: Option<Res>,
    /// The most of its body that is read.
    limit: usize,
    /// When it is taken as it is, however much has been read.
    until: Time,
}

impl<Res> Validation<Res> {
    #[cold]
    pub(crate) fn new<P: Protocol<Req>, Req>(
        response: Res,
        (limit, time): (usize, Nanos),
        call: &mut Call<P, Req>,
    ) -> Box<Self> {
        Box::new(Self { response: Some(response), limit, until: call.time.now() + time })
    }

    #[inline(never)]
    pub(crate) fn poll<P: Protocol<Req, Response = Res>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<Res, BoxError>, Expired>> {
        let Some(mut response) = self.response.take() else {
            unreachable!("a validation was polled after it had finished")
        };
        loop {
            let before = call.protocol.bytes_read(&response);
            let validate = || call.protocol.poll_validate(&mut response, self.limit, cx);
            let polled = call.time.poll_beneath(call.permits.configured_timeout, validate);
            if let Poll::Ready(result) = polled {
                return Poll::Ready(Ok(result.map(|()| response).map_err(Into::into)));
            }
            let now = call.time.now();
            if now >= self.until {
                return Poll::Ready(Ok(Ok(response)));
            }
            if call.protocol.bytes_read(&response) > before {
                call.time.note_progress(now);
            }
            let waited = call.time.poll_wait(Wait::Answer(self.until), cx);
            if waited.is_pending() {
                self.response = Some(response);
                return Poll::Pending;
            }
            ready!(waited)?;
        }
    }
}
