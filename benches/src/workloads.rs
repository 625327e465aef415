//! Each workload, with Seawall and every peer that can do it.

use std::fmt::Debug;

use http::Response;
use http_body_util::BodyExt;
use seawall::{
    BulkheadLayer, CircuitLayer, Custom, DeadlineLayer, FallbackLayer, Ladder, Policy, RetryLayer,
    Rung, Seawall,
};
use tokio::runtime::Runtime;
use tower::{Layer, ServiceBuilder};

use crate::peers::by_hand::{slot_through_body, start_deadline, write_deadline};
use crate::peers::{LIMIT, TIMEOUT, resilience, seatbelt, tower as own};
use crate::race::{Contender, Mode, contender};
use crate::work::{HttpRequest, Leaf, Work, http_request};

/// The contenders of every workload, in order.
pub const CONTENDERS: [&str; 5] =
    ["bare", "Seawall", "tower + failsafe", "seatbelt", "tower-resilience"];

pub struct Workload<'r> {
    pub name: &'static str,
    pub mode: Mode,
    /// With the index of each in [`CONTENDERS`].
    pub contenders: Vec<(usize, Contender<'r>)>,
}

macro_rules! workload {
    ($runtime:expr, $name:expr, $mode:expr, $request:expr, $finish:expr; $($index:literal => $service:expr),* $(,)?) => {
        Workload {
            name: $name,
            mode: $mode,
            contenders: vec![$(($index, contender($runtime, $mode, $service, $request, $finish))),*],
        }
    };
}

async fn expect_ok<T, E: Debug>(result: Result<T, E>) {
    result.unwrap();
}

async fn expect_err<T, E>(result: Result<T, E>) {
    assert!(result.is_err());
}

pub async fn read_body<B: http_body::Body<Error: Debug> + Unpin, E: Debug>(
    result: Result<Response<B>, E>,
) {
    let mut body = result.unwrap().into_body();
    while let Some(frame) = body.frame().await {
        std::hint::black_box(frame.unwrap());
    }
}

fn protocol() -> Custom<u64, u64> {
    Custom::new().idempotent()
}

pub fn all(runtime: &Runtime) -> Vec<Workload<'_>> {
    let _entered = runtime.enter();
    [stacks(runtime), http(runtime), layers(runtime)].into_iter().flatten().collect()
}

fn stacks(runtime: &Runtime) -> Vec<Workload<'_>> {
    let ladder = || Ladder::from(Rung::value("zero", 0));
    let standard = |name, mode, pends| {
        let leaf = Leaf { pends };
        workload!(runtime, name, mode, u64::from, expect_ok;
            0 => leaf,
            1 => Seawall::default().dependency("leaf").stack(protocol()).fallback(ladder()).layer(leaf),
            2 => own::stack(leaf),
            3 => seatbelt::stack(leaf),
            4 => resilience::stack(leaf),
        )
    };
    let by_hand = |name, pends| {
        let leaf = Leaf { pends };
        let layers = ServiceBuilder::new()
            .layer(FallbackLayer::new(protocol(), ladder()))
            .layer(DeadlineLayer::new(protocol(), TIMEOUT))
            .layer(RetryLayer::new(protocol()))
            .layer(CircuitLayer::new(protocol()))
            .layer(BulkheadLayer::new(protocol(), LIMIT as u32));
        workload!(runtime, name, Mode::InTurn, u64::from, expect_ok;
            0 => leaf, 1 => layers.service(leaf), 2 => own::stack(leaf), 3 => seatbelt::stack(leaf), 4 => resilience::stack(leaf))
    };
    vec![
        standard("Standard stack, ready", Mode::InTurn, false),
        standard("Standard stack, pends once", Mode::InTurn, true),
        standard("Standard stack, cloned per request", Mode::Cloned, true),
        standard("Standard stack, a task per request", Mode::Spawned, true),
        standard("Standard stack, two threads", Mode::TwoThreads, true),
        by_hand("Five layers by hand, ready", false),
        by_hand("Five layers by hand, pends once", true),
    ]
}

