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
        let own_type = typeid::ConstTypeId::of::<Self>();
        // The inner service was not called, so an injected error's effect is the effect of this
        // whole service.
        let injected = move |mut error: BoxError| {
            if let Some(error) = error.downcast_mut::<Error>() {
                error.0.returned_by = Some(own_type);
            }
            error
        };
        Box::pin(async move {
            match fault {
                Fault::Refused => return Err(injected(unsent().into())),
                Fault::Reset => return Err(reset().into()),
                Fault::Status(status, hint) => return R::status(status, hint).map_err(injected),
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
    Error::new(io::Error::from(io::ErrorKind::ConnectionRefused), Verdict::UNSENT)
}
