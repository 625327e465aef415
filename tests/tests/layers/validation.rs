//! Responses that are read whole, and successes that turn out not to be.

use seawall::Validity;
use seawall::http::{Http, WitnessLayer};
use seawall_tests::prelude::*;

fn strict() -> Http {
    Http::new().validate(|_, body| match body {
        b"partial" => Validity::Partial,
        b"stale" => Validity::Stale,
        b"invalid" => Validity::Invalid,
        _ => Validity::Healthy,
    })
}

#[tokio::test(start_paused = true)]
async fn a_reset_in_the_body_is_retried_only_when_the_body_is_read_whole() {
    for (cap, calls) in [(None, 1), (Some(2), 1), (Some(100), 2)] {
        let upstream = upstream([reply(200).body(broken), reply(200).text("whole")]);
        let response = client(&wall(move |all| all.buffer_response = cap), &upstream)
            .send(get())
            .await
            .unwrap();
        assert_eq!(
            (response.into_body().collect().await.is_ok(), upstream.calls()),
            (calls == 2, calls)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn reading_whole_is_under_the_attempts_deadline_and_repeats_no_write() {
    let wall =
        wall(|all| (all.buffer_response, all.deadline.attempt) = (Some(100), ms(500).into()));
    let upstream =
        upstream([reply(200).body(|| trickle(100)), reply(200), reply(200).body(broken)]);
    client(&wall, &upstream).send(get()).await.unwrap();
    assert_eq!(client(&wall, &upstream).send(post()).await.unwrap_err().effect(), Effect::Unknown);
    assert_eq!(upstream.times(), [0, 600, 600]);
}

#[tokio::test(start_paused = true)]
async fn each_flaw_has_its_name_and_its_number_of_attempts() {
    let long = "x".repeat((1 << 20) + 1);
    let flaws = [
        ("partial", ErrorKind::Partial, 2),
        ("invalid", ErrorKind::Invalid, 2),
        ("stale", ErrorKind::Stale, 1),
        (&long, ErrorKind::TooLarge, 1),
    ];
    for (body, flaw, attempts) in flaws {
        let (wall, upstream) =
            (wall(|all| all.retry.attempts = 5), upstream([reply(200).text(body)]));
        let (events, client) =
            (Events::of(&wall), wall.dependency("a").stack(strict()).layer(upstream.clone()));
        assert_eq!((kind(client.send(get()).await), upstream.calls()), (Some(flaw), attempts));
        assert!(events.named("GaveUp")[0].contains(&format!("{flaw:?}")));
        assert_eq!(client.send(post()).await.unwrap_err().attempts(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn only_invalid_output_opens_the_circuit() {
    for (body, state) in [
        ("invalid", CircuitState::Open),
        ("partial", CircuitState::Closed),
        ("stale", CircuitState::Closed),
    ] {
        let wall = wall(|all| all.retry.attempts = 1);
        for _ in 0..10 {
            wall.dependency("a")
                .stack(strict())
                .layer(upstream([reply(200).text(body)]))
                .send(get())
                .await
                .unwrap_err();
        }
        assert_eq!(wall.dependency("a").status()[0].circuit, state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejected_value_reaches_neither_the_caller_nor_the_cache() {
    let wall = wall(|all| all.fallback.stale_for = Some(ms(60_000)));
    let ladder = Ladder::new()
        .rung(Rung::service("other", upstream([reply(200).text("partial")])))
        .rung(Rung::stale());
    let stack = (wall.dependency("a").stack(strict()).fallback(ladder), WitnessLayer);
    let client = stack.layer(upstream([reply(200).text("good"), reply(200).text("invalid")]));
    for _ in 0..3 {
        assert_eq!(text(client.send(get()).await.unwrap()).await, "good");
    }
}
