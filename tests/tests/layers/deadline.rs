//! Deadlines, and how they travel.

use seawall::deadline::{self, Deadline};
use seawall::settings::HeaderFormat;
use seawall_tests::prelude::*;

fn budgets(upstream: &Upstream) -> Vec<(u64, Option<u64>)> {
    upstream.seen().iter().map(|seen| (seen.at, seen.budget())).collect()
}

#[tokio::test(start_paused = true)]
async fn each_attempt_advertises_what_it_really_has() {
    let expected = [(0, Some(400)), (450, Some(400)), (900, Some(100))];
    let pause = |all: &mut Settings| all.retry.backoff = Backoff::fixed(ms(50));
    let (standard, wall) = (
        upstream([hang()]),
        wall(move |all| {
            (all.deadline.total, all.deadline.attempt) = (ms(1000).into(), ms(400).into());
            pause(all);
        }),
    );
    assert_eq!(
        kind(client(&wall, &standard).send(get()).await),
        Some(ErrorKind::Timeout(TimeLimit::Total))
    );
    assert_eq!((budgets(&standard), standard.now()), (expected.to_vec(), 1000));

    let by_hand = upstream([hang()]);
    let layers = (
        DeadlineLayer::http(ms(1000)),
        RetryLayer::http().configure(pause).unwrap(),
        DeadlineLayer::http(ms(400)),
    );
    layers.layer(by_hand.clone()).send(get()).await.unwrap_err();
    assert_eq!(budgets(&by_hand), expected);
    assert!(
        by_hand
            .seen()
            .iter()
            .all(|seen| seen.head.headers.get_all("grpc-timeout").iter().count() == 1)
    );
}

#[tokio::test(start_paused = true)]
async fn time_in_a_queue_is_taken_off_what_is_advertised() {
    let upstream = upstream([reply(200).after(700), reply(200)]);
    let client = (DeadlineLayer::http(ms(1000)), BulkheadLayer::http(1)).layer(upstream.clone());
    join_all([client.send(get()), client.send(get())]).await;
    assert_eq!(budgets(&upstream), [(0, Some(1000)), (700, Some(300))]);
}

#[tokio::test(start_paused = true)]
async fn a_handlers_calls_inherit_the_callers_deadline_unless_they_leave_it() {
    let upstream = upstream([reply(200)]);
    let outbound = client(&wall(|all| all.deadline.total = ms(5000).into()), &upstream);
    let handler = service_fn(move |_| {
        let outbound = outbound.clone();
        async move {
            wait(100).await;
            assert_eq!(deadline::remaining(), Some(ms(200)));
            outbound.send(get()).await?;
            tokio::spawn(deadline::carry(outbound.send(get()))).await??;
            tokio::spawn(outbound.send(get())).await??;
            Ok::<_, BoxError>(deadline::detach(outbound.send(get())).await?)
        }
    });
    let response = Seawall::default()
        .server()
        .layer(handler)
        .send(get().and("grpc-timeout", "300m"))
        .await
        .unwrap();
    assert_eq!(response.status(), 200);
    assert_eq!(budgets(&upstream), [200, 200, 5000, 5000].map(|budget| (100, Some(budget))));
    assert_eq!(deadline::remaining(), None);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_once_the_time_is_spent() {
    let upstream = upstream([reply(200)]);
    let error = Deadline::after(Duration::ZERO)
        .scope(client(&wall(|_| {}), &upstream).send(get()))
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.effect(), upstream.calls()),
        (ErrorKind::Timeout(TimeLimit::Inherited), Effect::NotApplied, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn the_header_can_be_renamed_or_left_out() {
    let upstream = upstream([reply(200)]);
    let renamed = client(
        &wall(|all| {
            (all.deadline.header, all.deadline.format) = ("x-left".into(), HeaderFormat::Millis)
        }),
        &upstream,
    );
    renamed.send(get()).await.unwrap();
    client(&wall(|all| all.deadline.propagate = false), &upstream)
        .send(get().and("grpc-timeout", "5S"))
        .await
        .unwrap();
    let seen = upstream.seen();
    assert_eq!(
        (seen[0].header("x-left"), seen[0].budget(), seen[1].budget()),
        (Some("30000"), None, None)
    );

    // A zero would read as no limit.
    renamed.send(get().with(Options::new().timeout(Duration::from_micros(400)))).await.unwrap_err();
    assert_eq!(upstream.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_requests_own_options_replace_the_policy_and_are_not_inherited() {
    let upstream = upstream([hang()]);
    let client = client(&fail_fast(|_| {}), &upstream);
    client
        .send(
            get().with(Options::new().timeout(ms(90_000)).attempt_timeout(ms(40_000)).attempts(2)),
        )
        .await
        .unwrap_err();
    assert_eq!(upstream.times(), [0, 40_100]);

    upstream.switch_to([reset()]);
    let once = fail_fast(|_| {})
        .dependency("outer")
        .operation("all")
        .options(|options| options.attempts(1));
    once.run(|| client.send(get())).await.unwrap_err();
    assert_eq!(upstream.calls(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_finished_call_leaves_no_timer_to_move_the_clock() {
    let upstream = upstream([reply(200).after(10)]);
    client(&wall(|_| {}), &upstream).send(get()).await.unwrap();
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        std::thread::sleep(ms(30));
        sender.send(())
    });
    receiver.await.unwrap();
    assert_eq!(upstream.now(), 10);
}

/// Timers are reused on runtimes with several threads, where time cannot be paused.
#[test]
fn a_reused_timer_rings_neither_early_nor_late_on_any_runtime() {
    for _ in 0..2 {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            for (earlier, timeout) in [(30, 120), (60_000, 40)] {
                DeadlineLayer::http(ms(earlier + 1000))
                    .layer(upstream([reply(200).after(1)]))
                    .send(get())
                    .await
                    .unwrap();
                let _ = DeadlineLayer::http(ms(earlier))
                    .layer(upstream([reply(200).after(1)]))
                    .send(get())
                    .await;
                let hung = upstream([hang()]);
                DeadlineLayer::http(ms(timeout)).layer(hung.clone()).send(get()).await.unwrap_err();
                assert!((timeout..30_000).contains(&hung.now()));
            }
        });
    }
    in_paused_time(async {
        let hung = upstream([hang()]);
        DeadlineLayer::http(ms(90_000)).layer(hung.clone()).send(get()).await.unwrap_err();
        assert_eq!(hung.now(), 90_000);
    });
}