fn http(runtime: &Runtime) -> Vec<Workload<'_>> {
    let leaf = Leaf { pends: true };
    let seawall = |policy| {
        let ladder = Ladder::from(Rung::value("empty", HttpRequest::answer()));
        Seawall::new(policy).unwrap().dependency("catalog").http().fallback(ladder).layer(leaf)
    };
    let silent = Policy::new().defaults(|all| all.deadline.propagate = false);
    let holding = Policy::new().defaults(|all| all.bulkhead.limit = Some((LIMIT as u32).into()));
    let stamped = write_deadline(leaf);
    let by_hand = ServiceBuilder::new()
        .layer(FallbackLayer::http(Rung::value("empty", HttpRequest::answer()).into()))
        .layer(DeadlineLayer::http(TIMEOUT))
        .layer(RetryLayer::http())
        .layer(CircuitLayer::http())
        .layer(BulkheadLayer::http(LIMIT as u32));
    vec![
        workload!(runtime, "HTTP, no deadline header", Mode::InTurn, http_request, read_body;
            0 => leaf, 1 => seawall(silent), 2 => own::stack(leaf), 3 => seatbelt::stack(leaf), 4 => resilience::stack(leaf)),
        workload!(runtime, "HTTP, header and slot through the body", Mode::InTurn, http_request, read_body;
            0 => leaf,
            1 => seawall(holding),
            2 => slot_through_body(start_deadline(own::fallback(own::timeout(own::retry(own::breaker(stamped.clone())))))),
            3 => slot_through_body(start_deadline(seatbelt::stack(stamped.clone()))),
            4 => slot_through_body(start_deadline(resilience::fallback(resilience::timeout(resilience::retry(resilience::breaker(stamped.clone())), TIMEOUT)))),
        ),
        workload!(runtime, "HTTP, five layers by hand", Mode::InTurn, http_request, read_body;
            0 => leaf,
            1 => by_hand.service(leaf),
            2 => slot_through_body(start_deadline(own::fallback(own::timeout(own::retry(own::breaker(stamped)))))),
        ),
    ]
}

fn layers(runtime: &Runtime) -> Vec<Workload<'_>> {
    let leaf = Leaf { pends: true };
    macro_rules! alone {
        ($name:literal, $finish:expr; $($rest:tt)*) => {
            workload!(runtime, $name, Mode::InTurn, u64::from, $finish; $($rest)*)
        };
    }
    let open = CircuitLayer::new(protocol()).configure(|settings| {
        settings.circuit.consecutive_failures = Some(1);
        settings.circuit.open_for = Some(TIMEOUT * 100);
    });
    let open = open.unwrap();
    let broken = tower::service_fn(|_| async {
        Err::<u64, _>(std::io::Error::from(std::io::ErrorKind::ConnectionReset))
    });
    runtime.block_on(tower::ServiceExt::oneshot(open.layer(broken), 0)).unwrap_err();
    vec![
        alone!("Deadline alone", expect_ok; 0 => leaf, 1 => DeadlineLayer::new(protocol(), TIMEOUT).layer(leaf),
            2 => own::timeout::<u64, _>(leaf), 3 => seatbelt::timeout(leaf, TIMEOUT), 4 => resilience::timeout(leaf, TIMEOUT)),
        // seatbelt's retry has no budget.
        alone!("Retry alone", expect_ok; 0 => leaf, 1 => RetryLayer::new(protocol()).layer(leaf),
            2 => own::retry(leaf), 4 => resilience::retry(leaf)),
        alone!("Circuit alone", expect_ok; 0 => leaf, 1 => CircuitLayer::new(protocol()).layer(leaf),
            2 => own::breaker(leaf), 3 => seatbelt::breaker(leaf), 4 => resilience::breaker(leaf)),
        alone!("Bulkhead alone", expect_ok; 0 => leaf, 1 => BulkheadLayer::new(protocol(), LIMIT as u32).layer(leaf),
            2 => own::limit::<u64, _>(leaf), 4 => resilience::bulkhead(leaf)),
        // tower has no fallback layer, only a closure on the result.
        alone!("Fallback alone", expect_ok; 0 => leaf, 1 => FallbackLayer::new(protocol(), Rung::value("zero", 0).into()).layer(leaf),
            3 => seatbelt::fallback(leaf), 4 => resilience::fallback(leaf)),
        alone!("Refusal by an open circuit", expect_err; 1 => open.layer(leaf), 2 => own::open_breaker(leaf)),
    ]
}
