//! Hedged reads.

use seawall::settings::BudgetSettings;
use seawall_tests::prelude::*;

fn hedging(more: fn(&mut Settings)) -> Seawall {
    wall(move |all| {
        (all.hedge.enabled, all.hedge.delay) = (true, Some(ms(50)));
        more(all);
    })
}

/// The status, when it came, and when each request was sent.
async fn race(
    wall: &Seawall,
    request: Request<Body>,
    replies: impl IntoIterator<Item = Reply>,
) -> (u16, u64, Vec<u64>) {
    let upstream = upstream(replies);
    let status = client(wall, &upstream).send(request).await.unwrap().status().as_u16();
    assert_eq!((upstream.in_flight(), load(&wall.dependency("a"))), (0, (0, 0)));
    (status, upstream.now(), upstream.times())
}

#[tokio::test(start_paused = true)]
async fn the_loser_is_cancelled_and_the_winners_body_is_whole() {
    let wall = hedging(|all| {
        (all.circuit.consecutive_failures, all.bulkhead.limit) = (Some(1), Some(2.into()))
    });
    let upstream = upstream([hang(), reply(200).after(10).text("second")]);
    let response = client(&wall, &upstream).send(get()).await.unwrap();
    assert_eq!(
        (upstream.in_flight(), report(&response).attempts, load(&wall.dependency("a"))),
        (0, 2, (1, 0))
    );
    assert_eq!(
        (text(response).await, upstream.seen()[1].budget()),
        ("second".into(), Some(29_950))
    );
    let status = &wall.dependency("a").status()[0];
    assert_eq!(
        (status.circuit, status.in_flight, status.retry_tokens),
        (CircuitState::Closed, 0, 9.13)
    );
}

#[tokio::test(start_paused = true)]
async fn a_fast_failure_does_not_win() {
    let wall = || hedging(|_| {});
    assert_eq!(
        race(&wall(), get(), [reply(200).after(150), reply(503).after(10)]).await,
        (200, 150, vec![0, 50])
    );
    assert_eq!(
        race(&wall(), get(), [reply(503).after(60), reply(200).after(40)]).await,
        (200, 90, vec![0, 50])
    );
    assert_eq!(
        race(&wall(), get(), [reply(503).after(60), reply(503).after(40), reply(200)]).await,
        (200, 190, vec![0, 50, 190])
    );
    assert_eq!(
        race(&wall(), get(), [reply(503).after(10), reply(200)]).await,
        (200, 10, vec![0, 10])
    );
    assert_eq!(race(&wall(), get(), [reply(404).after(60), hang()]).await, (404, 60, vec![0, 50]));
    assert!(
        race(
            &wall(),
            get(),
            [reply(503).after(300), reply(429).header("retry-after", "3"), reply(200)]
        )
        .await
        .2[2]
            >= 3050
    );
    assert!(
        race(&wall(), get(), [reply(503).header("retry-after", "2"), reply(200)]).await.2[1]
            >= 2000
    );
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_cannot_go_leaves_the_call_alone() {
    let broke = || {
        hedging(|all| {
            (all.retry.budget, all.retry.window) =
                (BudgetSettings::new(0, 0.1, 1).into(), Duration::ZERO)
        })
    };
    assert_eq!(race(&broke(), get(), [reply(200).after(200)]).await, (200, 200, vec![0]));
    assert_eq!(race(&broke(), get(), [reply(503).after(5)]).await, (503, 5, vec![0]));
    let full = hedging(|all| all.bulkhead.limit = Some(1.into()));
    assert_eq!(race(&full, get(), [reply(200).after(200)]).await, (200, 200, vec![0]));
    assert_eq!(full.dependency("a").status()[0].retry_tokens, 10.13);
}

#[tokio::test(start_paused = true)]
async fn only_reads_are_hedged_and_not_while_the_dependency_is_in_trouble() {
    let wall = hedging(|all| all.retry.attempts = 1);
    for request in [
        post(),
        request("PUT", URL),
        post().with(Options::new().idempotency_key(1)),
        get().with(Options::new().streaming()),
    ] {
        assert_eq!(race(&wall, request, [reply(200).after(200)]).await.2, [0]);
    }
    for _ in 0..3 {
        race(&wall, get(), [reply(503)]).await;
    }
    assert_eq!(race(&wall, get(), [reply(200).after(200)]).await.2, [0]);
}

#[tokio::test(start_paused = true)]
async fn both_attempts_get_the_whole_body_and_share_the_deadline() {
    let upstream = upstream([hang()]);
    let search =
        post().carrying(chunks(["a", "b"])).with(Options::new().read_only().timeout(ms(300)));
    let error = client(&hedging(|_| {}), &upstream).send(search).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.attempts(), upstream.now()),
        (ErrorKind::Timeout(TimeLimit::Total), 2, 300)
    );
    assert!(upstream.seen().iter().map(|seen| &seen.body).eq(["ab", "ab"]));
}

