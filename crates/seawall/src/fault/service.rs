//! Applies each call's fault.

use std::future::pending;
use std::task::{Context, Poll};
use std::{io, mem};

use futures_util::future::BoxFuture;
use seawall_core::Verdict;
use tower_service::Service;

use super::reply::{HttpReply, Reply, reset};
use super::{Fault, FaultLayer};
use crate::{BoxError, Error};

/// The service that [`FaultLayer`] makes.
#[derive(Clone, Debug)]
pub struct Faulty<S, R = HttpReply> {
    pub(super) layer: FaultLayer<R>,
    pub(super) inner: S,
}

impl<S, R, Req> Service<Req> for Faulty<S, R>
where
    S: Service<Req, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    R: Reply<S::Response>,
    Req: Send + 'static,
{
    type Response = R::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<R::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (fault, fresh) = (self.layer.next_fault(), self.inner.clone());
        let mut ready = mem::replace(&mut self.inner, fresh);
        Box::pin(async move {
            match fault {
                Fault::Refused => return Err(unsent().into()),
                Fault::Reset => return Err(reset().into()),
                Fault::Status(status, hint) => return R::status(status, hint),
                Fault::Hang => pending().await,
                Fault::Delay(delay) => tokio::time::sleep(delay).await,
                Fault::None | Fault::ResetInBody(_) | Fault::LostReply => {}
            }
            let response = ready.call(request).await.map_err(Into::into)?;
            match fault {
                Fault::LostReply => Err(reset().into()),
                Fault::ResetInBody(bytes) => R::pass(response, Some(bytes)),
                _ => R::pass(response, None),
            }
        })
    }
}

fn unsent() -> Error {
    let mut error = Error::new(io::Error::from(io::ErrorKind::ConnectionRefused), Verdict::UNSENT);
    // It speaks for the whole service, which has not been called.
    error.0.from_next_layer = true;
    error
}
