//! Faults on demand, for your own tests. No policy file can turn them on.
//!
//! ```
//! use std::time::Duration;
//! use seawall::fault::{Fault, FaultLayer};
//!
//! // The first call is throttled, the second loses its reply, and the rest pass.
//! let script = FaultLayer::script([
//!     Fault::Status(http::StatusCode::TOO_MANY_REQUESTS, Some(Duration::from_secs(1))),
//!     Fault::LostReply,
//! ]);
//! let flaky = FaultLayer::random(7, [(0.05, Fault::Reset), (0.01, Fault::Hang)]);
//! ```

mod reply;
mod service;

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tower_layer::Layer;

pub use self::reply::{AnyReply, HttpReply, Reply};
pub use self::service::Faulty;

/// What happens to one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Nothing: it passes.
    None,
    /// The connection is refused, so it is provably not sent.
    Refused,
    /// The connection is reset before the inner service sees it, which the caller cannot know.
    Reset,
    /// It is answered with this status, and this `Retry-After`. A gRPC caller reads a 503 as
    /// `UNAVAILABLE`. A service that is not HTTP fails with the status's verdict.
    Status(StatusCode, Option<Duration>),
    /// It passes after this long.
    Delay(Duration),
    /// It is never answered.
    Hang,
    /// Its response body is reset after this many bytes. Any other reply is lost whole.
    ResetInBody(usize),
    /// The inner service handles it, and then the connection is reset.
    LostReply,
}

/// Injects faults between the layers and the client. Its clones share one script or sequence.
#[derive(Clone, Debug)]
#[must_use]
pub struct FaultLayer<R = HttpReply> {
    plan: Arc<Mutex<Plan>>,
    reply: PhantomData<R>,
}

#[derive(Debug)]
enum Plan {
    Script(VecDeque<Fault>),
    Random(SmallRng, Vec<(f64, Fault)>),
}

impl FaultLayer {
    /// Gives each call the next of `faults`. Once they are used up, calls pass.
    pub fn script(faults: impl IntoIterator<Item = Fault>) -> Self {
        Self::following(Plan::Script(faults.into_iter().collect()))
    }

    /// Gives each fault to its share of the calls. The same seed gives the same sequence.
    pub fn random(seed: u64, shares: impl IntoIterator<Item = (f64, Fault)>) -> Self {
        Self::following(Plan::Random(SmallRng::seed_from_u64(seed), shares.into_iter().collect()))
    }

    /// The same faults, for a service that is not HTTP.
    pub fn for_any_service(self) -> FaultLayer<AnyReply> {
        FaultLayer { plan: self.plan, reply: PhantomData }
    }

    fn following(plan: Plan) -> Self {
        Self { plan: Arc::new(Mutex::new(plan)), reply: PhantomData }
    }
}

impl<R> FaultLayer<R> {
    fn next_fault(&self) -> Fault {
        let fault = match &mut *self.plan.lock() {
            Plan::Script(faults) => faults.pop_front(),
            Plan::Random(random, shares) => {
                let mut draw: f64 = random.random();
                let drawn = shares.iter().find(|(share, _)| {
                    draw -= share;
                    draw < 0.0
                });
                drawn.map(|(_, fault)| *fault)
            }
        };
        fault.unwrap_or(Fault::None)
    }
}

impl<R: Clone, S> Layer<S> for FaultLayer<R> {
    type Service = Faulty<S, R>;

    fn layer(&self, inner: S) -> Faulty<S, R> {
        Faulty { layer: self.clone(), inner }
    }
}
