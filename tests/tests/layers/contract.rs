//! The `Service` contract and cancellation, for every layer and stack.

use std::panic::AssertUnwindSafe;
use std::task::{Context, Poll};

use seawall_tests::prelude::*;

/// Answers `poll_ready` as its script says, and must never be called.
#[derive(Clone)]
struct Unready(Arc<Mutex<Vec<Readiness>>>);

type Readiness = Poll<Result<(), &'static str>>;

impl Service<Request<Body>> for Unready {
    type Response = Response<Body>;
    type Error = &'static str;
    type Future = std::future::Ready<Result<Response<Body>, &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        self.0.lock().pop().unwrap_or(Poll::Pending)
    }

    fn call(&mut self, _: Request<Body>) -> Self::Future {
        std::future::ready(Ok(Response::builder().status(503).body(Body::empty()).unwrap()))
    }
}

fn unready(script: &[Readiness]) -> Unready {
    Unready(Arc::new(Mutex::new(script.iter().rev().copied().collect())))
}

fn alternate() -> Ladder<seawall::http::Http, Request<Body>> {
    Rung::service("other", upstream([reply(503)])).into()
}

fn busy(all: &mut Settings) {
    (all.hedge.enabled, all.hedge.delay, all.bulkhead.limit) = (true, Some(ms(5)), Some(2.into()));
    (all.pace.rate, all.pace.burst) = (Some(seawall::settings::Rate::per_second(100)), 2);
}

macro_rules! suite {
    ($($name:ident: $layer:expr;)*) => {$(
        mod $name {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn calls_only_instances_that_it_has_readied() {
                let script = || upstream([reply(503).after(10), reply(503).after(10), reply(200)]);
                let (plain, buffered, limited) = (script(), script(), script());
                let _ = $layer.layer(plain.clone()).send(get()).await;
                let _ = $layer.layer(tower::buffer::Buffer::new(buffered.clone(), 1)).send(get()).await;
                let _ = $layer.layer(tower::limit::ConcurrencyLimit::new(limited.clone(), 1)).send(get()).await;
                assert!([plain, buffered, limited].iter().all(|upstream| upstream.calls() > 0 && upstream.now() < 5000));
            }

            #[tokio::test(start_paused = true)]
            async fn is_ready_and_leaves_the_wait_to_the_deadline() {
                let mut service = $layer.layer(unready(&[]));
                assert!(ServiceExt::<Request<Body>>::ready(&mut service).now_or_never().is_some());
                let began = tokio::time::Instant::now();
                let _ = DeadlineLayer::http(ms(700)).layer(service).send(get()).await;
                assert_eq!(began.elapsed(), ms(700));
            }

            #[tokio::test(start_paused = true)]
            async fn stops_asking_an_instance_whose_readiness_failed() {
                let inner = unready(&[Poll::Ready(Err("gone")), Poll::Ready(Ok(()))]);
                let result = $layer.layer(inner.clone()).send(get()).await;
                assert!(!result.is_ok_and(|response| response.status().is_success()));
                assert_eq!(inner.0.lock().len(), 1);
            }

            #[tokio::test(start_paused = true)]
            async fn gives_everything_back_whenever_it_is_dropped() {
                let layer = $layer;
                let upstream = upstream([reply(503).after(8).text("no"), reply(200).after(8).body(|| trickle(3))].into_iter().cycle().take(5000));
                let mut service = layer.layer(upstream.clone());
                drop(service.call(get()));
                for patience in 0..130 {
                    let call = || service.send(get()).then(|result| async { BodyExt::collect(result.ok()?.into_body()).await.ok() });
                    let _ = tokio::time::timeout(ms(patience), join_all([call(), call(), call(), call()])).await;
                    assert_eq!((load(layer.dependency()), upstream.in_flight()), ((0, 0), 0), "after {patience} ms");
                    layer.dependency().reset();
                }
            }

            #[tokio::test(start_paused = true)]
            async fn gives_everything_back_after_a_panic_or_when_finished() {
                let layer = $layer;
                let in_call = service_fn(|_| -> std::future::Ready<Result<Response<Body>, BoxError>> { panic!("in call") });
                let in_future = upstream([fail(|| panic!("in the future"))]);
                assert!(AssertUnwindSafe(layer.layer(in_call).send(get())).catch_unwind().await.is_err());
                assert!(AssertUnwindSafe(layer.layer(in_future).send(get())).catch_unwind().await.is_err());
                let mut kept = Box::pin(layer.layer(upstream([reply(200)])).call(get()));
                drop(kept.as_mut().await.unwrap());
                assert_eq!((load(layer.dependency()), seawall::deadline::remaining()), ((0, 0), None));
            }
        }
    )*};
}

suite! {
    retry: RetryLayer::http();
    deadline: DeadlineLayer::http(ms(2000));
    circuit: CircuitLayer::http();
    bulkhead: BulkheadLayer::http(1);
    fallback: FallbackLayer::http(alternate());
    client_stack: wall(busy).dependency("a").http().fallback(alternate());
    server_stack: Seawall::new(Policy::new().server(|server| server.bulkhead.limit = Some(1.into()))).unwrap().server();
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_refuses_without_waiting_for_the_inner_service() {
    let (layer, inner) = (CircuitLayer::http(), unready(&[]));
    let mut service = layer.layer(inner.clone());
    layer.dependency().quarantine();
    assert_eq!(service.call(get()).now_or_never().map(kind), Some(Some(ErrorKind::CircuitOpen)));
    layer.dependency().reset();
    inner.0.lock().push(Poll::Ready(Ok(())));
    assert_eq!(kind(service.call(get()).await), None);
}

#[tokio::test(start_paused = true)]
async fn a_readiness_error_between_attempts_ends_the_call() {
    let inner = unready(&[Poll::Ready(Ok(())), Poll::Ready(Err("gone")), Poll::Ready(Ok(()))]);
    let error = RetryLayer::http().layer(inner.clone()).send(get()).await.unwrap_err();
    assert_eq!((error.attempts(), inner.0.lock().len()), (1, 1));
}

/// `upstream` behind a limit of one call, which is taken for the first 50 ms.
fn ready_after_50_ms(upstream: &Upstream) -> tower::limit::ConcurrencyLimit<Upstream> {
    let semaphore = Arc::new(tokio::sync::Semaphore::new(1));
    let permit = semaphore.clone().try_acquire_owned().unwrap();
    tokio::spawn(wait(50).map(|()| drop(permit)));
    tower::limit::ConcurrencyLimit::with_semaphore(upstream.clone(), semaphore)
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_waited_for_readiness_leaves_the_next_its_own_timeout() {
    let wall = wall(|all| all.deadline.attempt = ms(200).into());
    let upstream = upstream([hang(), reply(200)]);
    let result = wall.dependency("a").http().layer(ready_after_50_ms(&upstream)).send(get()).await;
    assert_eq!((kind(result), upstream.times()), (None, vec![50, 300]));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_waits_for_readiness_keeps_its_one_permit() {
    let layer = CircuitLayer::http().consecutive_failures(1).open_for(ms(1000));
    let layer =
        layer.configure(|all| (all.circuit.probes, all.circuit.successes) = (1, 1)).unwrap();
    let upstream = upstream([reply(503), reply(200)]);
    layer.layer(upstream.clone()).send(get()).await.unwrap();
    wait(2000).await;
    assert_eq!(kind(layer.layer(ready_after_50_ms(&upstream)).send(get()).await), None);
    assert_eq!(layer.dependency().status()[0].circuit, CircuitState::Closed);
}
