//! What one attempt reports, and whose fault its failure is.

use seawall::deadline::Deadline;
use seawall::http::Http;
use seawall::settings::Rate;
use seawall_tests::prelude::*;

fn circuit(dependency: &seawall::Dependency) -> CircuitState {
    dependency.status()[0].circuit
}

#[tokio::test(start_paused = true)]
async fn an_error_describes_the_whole_call() {
    let (wall, upstream) = (wall(|_| {}), upstream([reset(), unsent()]));
    let error = client(&wall, &upstream).send(get()).await.unwrap_err();
    assert_eq!((error.effect(), error.is_read()), (Effect::Unknown, true));

    // The innermost layer that has a name gives it.
    let inner = CircuitLayer::http().layer(upstream.clone());
    let inner = CircuitLayer::http().using(wall.dependency("inner")).layer(inner);
    let error = wall.dependency("outer").http().layer(inner).send(post()).await.unwrap_err();
    assert_eq!(error.dependency(), Some("inner"));
}

#[tokio::test(start_paused = true)]
async fn a_request_for_no_attempts_is_refused_unsent() {
    let upstream = upstream([reply(200)]);
    let request = get().with(Options::new().attempts(0));
    let result = client(&wall(|_| {}), &upstream).send(request).await;
    assert_eq!((kind(result), upstream.calls()), (Some(ErrorKind::Misconfigured), 0));
}

