//! Calls that wait out an outage, and those that must not.

use std::convert::Infallible;

use seawall_tests::prelude::*;
use tokio::time::Instant;

/// It answers 503 for so many milliseconds, and then 200 after 20 ms.
fn down_for(millis: u64) -> Upstream {
    Upstream::by(move |seen| if seen.at < millis { reply(503) } else { reply(200).after(20) })
}

/// Whether the call succeeded, and the milliseconds that it took.
async fn timed<E>(call: impl Future<Output = Result<Response<Body>, E>>) -> (bool, u128) {
    let began = Instant::now();
    (call.await.is_ok_and(|response| response.status() == 200), began.elapsed().as_millis())
}

/// Opens the circuit with writes, which are not retried.
async fn open(wall: &Seawall, upstream: &Upstream) {
    for _ in 0..10 {
        client(wall, upstream).send(post()).await.unwrap();
    }
    assert_eq!(wall.dependency("a").status()[0].circuit, CircuitState::Open);
}

/// Calls the dependency from a server's handler.
async fn in_handler(wall: &Seawall, upstream: &Upstream) -> (bool, u128) {
    let client = client(wall, upstream);
    let handler = service_fn(move |_: Request<Body>| {
        let call = client.send(get());
        async { Ok::<_, Infallible>(call.await.unwrap_or_else(seawall_error)) }
    });
    timed(wall.server().layer(handler).send(get())).await
}

