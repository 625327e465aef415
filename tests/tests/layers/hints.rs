//! `Retry-After` and its relatives.

use seawall_tests::prelude::*;

/// The wait before the second attempt, if there is one.
async fn wait_after(first: Reply) -> Option<u64> {
    let upstream = upstream([first, reply(200)]);
    client(&wall(|all| all.deadline.total = Limit::Unlimited), &upstream)
        .send(get())
        .await
        .unwrap();
    upstream.times().get(1).copied()
}

fn hinted(value: impl AsRef<[u8]>) -> Reply {
    reply(503).header("retry-after", value)
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_a_floor_with_up_to_a_fifth_added() {
    let dated =
        hinted("Fri, 01 Jan 1999 00:00:05 GMT").header("date", "Fri, 01 Jan 1999 00:00:00 GMT");
    let cases = [
        (hinted("2"), 2000),
        (hinted("1.5"), 1500),
        (hinted("60"), 60_000),
        (hinted("2").header("retry-after", "7"), 7000),
        (hinted("9").header("retry-after-ms", "250"), 250),
        (reply(503).header("x-ms-retry-after-ms", "400"), 400),
        (dated, 5000),
    ];
    for (reply, floor) in cases {
        let wait = wait_after(reply).await.unwrap();
        assert!((floor..=floor + floor / 5 + 1).contains(&wait), "{wait} for {floor}");
    }
}

#[tokio::test(start_paused = true)]
async fn zero_the_past_and_nonsense_leave_the_backoff() {
    let values: [&[u8]; 10] = [
        b"0",
        b"Fri, 01 Jan 1999 00:00:05 GMT",
        b"-3",
        b"+3",
        b"120junk",
        b"NaN",
        b"inf",
        b"1e9",
        b"",
        b"\xff",
    ];
    for value in values {
        assert_eq!(wait_after(hinted(value)).await, Some(100), "{value:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_beyond_the_cap_returns_the_response_at_once() {
    for value in ["61", "9223372037", "18446744073709551615", &"9".repeat(400)] {
        assert_eq!(wait_after(hinted(value)).await, None, "{value}");
    }
    let response =
        client(&wall(|_| {}), &upstream([hinted("3600").text("later")])).send(get()).await.unwrap();
    assert_eq!(report(&response).retry_after, Some(Duration::from_secs(3600)));
    assert_eq!(text(response).await, "later");
}

#[tokio::test(start_paused = true)]
async fn a_wait_beyond_the_deadline_is_neither_made_nor_paid_for() {
    let (wall, upstream) =
        (wall(|all| all.deadline.total = ms(2000).into()), upstream([hinted("5").after(100)]));
    let response = client(&wall, &upstream).send(get()).await.unwrap();
    assert_eq!((upstream.now(), report(&response).stop), (100, Some(Stop::Deadline)));
    assert_eq!(wall.dependency("a").status()[0].retry_tokens, 10.0);
}

#[tokio::test(start_paused = true)]
async fn throttling_with_no_hint_backs_off_from_a_second() {
    let upstream = upstream([reply(429)]);
    let plain =
        fail_fast(|all| (all.retry.backoff.max, all.retry.backoff.factor) = (ms(30_000), 2.0));
    client(&plain, &upstream).send(get()).await.unwrap();
    assert_eq!(upstream.times(), [0, 1000, 3000]);
}
