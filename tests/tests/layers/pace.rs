//! Pacing.

use seawall::settings::Rate;
use seawall_tests::prelude::*;

fn paced(more: fn(&mut Settings)) -> Seawall {
    wall(move |all| {
        all.pace.rate = Some(Rate::per_second(10));
        more(all);
    })
}

#[tokio::test(start_paused = true)]
async fn calls_start_at_the_rate_after_a_burst() {
    let upstream = upstream([reply(200)]);
    let client = client(&paced(|all| all.pace.burst = 2), &upstream);
    join_all((0..5).map(|_| client.send(get()))).await;
    assert_eq!(upstream.times(), [0, 0, 100, 200, 300]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_start_in_time_or_has_no_room_is_refused_at_once() {
    for limit in [(|all| all.deadline.total = ms(300).into()) as fn(&mut Settings), |all| {
        all.bulkhead.queue = 2
    }] {
        let client = client(&paced(limit), &upstream([reply(200)]));
        let mut calls: Vec<_> = (0..4).map(|_| Box::pin(client.clone().call(get()))).collect();
        let error = calls[3].as_mut().now_or_never().unwrap().unwrap_err();
        assert_eq!((error.kind(), error.effect()), (ErrorKind::RateLimited, Effect::NotApplied));
        assert!(
            error.retry_after() > Some(ms(290))
                && join_all(calls.drain(..3)).await.iter().all(Result::is_ok)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_is_abandoned_goes_to_a_newcomer() {
    let upstream = upstream([reply(200)]);
    let mut client = client(&paced(|_| {}), &upstream);
    let (first, abandoned, third) = (client.call(get()), client.call(get()), client.call(get()));
    drop(abandoned);
    join_all([first, third, client.call(get())]).await;
    assert_eq!(upstream.times(), [0, 100, 200]);
}

#[tokio::test(start_paused = true)]
async fn a_hint_holds_back_every_caller_of_that_quota_and_no_other() {
    let upstream = upstream([reply(429).header("retry-after", "2"), reply(200)]);
    let client =
        client(&wall(|all| (all.pace.adaptive, all.retry.attempts) = (true, 1)), &upstream);
    let call = |tenant, operation| {
        client.send(get().with(Options::new().partition(tenant).operation(operation)))
    };
    call("loud", "list").await.unwrap();
    call("quiet", "list").await.unwrap();
    call("loud", "other").await.unwrap();
    assert_eq!(upstream.times(), [0, 0, 2000]);
}

#[tokio::test(start_paused = true)]
async fn the_learned_rate_starts_near_the_rate_that_was_accepted() {
    let wall = wall(|all| (all.pace.adaptive, all.retry.attempts) = (true, 1));
    let upstream = upstream(vec![reply(200); 50].into_iter().chain([reply(429)]));
    for _ in 0..51 {
        client(&wall, &upstream).send(get()).await.unwrap();
        wait(19).await;
    }
    let learned = wall.dependency("a").status()[0].pace.unwrap();
    assert!((40.0..55.0).contains(&learned), "{learned}");
}

#[tokio::test(start_paused = true)]
async fn calls_that_waited_for_a_slot_still_start_at_the_rate() {
    let upstream = upstream([reply(200).after(2000), reply(200)]);
    let client = client(&paced(|all| all.bulkhead.limit = Some(1.into())), &upstream);
    join_all((0..6).map(|_| client.send(get()))).await;
    assert_eq!(upstream.times(), [0, 2000, 2000, 2100, 2200, 2300]);
}

#[tokio::test(start_paused = true)]
async fn a_burst_teaches_its_quota_although_the_429s_come_first() {
    let mut calls = 0;
    let upstream = Upstream::by(move |_| {
        calls += 1;
        if calls <= 100 { reply(200).after(20) } else { reply(429).after(5) }
    });
    let wall = wall(|all| (all.pace.adaptive, all.retry.attempts) = (true, 1));
    join_all((0..1000).map(|_| client(&wall, &upstream).send(get()))).await;
    assert_eq!(wall.dependency("a").status()[0].pace, Some(95.0));
}