fn seawall_error(_: Error) -> Response<Body> {
    Response::builder().status(502).body(Body::empty()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn calls_outlast_a_blip_alone_or_together_with_few_requests() {
    seawall::seed_jitter(1);
    for (calls, blip) in [(1, 1000), (1, 9000), (50, 5000), (1000, 5000)] {
        let upstream = down_for(blip);
        let client = client(&Seawall::default(), &upstream);
        let results = join_all((0..calls).map(|_| timed(client.send(get())))).await;
        assert!(results.iter().all(|&(is_ok, _)| is_ok), "{calls} calls");
        let failed = upstream.times().iter().filter(|&&at| at < blip).count();
        assert!(failed <= calls + 40, "{failed} requests for {calls} calls");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_dependency_costs_one_window_and_then_one_probe() {
    seawall::seed_jitter(1);
    let upstream = upstream([reply(503)]);
    let client = client(&Seawall::default(), &upstream);
    assert!(matches!(timed(client.send(get())).await, (false, 9800..=10_000)));
    assert!(upstream.calls() <= 11, "{:?}", upstream.times());
    while upstream.now() < 30_000 {
        let _ = client.send(get()).await;
    }
    let before = upstream.calls();
    let results = join_all((0..100).map(|_| timed(client.send(get())))).await;
    assert!(results.iter().all(|&(is_ok, took)| !is_ok && took < 1200), "{results:?}");
    assert_eq!(upstream.calls(), before + 1);
}

#[tokio::test(start_paused = true)]
async fn a_number_of_attempts_that_was_set_is_never_exceeded() {
    for failure in [reply(503), reply(429), reply(429).header("retry-after", "1")] {
        let upstream = upstream([failure]);
        client(&wall(|all| all.retry.attempts = 3), &upstream).send(get()).await.unwrap();
        let twice = get().with(Options::new().attempts(2));
        client(&Seawall::default(), &upstream).send(twice).await.unwrap();
        assert_eq!(upstream.calls(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_waits_unsent_and_is_sent_once() {
    seawall::seed_jitter(1);
    let (wall, upstream) = (Seawall::default(), down_for(3000));
    open(&wall, &upstream).await;
    let client = client(&wall, &upstream);
    let results = join_all((0..100).map(|_| timed(client.send(post())))).await;
    assert_eq!(upstream.calls(), 110);
    assert!(results.iter().filter(|&&(is_ok, _)| is_ok).count() >= 75);
}

#[tokio::test(start_paused = true)]
async fn waiting_is_bounded_and_visible() {
    let (wall, upstream) = (wall(|all| all.retry.queue = 5), down_for(u64::MAX));
    let events = Events::of(&wall);
    open(&wall, &upstream).await;
    let client = client(&wall, &upstream);
    let waiting = || wall.dependency("a").status()[0].waiting;
    let held: Vec<_> = (0..5).map(|_| tokio::spawn(client.send(get()))).collect();
    wait(10).await;
    assert_eq!((waiting(), events.named("Waiting").len()), (5, 5));
    assert_eq!(kind(client.send(get()).await), Some(ErrorKind::CircuitOpen));
    held.iter().for_each(tokio::task::JoinHandle::abort);
    wait(1).await;
    assert_eq!(waiting(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_held_call_keeps_to_its_deadline_and_is_known_to_be_unsent() {
    seawall::seed_jitter(1);
    let (wall, upstream) = (Seawall::default(), Upstream::by(|_| reply(503)));
    open(&wall, &upstream).await;
    upstream.switch_to([hang()]);
    let client = client(&wall, &upstream);
    let hurried = || client.send(post().with(Options::new().timeout(ms(400))));
    let errors = join_all((0..50).map(|_| hurried().map(Result::unwrap_err))).await;
    let unsent = errors.iter().filter(|error| error.kind() == ErrorKind::CircuitOpen);
    assert!(unsent.clone().all(|error| error.effect() == Effect::NotApplied));
    assert_eq!((unsent.count(), upstream.now()), (60 - upstream.calls(), 400));
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_refuses_at_once_where_waiting_is_ruled_out() {
    let rules: [fn(&mut Settings); 2] = [
        |all| all.retry.window = Duration::ZERO,
        |all| all.circuit.consecutive_failures = Some(10),
    ];
    for rule in rules {
        let (wall, upstream) = (wall(rule), down_for(100));
        open(&wall, &upstream).await;
        assert_eq!(timed(client(&wall, &upstream).send(get())).await, (false, 0));
    }

    let (wall, upstream) = (Seawall::default(), down_for(u64::MAX));
    open(&wall, &upstream).await;
    let ladder =
        || Ladder::from(Rung::service("backup", seawall_tests::mock::upstream([reply(200)])));
    let stack = wall.dependency("a").http().fallback(ladder()).layer(upstream.clone());
    assert_eq!(timed(stack.send(get())).await, (true, 0));
    let by_hand = FallbackLayer::http(ladder()).layer(client(&wall, &upstream));
    assert_eq!(timed(by_hand.send(get())).await, (true, 0));

    let alone = CircuitLayer::http().layer(upstream.clone());
    for _ in 0..20 {
        assert_eq!(timed(alone.send(get())).await, (false, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_makes_three_attempts_and_waits_for_a_second_at_most() {
    seawall::seed_jitter(1);
    let (wall, upstream) = (Seawall::default(), down_for(u64::MAX));
    assert!(in_handler(&wall, &upstream).await.1 < 1000);
    assert_eq!(upstream.calls(), 3);
    while upstream.now() < 5000 {
        assert!(in_handler(&wall, &upstream).await.1 <= 1000);
        wait(100).await;
    }
    assert_eq!(in_handler(&wall, &upstream).await, (false, 0));

    let (wall, upstream) = (Seawall::default(), down_for(500));
    open(&wall, &upstream).await;
    let results = join_all((0..50).map(|_| in_handler(&wall, &upstream))).await;
    assert!(results.iter().all(|&(is_ok, _)| is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_loop_cannot_run_through_its_work_on_a_handlers_refusals() {
    seawall::seed_jitter(1);
    let (wall, upstream) = (Seawall::default(), down_for(5000));
    let mut lost = 0;
    for _ in 0..2000 {
        lost += u32::from(!in_handler(&wall, &upstream).await.0);
    }
    assert!(lost < 200, "{lost}");
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_always_fails_or_always_hurries_does_not_shut_others_out() {
    seawall::seed_jitter(1);
    let upstream = Upstream::by(|seen| match seen.header("who") {
        Some("bad") => reply(500).after(5),
        Some("hurried") => reply(200).after(300),
        _ => reply(200).after(5),
    });
    for who in ["bad", "hurried"] {
        let client = client(&Seawall::default(), &upstream);
        let mut innocent = Vec::new();
        for index in 0..2000 {
            if index % 50 == 0 {
                innocent.push(tokio::spawn(timed(client.send(get()))));
            }
            let culprit = request("GET", &format!("{URL}?{who}")).and("who", who);
            tokio::spawn(client.send(if who == "bad" {
                culprit
            } else {
                culprit.and("grpc-timeout", "60m")
            }));
            wait(10).await;
        }
        let results = join_all(innocent).await;
        assert!(
            results.iter().flatten().all(|&(is_ok, _)| is_ok),
            "{who}: {:?}",
            results.iter().flatten().collect::<Vec<_>>()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_read_that_is_far_later_than_usual_is_sent_once_more() {
    let cases: [(fn(&mut Settings), _, _); 4] = [
        (|_| {}, get(), (true, 10_000)),
        (|_| {}, request("PUT", URL), (false, 30_000)),
        (|all| all.retry.attempts = 3, get(), (false, 30_000)),
        (|all| all.retry.window = Duration::ZERO, get(), (false, 30_000)),
    ];
    for (change, request, expected) in cases {
        let client = client(&wall(change), &upstream([reply(200), hang(), reply(200)]));
        client.send(get()).await.unwrap();
        assert_eq!(timed(client.send(request)).await, expected);
    }

    let long_polls = upstream([reply(200).after(25_000)]);
    let client = client(&Seawall::default(), &long_polls);
    for _ in 0..5 {
        client.send(get()).await.unwrap();
    }
    assert_eq!(long_polls.calls(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_server_marks_a_429_that_its_handler_has_already_retried() {
    let (wall, upstream) = (Seawall::default(), upstream([reply(429).header("retry-after", "1")]));
    let server = wall.server().layer(client(&wall, &upstream));
    let response =
        Seawall::default().dependency("b").http().layer(server).send(get()).await.unwrap();
    assert_eq!((response.status().as_u16(), upstream.calls()), (429, 3));
}
