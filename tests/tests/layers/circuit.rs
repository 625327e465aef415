//! When circuits open, how they probe, and what operators can do with them.

use seawall::deadline::Deadline;
use seawall_tests::prelude::*;

fn classic(failures: u32, more: fn(&mut Settings)) -> Seawall {
    wall(move |all| {
        (all.retry.attempts, all.circuit.consecutive_failures, all.circuit.open_for) =
            (1, Some(failures), Some(ms(10_000)));
        more(all);
    })
}

fn state(wall: &Seawall) -> CircuitState {
    wall.dependency("a").status()[0].circuit
}

async fn send(wall: &Seawall, upstream: &Upstream, times: usize) {
    for _ in 0..times {
        let _ = client(wall, upstream).send(get()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_ten_failures_open_it_and_it_closes_within_a_second_of_recovery() {
    let (wall, upstream) = (fail_fast(|all| all.retry.attempts = 1), upstream([reply(503)]));
    send(&wall, &upstream, 50).await;
    assert_eq!((upstream.calls(), state(&wall)), (10, CircuitState::Open));
    let refusal = client(&wall, &upstream).send(get()).await.unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::CircuitOpen
            && refusal.effect() == Effect::NotApplied
            && refusal.retry_after().is_some()
    );

    for step in 0..3100 {
        upstream.switch_to([reply(if step < 3000 { 503 } else { 200 })]);
        send(&wall, &upstream, 1).await;
        wait(10).await;
    }
    assert_eq!(state(&wall), CircuitState::Closed);
    assert!(upstream.times().iter().filter(|&&at| at < 30_000).count() < 70);
}

#[tokio::test(start_paused = true)]
async fn time_alone_never_closes_it_and_after_a_lull_callers_wait_for_the_probe() {
    let (wall, upstream) = (wall(|all| all.retry.attempts = 1), upstream([reply(503)]));
    send(&wall, &upstream, 10).await;
    wait(60_000).await;
    assert_eq!(state(&wall), CircuitState::Open);
    upstream.switch_to([reply(200).after(20)]);
    assert!(
        join_all((0..50).map(|_| client(&wall, &upstream).send(get())))
            .await
            .iter()
            .all(Result::is_ok)
    );
}

#[tokio::test(start_paused = true)]
async fn neutral_outcomes_neither_count_nor_end_a_run() {
    let (wall, upstream) = (classic(3, |_| {}), upstream([reply(404)]));
    send(&wall, &upstream, 100).await;
    upstream.switch_to([reply(505), reply(505), reply(429), hang()]);
    send(&wall, &upstream, 3).await;
    (0..100).for_each(|_| drop(client(&wall, &upstream).send(get()).now_or_never()));
    assert_eq!(state(&wall), CircuitState::Closed);
    upstream.switch_to([reply(505)]);
    send(&wall, &upstream, 1).await;
    assert_eq!(state(&wall), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn results_from_an_earlier_state_change_nothing() {
    let wall = classic(3, |all| all.circuit.successes = 1);
    let events = Events::of(&wall);
    let stragglers = [
        reply(200).after(1000),
        reply(505).after(9000),
        reply(200).after(10_050),
        reply(505).after(12_000),
    ];
    let upstream = upstream(stragglers.into_iter().chain([reply(505).after(1)]));
    let calls = tokio::spawn(join_all(
        (0..7).map(|_| client(&wall, &upstream).send(get())).collect::<Vec<_>>(),
    ));
    wait(10_000).await;
    assert_eq!(kind(client(&wall, &upstream).send(get()).await), Some(ErrorKind::CircuitOpen));
    wait(1).await;
    upstream.switch_to([reply(200).after(100)]);
    client(&wall, &upstream).send(get()).await.unwrap();
    calls.await.unwrap();
    let changes = [
        "Closed, to: Open, sequence: 1",
        "Open, to: HalfOpen, sequence: 2",
        "HalfOpen, to: Closed, sequence: 3",
    ];
    assert_eq!(
        events.named("Circuit"),
        changes.map(|change| format!("Circuit {{ from: {change} }}"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_hung_dependency_opens_it_whichever_side_the_timeout_is_on() {
    let circuit = || {
        CircuitLayer::http().configure(|all| all.circuit.consecutive_failures = Some(5)).unwrap()
    };
    let (inside, outside) = (upstream([hang()]), upstream([hang()]));
    let first = (circuit(), DeadlineLayer::http(ms(1000))).layer(inside.clone());
    let second = (DeadlineLayer::http(ms(1000)), circuit()).layer(outside.clone());
    for _ in 0..6 {
        first.send(get()).await.unwrap_err();
    }
    for _ in 0..6 {
        second.send(get()).await.unwrap_err();
    }
    assert_eq!((inside.calls(), outside.calls()), (5, 5));
}

#[tokio::test(start_paused = true)]
async fn impatient_callers_neither_open_it_nor_tighten_the_limit() {
    let (wall, upstream) = (classic(5, |_| {}), upstream([reply(200).after(20)]));
    send(&wall, &upstream, 1).await;
    for patience in (0..2000).map(|index| index % 3) {
        Deadline::after(ms(patience))
            .scope(client(&wall, &upstream).send(get()))
            .await
            .unwrap_err();
    }
    assert_eq!(
        (state(&wall), wall.dependency("a").status()[0].limit),
        (CircuitState::Closed, Some(4096))
    );
}

#[tokio::test(start_paused = true)]
async fn only_so_many_probes_get_in() {
    let (wall, upstream) =
        (classic(1, |all| all.circuit.probes = 2), upstream([reply(505), reply(200).after(100)]));
    send(&wall, &upstream, 1).await;
    wait(10_000).await;
    let results = join_all((0..100).map(|_| client(&wall, &upstream).send(get()))).await;
    assert_eq!((results.iter().filter(|result| result.is_ok()).count(), upstream.calls()), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_never_reports_does_not_block_the_next() {
    let wall = classic(1, |all| (all.circuit.probes, all.deadline.total) = (1, Limit::Unlimited));
    let upstream = upstream([
        reply(505),
        reply(429),
        hang(),
        hang(),
        reply(200).body(|| trickle(1000)),
        reply(200),
    ]);
    send(&wall, &upstream, 1).await;
    wait(10_000).await;
    send(&wall, &upstream, 1).await;
    drop(client(&wall, &upstream).send(get()).now_or_never());
    tokio::spawn(client(&wall, &upstream).send(get()));
    wait(9000).await;
    let _unread = client(&wall, &upstream).send(get()).await.unwrap();
    wait(2000).await;
    send(&wall, &upstream, 1).await;
    assert_eq!((upstream.calls(), state(&wall)), (6, CircuitState::Closed));
}

#[tokio::test(start_paused = true)]
async fn rates_open_it_and_only_probes_close_it() {
    let rules: [(fn(&mut Settings), _); 2] = [
        (|all| all.circuit.failure_rate = Some(0.5), reply(505)),
        (
            |all| (all.circuit.slow_call_rate, all.circuit.slow_call) = (Some(0.5), Some(ms(50))),
            reply(200).after(50),
        ),
    ];
    for (rule, bad) in rules {
        let wall = wall(move |all| {
            (all.circuit.min_calls, all.circuit.successes, all.circuit.open_for) =
                (10, 3, Some(ms(30_000)));
            all.circuit.window = seawall::settings::Window::Time(ms(1000));
            rule(all);
        });
        let upstream = upstream([reply(200), bad].into_iter().cycle().take(10).chain([reply(200)]));
        send(&wall, &upstream, 9).await;
        assert_eq!(state(&wall), CircuitState::Closed);
        send(&wall, &upstream, 1).await;
        for expected in [CircuitState::Open, CircuitState::HalfOpen, CircuitState::HalfOpen] {
            assert_eq!(state(&wall), expected);
            wait(30_000).await;
            send(&wall, &upstream, 1).await;
        }
        assert_eq!(state(&wall), CircuitState::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_the_body_counts() {
    let (wall, upstream) = (classic(2, |_| {}), upstream([reply(200).body(broken)]));
    for _ in 0..2 {
        client(&wall, &upstream)
            .send(get())
            .await
            .unwrap()
            .into_body()
            .collect()
            .await
            .unwrap_err();
    }
    assert_eq!(state(&wall), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn an_observer_may_call_back_in_or_panic() {
    let (wall, upstream) = (classic(1, |_| {}), upstream([reply(505)]));
    let dependency = wall.dependency("a");
    wall.observe(|event: &Event<'_>| {
        assert!(!matches!(event.kind, EventKind::Circuit { .. }), "a careless observer")
    });
    wall.observe(move |event: &Event<'_>| {
        if matches!(event.kind, EventKind::Circuit { to: CircuitState::Open, .. })
            && !dependency.status().is_empty()
        {
            dependency.reset();
        }
    });
    send(&wall, &upstream, 3).await;
    assert_eq!(upstream.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_quarantine_holds_until_it_is_released_even_when_only_observing() {
    let (wall, upstream) = (wall(|all| all.observe_only = true), upstream([reply(200)]));
    let call = async |name| {
        kind(client(&wall, &upstream).send(get().with(Options::new().operation(name))).await)
    };
    wall.dependency("a").quarantine_operation("refund");
    wait(3_600_000).await;
    assert_eq!((call("refund").await, call("charge").await), (Some(ErrorKind::CircuitOpen), None));
    wall.dependency("a").quarantine();
    assert_eq!([call("charge").await, call("new").await], [Some(ErrorKind::CircuitOpen); 2]);
    wall.dependency("a").reset();
    assert_eq!([call("refund").await, call("charge").await, call("newer").await], [None; 3]);
}

#[tokio::test(start_paused = true)]
async fn observing_reports_refusals_and_makes_none() {
    let wall = classic(1, |all| {
        (all.observe_only, all.bulkhead.limit, all.bulkhead.queue) = (true, Some(1.into()), 0);
        all.pace.rate = Some(seawall::settings::Rate::per_second(1));
    });
    let (events, upstream) = (Events::of(&wall), upstream([reply(505).after(10)]));
    send(&wall, &upstream, 1).await;
    join_all((0..3).map(|_| client(&wall, &upstream).send(get()))).await;
    assert_eq!((upstream.times(), events.named("Refused").len()), (vec![0, 10, 10, 10], 0));
    let would = |reason| events.named(&format!("WouldRefuse {{ reason: {reason}")).len();
    assert_eq!((would("CircuitOpen"), would("RateLimited"), would("BulkheadFull")), (3, 3, 2));
    assert_eq!(load(&wall.dependency("a")), (0, 0));
}
