//! The service that every Seawall layer makes.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{Call, ResponseFuture, Stage, StageLayer};
use crate::BoxError;
use crate::protocol::Receive;

/// An inner service `S` behind the stages `K`, which read its requests with the protocol `P`.
///
/// Name it by an alias, such as [`Client`](crate::Client) or [`Retry`](crate::Retry).
///
/// It is always ready. A request's key is unknown until `call`, so admission, refusal and the
/// wait for the inner service all happen in the call, under its deadline.
#[derive(Clone, Debug)]
pub struct StageService<K, P, S> {
    pub(super) layer: StageLayer<K, P>,
    pub(super) inner: S,
    pub(super) _channel: Option<std::sync::Arc<crate::dependency::Channel>>,
}

impl<K, P, S, Req> Service<Req> for StageService<K, P, S>
where
    K: Stage<P, Req>,
    P: Receive<Req, S::Response>,
    S: Service<Req> + Clone,
    S::Error: Into<BoxError>,
{
    type Response = P::Output;
    type Error = P::Error;
    type Future = ResponseFuture<K, P, S, Req, S::Future>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let StageLayer { stages, protocol, dependency, .. } = &self.layer;
        let (stages, mut protocol) = (stages.clone(), protocol.clone());
        let (target, intent) = protocol.inspect(&request);
        let mut call = Call::new(protocol, dependency.lane(target), intent);
        call.types = Some([typeid::ConstTypeId::of::<Self>(), typeid::ConstTypeId::of::<S>()]);
        ResponseFuture::start(stages, call, request, &mut self.inner)
    }
}
