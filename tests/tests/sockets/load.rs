//! Overload, an outage and a quota, in real time. Each sends 200 calls a second for a few seconds.

use axum::Router;
use seawall_tests::loopback::{hyper_client, serve};
use seawall_tests::prelude::*;

/// Whether each call succeeded in time, in the order that they were made.
async fn offer(
    policy: Option<Seawall>,
    upstream: &Upstream,
    patience: u64,
    seconds: usize,
) -> Vec<bool> {
    let upstream = upstream.clone();
    let url = serve(Router::new().fallback(move || {
        upstream.oneshot(get()).map(|response| response.unwrap().map(axum::body::Body::new))
    }))
    .await;
    let (bare, mut ticks, mut calls) = (hyper_client(), tokio::time::interval(ms(5)), Vec::new());
    let protected = policy.map(|wall| wall.dependency("a").http().layer(bare.clone()));
    for _ in 0..200 * seconds {
        ticks.tick().await;
        let status = match &protected {
            Some(client) => client
                .send(request("GET", &url))
                .map(|result| result.ok().map(|response| response.status()))
                .boxed(),
            None => bare
                .send(request("GET", &url))
                .map(|result| result.ok().map(|response| response.status()))
                .boxed(),
        };
        calls.push(tokio::spawn(tokio::time::timeout(ms(patience), status)));
    }
    join_all(calls)
        .await
        .into_iter()
        .map(|call| matches!(call.unwrap(), Ok(Some(http::StatusCode::OK))))
        .collect()
}

fn successes(calls: &[bool]) -> usize {
    calls.iter().filter(|&&succeeded| succeeded).count()
}

#[tokio::test]
async fn an_overloaded_server_keeps_delivering() {
    // It does 100 jobs a second, whether or not their callers have left.
    let pool = || {
        let mut free_at = 0;
        Upstream::by(move |seen| {
            free_at = seen.at.max(free_at) + 10;
            reply(200).after(free_at - seen.at)
        })
    };
    let (first, second) = (pool(), pool());
    let wall = wall(|all| all.deadline.total = ms(1000).into());
    let (bare, protected) =
        tokio::join!(offer(None, &first, 1000, 8), offer(Some(wall), &second, 1000, 8));
    let (bare, protected) = (successes(&bare[800..]), successes(&protected[800..]));
    println!("of 400 possible in the last 4 s: {bare} bare, {protected} with Seawall");
    assert!(bare < 40 && protected > 300);
}

#[tokio::test]
async fn an_outage_is_left_alone_and_its_end_is_noticed() {
    let upstream =
        Upstream::by(|seen| reply(if (500..2500).contains(&seen.at) { 503 } else { 200 }));
    let calls = offer(Some(Seawall::default()), &upstream, 1000, 5).await;
    let reached = upstream.times().into_iter().filter(|at| (500..2500).contains(at)).count();
    println!("{reached} of 400 reached it, and {} failed after it", 500 - successes(&calls[500..]));
    assert!(reached < 100 && successes(&calls[750..]) == 250);
}

#[tokio::test]
async fn a_quota_is_learned() {
    let (mut second, mut used, throttled) = (0, 0, Arc::new(Mutex::new(0)));
    let counter = throttled.clone();
    let upstream = Upstream::by(move |seen| {
        (second, used) = (seen.at / 1000, if seen.at / 1000 == second { used + 1 } else { 1 });
        *counter.lock() += u32::from(used > 100);
        if used > 100 { reply(429).header("retry-after", "1") } else { reply(200) }
    });
    let calls = offer(Some(wall(|all| all.pace.adaptive = true)), &upstream, 30_000, 3).await;
    println!("{} of 600 succeeded, with {} 429s", successes(&calls), throttled.lock());
    assert!(successes(&calls) == 600 && *throttled.lock() < 60);
}
