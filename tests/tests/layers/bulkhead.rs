//! Slots, queues and priorities.

use seawall::settings::Priority;
use seawall_tests::prelude::*;

fn limited(limit: u32, queue: u32) -> Seawall {
    wall(move |all| (all.bulkhead.limit, all.bulkhead.queue) = (Some(limit.into()), queue))
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_order_and_a_full_queue_refuses_at_once() {
    let upstream = upstream([reply(200).after(100)]);
    let client = client(&limited(2, 3), &upstream);
    let results =
        join_all((0..6).map(|index| client.send(get().and("index", &index.to_string())))).await;
    let refused = results.into_iter().last().unwrap().unwrap_err();
    assert_eq!(
        (refused.kind(), refused.effect(), refused.attempts()),
        (ErrorKind::BulkheadFull, Effect::NotApplied, 0)
    );
    assert_eq!((upstream.times(), upstream.peak()), (vec![0, 0, 100, 100, 200], 2));
    assert!(
        upstream
            .seen()
            .iter()
            .map(|seen| seen.header("index").unwrap())
            .eq(["0", "1", "2", "3", "4"])
    );
}

#[tokio::test(start_paused = true)]
async fn idle_clones_hold_nothing_and_every_use_of_a_layer_shares_its_limit() {
    let (layer, upstream) = (BulkheadLayer::http(2), upstream([reply(200).after(10)]));
    let mut clones: Vec<_> = (0..52).map(|_| layer.layer(upstream.clone())).collect();
    join_all(clones.iter_mut().map(ServiceExt::<Request<Body>>::ready)).await;
    assert!(
        join_all(clones[2..].iter_mut().map(|clone| clone.call(get())))
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!(upstream.peak(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_whose_time_runs_out_leaves_unsent() {
    let (wall, upstream) = (limited(1, 9), upstream([reply(200).after(5000)]));
    let client = client(&wall, &upstream);
    let (_, late) = tokio::join!(
        client.send(get()),
        client.send(post().with(Options::new().timeout(ms(1000))))
    );
    assert_eq!(
        (late.unwrap_err().effect(), upstream.calls(), load(&wall.dependency("a"))),
        (Effect::NotApplied, 1, (0, 0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_was_set_lasts_until_the_body_ends_fails_or_is_dropped() {
    let wall = limited(1, 0);
    let client = client(
        &wall,
        &upstream([
            reply(200).text("a"),
            reply(200).body(broken),
            reply(200).text("c"),
            reply(204),
        ]),
    );
    for reads in [true, true, false] {
        let mut body = client.send(get()).await.unwrap().into_body();
        assert_eq!(kind(client.send(get()).await), Some(ErrorKind::BulkheadFull));
        while reads && body.frame().await.is_some_and(|frame| frame.is_ok()) {}
        assert_eq!(load(&wall.dependency("a")), (u32::from(!reads), 0));
    }
    let _empty = client.send(get()).await.unwrap();
    assert_eq!(load(&wall.dependency("a")), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_failed_response_gives_up_its_slot_before_the_retry() {
    let bodies: [fn() -> Body; 3] = [|| chunks(["small"]), || trickle(0), || trickle(3_600_000)];
    for body in bodies {
        let retry = RetryLayer::http()
            .configure(|all| all.retry.backoff = Backoff::fixed(ms(100)))
            .unwrap();
        let bulkhead = BulkheadLayer::http(1).configure(|all| all.bulkhead.queue = 0).unwrap();
        let upstream = upstream([reply(503).body(body), reply(200)]);
        assert_eq!(
            (retry, bulkhead).layer(upstream.clone()).send(get()).await.unwrap().status(),
            200
        );
        assert_eq!(upstream.times(), [0, 100]);
    }
}

#[tokio::test(start_paused = true)]
async fn when_the_retry_is_refused_the_caller_gets_the_last_response_up_to_64_kib() {
    for (length, is_whole) in [(60_000, true), (200_000, false)] {
        let upstream =
            upstream([reply(503).body(move || chunks(vec![vec![7; 1000]; length / 1000])), hang()]);
        let client = client(&limited(1, 0), &upstream);
        let first = tokio::spawn(client.send(get()));
        wait(50).await;
        tokio::spawn(client.send(get()));
        let response = first.await.unwrap().unwrap();
        assert_eq!(
            (response.status().as_u16(), report(&response).stop),
            (503, Some(Stop::Refused))
        );
        assert_eq!(response.into_body().collect().await.is_ok(), is_whole);
    }
}

#[tokio::test(start_paused = true)]
async fn an_operations_limit_leaves_room_for_the_others() {
    let policy = Policy::new().operation("a", "slow", |slow| {
        (slow.bulkhead.limit, slow.bulkhead.queue) = (Some(1.into()), 0)
    });
    let client = client(&Seawall::new(policy).unwrap(), &upstream([reply(200).after(10)]));
    let results = join_all(
        ["slow", "slow", "fast", "fast"]
            .map(|name| client.send(get().with(Options::new().operation(name)))),
    )
    .await;
    assert!(results.iter().map(Result::is_ok).eq([true, false, true, true]));
}

#[tokio::test(start_paused = true)]
async fn critical_calls_are_served_first_and_sheddable_ones_turned_away_first() {
    let upstream = upstream([reply(200).after(10)]);
    let client = client(&limited(1, 2), &upstream);
    let call = |priority| {
        client.send(
            get().and("priority", &format!("{priority:?}")).with(Options::new().priority(priority)),
        )
    };
    let results = join_all(
        [Priority::Normal, Priority::Sheddable, Priority::Normal, Priority::Critical].map(call),
    )
    .await;
    assert!(results.iter().map(Result::is_ok).eq([true, false, true, true]));
    assert!(
        upstream
            .seen()
            .iter()
            .map(|seen| seen.header("priority").unwrap())
            .eq(["Normal", "Critical", "Normal"])
    );
}

#[tokio::test(start_paused = true)]
async fn by_default_1024_calls_await_a_first_answer_and_100_000_wait() {
    let (wall, upstream) = (Seawall::default(), upstream([hang()]));
    let mut client = client(&wall, &upstream);
    let mut calls: Vec<_> = (0..101_025).map(|_| Box::pin(client.call(get()))).collect();
    assert_eq!(load(&wall.dependency("a")), (1024, 100_000));
    assert_eq!(kind(calls.pop().unwrap().await), Some(ErrorKind::BulkheadFull));
    drop(calls);
    assert_eq!(load(&wall.dependency("a")), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn the_adaptive_limit_tightens_under_a_queue_and_lets_go_afterwards() {
    let wall = wall(|all| all.deadline.total = ms(1000).into());
    let (events, mut free_at) = (Events::of(&wall), 0);
    // One worker that takes 5 ms a job.
    let upstream = Upstream::by(move |seen| {
        free_at = seen.at.max(free_at) + 5;
        reply(200).after(free_at - seen.at)
    });
    for (gap, calls, is_tightened) in [(10, 300, false), (2, 3000, true), (10, 500, false)] {
        for _ in 0..calls {
            tokio::spawn(client(&wall, &upstream).send(get()));
            wait(gap).await;
        }
        assert_eq!(wall.dependency("a").status()[0].limit < Some(100), is_tightened);
    }
    assert_eq!(events.named("Adapted").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_default_limit_grows_with_answers_and_one_that_was_set_does_not() {
    for (wall, last_sent) in [(Seawall::default(), 100), (limited(1024, 100_000), 500)] {
        let upstream = upstream([reply(200).after(100)]);
        let client = client(&wall, &upstream);
        let calls = (0..6000).map(|_| tokio::spawn(client.send(get())));
        assert!(join_all(calls).await.into_iter().all(|call| call.unwrap().is_ok()));
        assert_eq!(upstream.times().last(), Some(&last_sent));
    }
}

#[tokio::test(start_paused = true)]
async fn when_hung_calls_hold_every_default_slot_a_probe_finds_the_dependency_back() {
    let upstream = Upstream::by(|seen| if seen.at == 0 { hang() } else { reply(200).after(10) });
    let client = client(&Seawall::default(), &upstream);
    let calls: Vec<_> = (0..1025).map(|_| tokio::spawn(client.send(get()))).collect();
    wait(250).await;
    client.send(get()).await.unwrap();
    calls.into_iter().next_back().unwrap().await.unwrap().unwrap();
    assert_eq!(upstream.times()[1024..], [250, 260]);
}

/// One worker that takes 5 ms a job. Calls with a `cheap` header go round it.
fn one_worker() -> Upstream {
    let mut free_at = 0;
    Upstream::by(move |seen| {
        if seen.header("cheap").is_some() {
            return reply(200).after(1);
        }
        free_at = seen.at.max(free_at) + 5;
        reply(200).after(free_at - seen.at)
    })
}

#[tokio::test(start_paused = true)]
async fn the_adaptive_limit_holds_back_only_the_operation_that_queues() {
    let client = client(&wall(|all| all.deadline.total = ms(1000).into()), &one_worker());
    let (mut costly, mut cheap) = (Vec::new(), Vec::new());
    let of = |operation| get().with(Options::new().operation(operation));
    for _ in 0..4000 {
        costly.push(tokio::spawn(client.send(of("report"))));
        cheap.push(tokio::spawn(client.send(of("ping").and("cheap", "yes"))));
        wait(2).await;
    }
    let successes = async |calls| {
        let results: Vec<Result<Result<_, Error>, _>> = join_all(calls).await;
        results.iter().flatten().flatten().count()
    };
    assert_eq!(successes(cheap).await, 4000);
    assert!(successes(costly).await > 1200);
}

#[tokio::test(start_paused = true)]
async fn the_adaptive_limit_takes_the_time_after_which_callers_leave_as_their_deadline() {
    let client = client(&Seawall::default(), &one_worker());
    let mut calls = Vec::new();
    for _ in 0..8000 {
        calls.push(tokio::spawn(tokio::time::timeout(ms(500), client.send(get()))));
        wait(2).await;
    }
    // The worker could do 3,200. With no limit, only those of the first third of a second succeed.
    let successes = join_all(calls).await.iter().flatten().flatten().flatten().count();
    assert!(successes > 2000, "{successes}");
}