#[tokio::test(start_paused = true)]
async fn the_delay_is_learned() {
    let wall = hedging(|all| all.hedge.delay = None);
    for index in 0..200 {
        race(&wall, get(), [reply(200).after(10 + index % 10)]).await;
    }
    assert!((15..30).contains(&race(&wall, get(), [hang(), reply(200)]).await.1));
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_is_not_worth_retrying_does_not_win_either() {
    let replies = [reply(200).after(150), reply(505).after(10)];
    assert_eq!(race(&hedging(|_| {}), get(), replies).await, (200, 150, vec![0, 50]));
    let replies = [reply(200).after(150), reply(408).after(10)];
    assert_eq!(race(&hedging(|_| {}), get(), replies).await, (200, 150, vec![0, 50]));
}

#[tokio::test(start_paused = true)]
async fn a_retry_backs_off_while_the_hedge_delay_is_still_unknown() {
    let wall = hedging(|all| all.hedge.delay = None);
    assert_eq!(race(&wall, get(), [reply(503), reply(200)]).await, (200, 100, vec![0, 100]));
}

#[tokio::test(start_paused = true)]
async fn a_failed_first_attempt_frees_its_slot_while_the_hedge_runs() {
    let wall = hedging(|all| all.bulkhead.limit = Some(2.into()));
    let upstream = upstream([reply(503).after(60), reply(200).after(100)]);
    let call = tokio::spawn(client(&wall, &upstream).send(get()));
    wait(70).await;
    assert_eq!(load(&wall.dependency("a")), (1, 0));
    assert_eq!(call.await.unwrap().unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_is_numbered_as_the_second_attempt_and_its_answer_is_applied() {
    let upstream = upstream([hang(), reply(200)]);
    let request = request("POST", "/a.B/C").and("content-type", "application/grpc");
    let request = request.with(Options::new().read_only());
    let response = client(&hedging(|_| {}), &upstream).send(request).await.unwrap();
    assert_eq!(upstream.seen()[1].header("grpc-previous-rpc-attempts"), Some("1"));
    assert_eq!(report(&response).effect, Effect::Applied);
}

#[tokio::test(start_paused = true)]
async fn a_read_whose_body_is_still_arriving_is_not_hedged() {
    let upstream = upstream([reply(200)]);
    let request = get().carrying(trickle(20)).with(Options::new().timeout(ms(200)));
    let (wall, before) = (hedging(|_| {}), seawall::attempts_on_this_thread());
    client(&wall, &upstream).send(request).await.unwrap_err();
    assert_eq!(seawall::attempts_on_this_thread() - before, 1);
}

#[tokio::test(start_paused = true)]
async fn the_delay_rises_when_first_attempts_keep_losing() {
    let wall = hedging(|all| (all.hedge.delay, all.retry.budget) = (None, Limit::Unlimited));
    for _ in 0..30 {
        race(&wall, get(), [reply(200).after(10)]).await;
    }
    for _ in 0..30 {
        race(&wall, get(), [hang(), reply(200).after(50)]).await;
    }
    assert!(race(&wall, get(), [hang(), reply(200)]).await.1 > 50);
}
