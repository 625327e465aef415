//! The peers' default stacks, as subjects of the fault scenarios.
//!
//! Each gets a timeout of half the callers' patience, and has no server side.

use http::{Request, Response};
use seawall::{Body, BoxError};
use seawall_sim::{Endpoint, Needs, Subject};
use tower::{ServiceBuilder, ServiceExt};

use crate::peers::{Peer, resilience, seatbelt, tower as own};
use crate::work::{Failed, Work};

/// A request that the peers can clone.
#[derive(Clone)]
struct Head(http::request::Parts);

impl Work for Head {
    type Response = u16;

    fn answer() -> u16 {
        200
    }

    fn is_failure(status: &u16) -> bool {
        *status >= 500 || *status == 429
    }
}

#[derive(Clone, Copy)]
pub enum Defaults {
    Tower,
    Seatbelt,
    Resilience,
    ResilienceFastFail,
}

pub const PEERS: [(&str, Defaults); 4] = [
    ("tower", Defaults::Tower),
    ("seatbelt", Defaults::Seatbelt),
    ("tower-resilience", Defaults::Resilience),
    ("its fast_fail", Defaults::ResilienceFastFail),
];

impl Subject for Defaults {
    fn client(&self, inner: Endpoint, needs: Needs) -> Endpoint {
        let timeout = needs.patience / 2;
        let inner = inner.map_request(|Head(head)| Request::from_parts(head, Body::empty()));
        let inner = inner.map_response(|response| response.status().as_u16()).map_err(|_| Failed);
        // tower-resilience's breaker counts only errors unless it is told more.
        let strict = |inner: Plain| {
            inner.map_result(|result| {
                result.and_then(|status| if status >= 500 { Err(Failed) } else { Ok(status) })
            })
        };
        let inner = Plain::new(inner);
        match self {
            Self::Tower => endpoint(own::retry(
                ServiceBuilder::new().timeout(timeout).service(inner).map_err(|_| Failed),
            )),
            Self::Seatbelt => {
                endpoint(seatbelt::retry(seatbelt::breaker(seatbelt::timeout(inner, timeout))))
            }
            Self::Resilience => endpoint(resilience::retry(resilience::breaker(
                resilience::timeout(strict(inner), timeout),
            ))),
            Self::ResilienceFastFail => endpoint(resilience::retry(resilience::fast_breaker(
                resilience::timeout(strict(inner), timeout),
            ))),
        }
    }
}

type Plain = tower::util::BoxCloneSyncService<Head, u16, Failed>;

fn endpoint(peer: impl Peer<Head, u16, Error = Failed>) -> Endpoint {
    let answer = |result: Result<u16, Failed>| {
        Ok::<_, BoxError>(Response::builder().status(result?).body(Body::empty())?)
    };
    Endpoint::new(
        peer.map_request(|request: Request<Body>| Head(request.into_parts().0)).map_result(answer),
    )
}