#[tokio::test(start_paused = true)]
async fn a_closure_runs_under_a_policy_that_gives_writes_keys() {
    let db = wall(|all| all.idempotency_keys = true).dependency("db");
    assert_eq!(db.operation("put").run(|| async { std::io::Result::Ok(7) }).await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_counted_on_its_thread() {
    let before = seawall::attempts_on_this_thread();
    client(&fail_fast(|_| {}), &upstream([reply(503)])).send(get()).await.unwrap();
    assert_eq!(seawall::attempts_on_this_thread() - before, 3);
}

#[tokio::test(start_paused = true)]
async fn a_finished_future_that_is_kept_holds_neither_the_request_nor_the_service() {
    let (in_request, in_service) = (Arc::new(()), Arc::new(()));
    let held = in_service.clone();
    let inner = service_fn(move |request: Arc<()>| {
        let held = (request, held.clone());
        // Unlike an `async` block, this future keeps what it holds after it has finished.
        std::future::poll_fn(move |_| {
            let _held = &held;
            std::task::Poll::Ready(std::io::Result::Ok(()))
        })
    });
    let mut kept = Box::pin(RetryLayer::new(Custom::new()).layer(inner).call(in_request.clone()));
    kept.as_mut().await.unwrap();
    assert_eq!((Arc::strong_count(&in_request), Arc::strong_count(&in_service)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_call_in_a_handler_blames_the_handlers_deadline_on_its_caller() {
    let (client, seen) = (client(&wall(|_| {}), &upstream([hang()])), Arc::new(Mutex::new(None)));
    let handler = service_fn(|request| async {
        let result = client.send(request).await;
        *seen.lock() = result.as_ref().err().map(Error::kind);
        result
    });
    DeadlineLayer::server(ms(100)).layer(handler).send(get()).await.unwrap();
    assert_eq!(*seen.lock(), Some(ErrorKind::Timeout(TimeLimit::Inherited)));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_after_a_nested_call_spent_its_retries_is_not_retried() {
    let (nested, wall) =
        (upstream([reply(503)]), fail_fast(|all| all.deadline.attempt = ms(900).into()));
    let attempt = || async {
        client(&wall, &nested).send(get()).await?;
        std::future::pending::<Result<(), Error>>().await
    };
    let error = wall.dependency("b").operation("get").read_only().run(attempt).await.unwrap_err();
    assert_eq!((error.stop(), nested.calls()), (Some(Stop::Spent), 3));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_uses_its_whole_timeout_counts_against_the_circuit() {
    let wall = wall(|all| {
        (all.deadline.attempt, all.circuit.consecutive_failures) = (ms(100).into(), Some(1));
    });
    client(&wall, &upstream([hang()])).send(get()).await.unwrap_err();
    assert_eq!(circuit(&wall.dependency("a")), CircuitState::Open);

    let breaker = CircuitLayer::http().consecutive_failures(1);
    let stack = (RetryLayer::http(), DeadlineLayer::http(ms(100)), &breaker);
    stack.layer(upstream([hang()])).send(get()).await.unwrap_err();
    assert_eq!(circuit(breaker.dependency()), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn a_callers_short_deadline_counts_only_well_past_the_usual_latency() {
    for (allowed, expected) in [(150, CircuitState::Closed), (500, CircuitState::Open)] {
        let breaker = CircuitLayer::http().consecutive_failures(1);
        let upstream = upstream([reply(200).after(100), hang()]);
        let service = (&breaker, DeadlineLayer::http(ms(9000))).layer(upstream);
        service.send(get()).await.unwrap();
        let hurried = get().with(Options::new().timeout(ms(allowed)));
        service.send(hurried).await.unwrap_err();
        assert_eq!(circuit(breaker.dependency()), expected, "{allowed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_circuit_opens_on_slow_calls() {
    let breaker = CircuitLayer::http().slow_call_rate(0.5, ms(50));
    let service = breaker.layer(upstream([reply(200).after(60)]));
    join_all((0..20).map(|_| service.send(get()))).await;
    assert_eq!(circuit(breaker.dependency()), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_under_a_retry_layer_keeps_to_the_requests_own_header() {
    let hung = upstream([hang()]);
    let stack = (RetryLayer::http().attempts(1), DeadlineLayer::http(ms(900)));
    stack.layer(hung.clone()).send(get().and("grpc-timeout", "200m")).await.unwrap_err();
    assert_eq!(hung.now(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_layer_is_for_one_attempt_only_under_a_retry_layer() {
    let hung = || DeadlineLayer::http(ms(100)).layer(upstream([hang()]));
    let under_retry = RetryLayer::http().layer(hung()).send(get()).await;
    assert_eq!(kind(under_retry), Some(ErrorKind::Timeout(TimeLimit::Attempt)));
    let under_circuit = CircuitLayer::http().layer(hung()).send(get()).await;
    assert_eq!(kind(under_circuit), Some(ErrorKind::Timeout(TimeLimit::Total)));
}

#[tokio::test(start_paused = true)]
async fn a_lone_retry_layer_numbers_attempts_that_did_not_wait() {
    let upstream = upstream([reply(200).header("grpc-status", "14")]);
    let request = request("POST", "/a.B/C").and("content-type", "application/grpc");
    let service = RetryLayer::http().backoff(Backoff::fixed(ms(0))).layer(upstream.clone());
    service.send(request.with(Options::new().read_only())).await.unwrap();
    assert_eq!(upstream.seen()[2].header("grpc-previous-rpc-attempts"), Some("2"));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_times_out_in_a_queue_two_layers_down_is_not_applied() {
    let stack = (DeadlineLayer::http(ms(100)), CircuitLayer::http(), BulkheadLayer::http(1));
    let (mut queue, hung) = (stack.2.layer(upstream([hang()])), upstream([hang()]));
    let _holder = queue.call(post());
    let error = stack.layer(hung.clone()).send(post()).await.unwrap_err();
    assert_eq!((error.effect(), hung.calls()), (Effect::NotApplied, 0));
}

#[tokio::test(start_paused = true)]
async fn an_observing_bulkhead_counts_the_calls_that_it_would_refuse() {
    let wall = wall(|all| (all.observe_only, all.bulkhead.limit) = (true, Some(1.into())));
    let mut client = client(&wall, &upstream([hang()]));
    let _calls = [client.call(get()), client.call(get())];
    assert_eq!(load(&wall.dependency("a")), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn the_built_in_limit_counts_a_call_only_until_its_head() {
    let wall = wall(|_| {});
    let _body = client(&wall, &upstream([reply(200).body(|| trickle(5))])).send(get()).await;
    assert_eq!(load(&wall.dependency("a")), (0, 0));
}

#[test]
fn a_lone_bulkhead_adapts_only_if_asked() {
    let adapts = |layer: BulkheadLayer<Http>| layer.dependency().settings(None).bulkhead.adaptive;
    assert!(!adapts(BulkheadLayer::http(8)) && adapts(BulkheadLayer::http(8).adaptive()));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cut_off_while_it_waits_for_a_turn_gives_the_turn_back() {
    let wall = wall(|all| all.pace.rate = Some(Rate::per_second(1)));
    let upstream = upstream([reply(200)]);
    let client = client(&wall, &upstream);
    client.send(get()).await.unwrap();
    assert!(tokio::time::timeout(ms(10), client.send(get())).await.is_err());
    Deadline::after(ms(5000)).scope(async { client.send(get()).await }).await.unwrap();
    assert_eq!(upstream.times(), [0, 1000]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_body_that_stalls_is_dropped_early_in_a_long_backoff() {
    let held = Arc::new(());
    let weak = Arc::downgrade(&held);
    let stalling = reply(503).body(move || {
        let held = weak.upgrade();
        Body::new(trickle(60_000).map_frame(move |frame| (frame, &held).0))
    });
    let service = RetryLayer::http().backoff(Backoff::fixed(ms(5000))).layer(upstream([stalling]));
    tokio::spawn(service.send(get()));
    wait(200).await;
    assert_eq!(Arc::strong_count(&held), 2);
    wait(100).await;
    assert_eq!(Arc::strong_count(&held), 1);
}

#[tokio::test(start_paused = true)]
async fn classifiers_of_errors_and_of_a_servers_responses_take_effect() {
    let (transient, odd) = (|_: &_, _| Verdict::TRANSIENT, upstream([fail(|| "odd".into())]));
    let protocol =
        Http::new().classify_error(move |error, usual| transient(&error.to_string(), usual));
    RetryLayer::new(protocol).attempts(3).layer(odd.clone()).send(get()).await.unwrap_err();
    assert_eq!(odd.calls(), 3);

    let protocol = seawall::http::Inbound::new().classify(|_, _, _| Verdict::PERMANENT);
    let breaker = CircuitLayer::new(protocol).consecutive_failures(1);
    breaker.layer(upstream([reply(200)])).send(get()).await.unwrap();
    assert_eq!(circuit(breaker.dependency()), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn a_failed_future_that_is_kept_holds_no_slot() {
    let bulkhead = BulkheadLayer::http(1);
    let mut kept = Box::pin(bulkhead.layer(upstream([reset()])).call(get()));
    kept.as_mut().await.unwrap_err();
    assert_eq!(load(bulkhead.dependency()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_queued_before_its_first_poll_sends_the_time_that_is_left() {
    let (bulkhead, upstream) = (BulkheadLayer::http(1), upstream([reply(200)]));
    let holder = bulkhead.layer(upstream.clone()).call(get());
    let queued = (DeadlineLayer::http(ms(1000)), bulkhead).layer(upstream.clone()).call(get());
    wait(50).await;
    drop(holder);
    queued.await.unwrap();
    assert_eq!(upstream.seen()[0].budget(), Some(950));
}

#[tokio::test(start_paused = true)]
async fn a_circuit_times_a_call_from_when_it_leaves_an_inner_queue() {
    for (latency, expected) in [(40, CircuitState::Closed), (60, CircuitState::Open)] {
        let breaker = CircuitLayer::http().slow_call_rate(0.5, ms(50));
        let service =
            (&breaker, BulkheadLayer::http(1)).layer(upstream([reply(200).after(latency)]));
        join_all((0..20).map(|_| service.send(get()).map(drop))).await;
        assert_eq!(circuit(breaker.dependency()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn time_that_an_attempt_spends_blocking_counts_against_the_deadline() {
    let wall = wall(|all| all.deadline.total = ms(1000).into());
    let (events, mut blocks_for) = (Events::of(&wall), [0, 2000].into_iter());
    let attempt = || {
        let blocked = tokio::time::advance(ms(blocks_for.next().unwrap()));
        async {
            blocked.now_or_never();
            Err::<(), _>(std::io::Error::from(std::io::ErrorKind::ConnectionReset))
        }
    };
    let error = wall.dependency("a").operation("get").read_only().run(attempt).await.unwrap_err();
    assert_eq!((error.stop(), events.named("Retry").len()), (Some(Stop::Deadline), 1));
}

#[tokio::test(start_paused = true)]
async fn an_empty_budget_tells_outer_layers_not_to_retry_either() {
    let layer = RetryLayer::http()
        .window(Duration::ZERO)
        .budget(seawall::settings::BudgetSettings::new(0, 0.1, 10));
    let error = layer.layer(upstream([reset()])).send(get()).await.unwrap_err();
    assert_eq!((error.stop(), error.verdict().spent), (Some(Stop::Budget), true));
}

#[tokio::test(start_paused = true)]
async fn a_retry_whose_body_outgrows_the_recording_in_its_backoff_is_refunded() {
    let wall = wall(|all| all.retry.max_body = 2);
    let inner = service_fn(|request: Request<Body>| {
        tokio::spawn(request.into_body().collect());
        async { Response::builder().status(503).body(Body::empty()) }
    });
    let service = wall.dependency("a").http().layer(inner);
    let response = service.send(request("PUT", URL).carrying(trickle(10))).await.unwrap();
    let tokens = wall.dependency("a").status()[0].retry_tokens;
    assert_eq!((report(&response).stop, tokens), (Some(Stop::NotReplayable), 10.0));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_was_rendered_as_a_500_is_still_no_failure() {
    let own = |_: &Error, _| Response::builder().status(500).body(Body::empty()).unwrap();
    let bulkhead = BulkheadLayer::new(seawall::http::Inbound::new().render(own), 1).queue(0);
    let breaker = CircuitLayer::server().consecutive_failures(1);
    let mut server = (&breaker, bulkhead).layer(upstream([hang()]));
    let _holder = server.call(get());
    assert_eq!(server.call(get()).await.unwrap().status(), 500);
    assert_eq!(circuit(breaker.dependency()), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_is_probing_holds_calls_back_unless_it_only_observes() {
    for observes in [false, true] {
        let breaker = CircuitLayer::http().consecutive_failures(1);
        let breaker = breaker.configure(|all| all.observe_only = observes).unwrap();
        let upstream = upstream([reset(), hang()]);
        let mut service = breaker.layer(upstream.clone());
        service.call(get()).await.unwrap_err();
        wait(60_000).await;
        let _calls: Vec<_> = (0..20).map(|_| service.call(get())).collect();
        assert_eq!(upstream.in_flight() == 20, observes);
    }
}
