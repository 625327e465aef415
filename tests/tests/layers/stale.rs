//! Stale copies.

use seawall::http::WitnessLayer;
use seawall_tests::prelude::*;

struct Cache {
    wall: Seawall,
    upstream: Upstream,
}

impl Cache {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(more: fn(&mut Settings)) -> Self {
        let wall = wall(move |all| {
            (all.fallback.stale_for, all.retry.attempts, all.deadline.total) =
                (Some(ms(60_000)), 1, ms(1000).into());
            more(all);
        });
        Self { wall, upstream: upstream([reply(200)]) }
    }

    async fn send(&self, request: Request<Body>, reply: Reply) -> Result<Response<Body>, Error> {
        self.upstream.switch_to([reply]);
        (self.wall.dependency("a").http(), WitnessLayer)
            .layer(self.upstream.clone())
            .send(request)
            .await
    }

    async fn fill(&self, request: Request<Body>, reply: Reply) {
        text(self.send(request, reply).await.unwrap()).await;
    }

    /// What `request` gets while the upstream is down, if it is a copy.
    async fn recall(&self, request: Request<Body>) -> Option<String> {
        let response = self
            .send(request, reply(503))
            .await
            .ok()
            .filter(|response| response.status() == 200)?;
        Some(text(response).await)
    }
}

fn good() -> Reply {
    reply(200).text("copy")
}

fn scoped(user: &str) -> Request<Body> {
    get().and("authorization", user).with(Options::new().scope(user))
}

#[tokio::test(start_paused = true)]
async fn a_copy_stands_in_for_a_failure_and_says_so() {
    let cache = Cache::with(|all| all.circuit.consecutive_failures = Some(5));
    cache.fill(get(), good().header("cache-control", "max-age=5").header("age", "2")).await;
    wait(10_000).await;
    let response = cache.send(get(), reply(503)).await.unwrap();
    assert_eq!(response.headers()["age"], "12");
    assert_eq!(response.headers()["cache-status"], "seawall; fwd=stale; fwd-status=503; ttl=-7");
    assert_eq!(response.headers()["seawall-degraded"], "\"stale\";reason=http-status;age=12");
    assert_eq!(report(&response).degraded.as_ref().unwrap().age, Some(ms(12_000)));
    for failure in [reply(500), reply(504), reset(), hang()] {
        assert_eq!(text(cache.send(get(), failure).await.unwrap()).await, "copy");
    }
    // The circuit has still seen every failure.
    assert_eq!(
        cache.send(get(), good()).await.unwrap().headers()["cache-status"],
        "seawall; hit; ttl=-8"
    );
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_never_served_past_its_limit() {
    let limits = [
        ("", 60),
        ("max-age=30", 90),
        ("max-age=30, stale-if-error=5", 35),
        ("max-age=30, must-revalidate", 30),
        ("s-maxage=9", 9),
    ];
    for (directives, seconds) in limits {
        let cache = Cache::new();
        cache.fill(get(), good().header("cache-control", directives)).await;
        wait(seconds * 1000).await;
        assert!(cache.recall(get()).await.is_some(), "{directives}");
        wait(1).await;
        assert_eq!(cache.recall(get()).await, None, "{directives}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_real_answer_passes_through_and_outdates_the_copy() {
    for (request, status) in [
        (get(), 301),
        (get(), 401),
        (get(), 403),
        (get(), 404),
        (get(), 410),
        (request("DELETE", URL), 204),
    ] {
        let cache = Cache::new();
        cache.fill(get(), good()).await;
        assert_eq!(cache.send(request, reply(status)).await.unwrap().status(), status);
        assert_eq!(cache.recall(get()).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn what_may_be_personal_or_is_not_whole_is_not_kept() {
    let marked = ["private", "no-store", "no-cache", "must-revalidate", "Private=\"a, b\""]
        .map(|value| good().header("cache-control", value));
    let others = [
        good().header("set-cookie", "s=1"),
        good().header("vary", "*"),
        good().header("seawall-degraded", "\"x\""),
        reply(206),
        reply(200).body(broken),
    ];
    for response in marked
        .into_iter()
        .chain(others)
        .chain([reply(200).body(|| chunks(vec![vec![0; 1 << 19]; 3]))])
    {
        let cache = Cache::new();
        let _ = cache.send(get(), response).await.unwrap().into_body().collect().await;
        assert_eq!(cache.recall(get().and("cache-control", "max-stale")).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn one_users_response_never_reaches_another() {
    for name in ["authorization", "cookie", "x-api-key", "x-anything"] {
        let cache = Cache::new();
        cache.fill(get().and(name, "ann"), good().header("cache-control", "public")).await;
        assert_eq!(
            [cache.recall(get()).await, cache.recall(get().and(name, "bob")).await],
            [None, None]
        );
    }
    let cache = Cache::new();
    cache.fill(request("GET", "http://ann:pw@a.test/x"), good()).await;
    cache
        .fill(scoped("ann"), good().header("cache-control", "private").header("set-cookie", "s=1"))
        .await;
    assert_eq!([cache.recall(get()).await, cache.recall(scoped("bob")).await], [None, None]);
    let own = cache.send(scoped("ann"), reply(503)).await.unwrap();
    assert!(own.status() == 200 && !own.headers().contains_key("set-cookie"));
}

#[tokio::test(start_paused = true)]
async fn a_credential_added_further_in_keeps_the_response_out() {
    let cache = Cache::new();
    let events = Events::of(&cache.wall);
    cache.upstream.switch_to([good()]);
    let sign = tower::util::MapRequestLayer::new(|request: Request<Body>| {
        request.and("authorization", "ann")
    });
    let stack = cache.wall.dependency("a").http();
    text(
        (stack.clone(), sign.clone(), WitnessLayer)
            .layer(cache.upstream.clone())
            .send(get())
            .await
            .unwrap(),
    )
    .await;
    text((stack, sign).layer(cache.upstream.clone()).send(get()).await.unwrap()).await;
    assert_eq!((cache.recall(get()).await, events.named("StaleUnwitnessed").len()), (None, 1));
}

#[tokio::test(start_paused = true)]
async fn a_public_operation_shares_one_copy() {
    let cache = Cache::new();
    let policy = Policy::new().operation("a", "prices", |prices| {
        (prices.route, prices.fallback.stale_for, prices.fallback.public) =
            (Some("GET /x".into()), Some(ms(60_000)), true);
    });
    cache.wall.set_policy(policy).unwrap();
    cache.fill(get().and("authorization", "ann"), good()).await;
    assert!(cache.recall(get().and("authorization", "bob")).await.is_some());

    cache
        .wall
        .set_policy(Policy::new().defaults(|all| all.fallback.stale_for = Some(ms(60_000))))
        .unwrap();
    assert_eq!(cache.recall(get()).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_credential_on_a_retry_under_a_ladder_keeps_the_response_out() {
    let (cache, is_retry) =
        (Cache::with(|all| all.retry.attempts = 2), Arc::new(Mutex::new(false)));
    let sign = tower::util::MapRequestLayer::new(move |request: Request<Body>| {
        if std::mem::replace(&mut *is_retry.lock(), true) {
            request.and("authorization", "ann")
        } else {
            request
        }
    });
    let stack = cache
        .wall
        .dependency("a")
        .http()
        .fallback(Rung::service("other", upstream([reply(503)])).into());
    text(
        (stack, sign, WitnessLayer)
            .layer(upstream([reply(503), good()]))
            .send(get())
            .await
            .unwrap(),
    )
    .await;
    assert_eq!(cache.recall(get()).await, None);
}

#[tokio::test(start_paused = true)]
async fn variants_queries_and_hosts_are_kept_apart() {
    let cache = Cache::new();
    for language in ["en", "fr"] {
        cache
            .fill(
                get().and("accept-language", language),
                reply(200).text(language).header("vary", "Accept-Language"),
            )
            .await;
    }
    assert_eq!(cache.recall(get().and("accept-language", "en")).await.as_deref(), Some("en"));
    for other in [
        get(),
        request("GET", "http://a.test/x?y").and("accept-language", "en"),
        get().and("accept-language", "en").and("host", "b"),
    ] {
        assert_eq!(cache.recall(other).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_live_response_is_not_delayed_and_invalidation_outruns_it() {
    let cache = Cache::new();
    let dependency = cache.wall.dependency("a");
    let mut endless =
        cache.send(get(), reply(200).body(|| trickle(100))).await.unwrap().into_body();
    endless.frame().await;
    assert_eq!(cache.upstream.now(), 100);

    cache.fill(scoped("ann"), good()).await;
    let unread = cache.send(get(), good()).await.unwrap();
    dependency.invalidate_stale(&URL.parse().unwrap());
    text(unread).await;
    assert_eq!([cache.recall(get()).await, cache.recall(scoped("ann")).await], [None, None]);
    cache.fill(get(), good()).await;
    dependency.invalidate_all_stale();
    assert_eq!(cache.recall(get()).await, None);
}

#[tokio::test(start_paused = true)]
async fn ten_times_what_fits_stays_within_the_bound() {
    let cache = Cache::with(|all| all.fallback.stale_bytes = 1 << 20);
    let url = |index| request("GET", &format!("http://a.test/{index}"));
    for index in 0..1000 {
        cache.fill(url(index), reply(200).text(&"x".repeat(10_000))).await;
    }
    assert!((900_000..=1 << 20).contains(&cache.wall.dependency("a").stale_bytes()));
    assert_eq!(
        (cache.recall(url(0)).await.is_some(), cache.recall(url(999)).await.is_some()),
        (false, true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_ladder_can_put_the_copy_after_another_provider() {
    let (cache, other) = (Cache::new(), upstream([reply(200).text("other"), reply(503)]));
    let other =
        Rung::service("other", WitnessLayer.layer(other)).rewrite(|request: &mut Request<Body>| {
            *request.uri_mut() = http::Uri::from_static("http://b.test/")
        });
    let ladder = Ladder::new().rung(other).rung(Rung::stale());
    let client = (cache.wall.dependency("a").http().fallback(ladder), WitnessLayer)
        .layer(upstream([good(), reply(503)]));
    for expected in ["copy", "other", "copy"] {
        assert_eq!(text(client.send(get()).await.unwrap()).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_keeps_its_headers_and_never_looks_new() {
    let cache = Cache::new();
    cache.fill(get(), good().header("etag", "\"1\"")).await;
    for (after, age) in [(0, "1"), (1500, "2")] {
        wait(after).await;
        let copy = cache.send(get(), reply(503)).await.unwrap();
        assert_eq!(["etag", "age"].map(|name| &copy.headers()[name]), ["\"1\"", age]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_plain_get_that_allows_storing_is_kept() {
    for request in
        [get().and("cache-control", "no-store"), get().carrying("query"), request("OPTIONS", URL)]
    {
        let cache = Cache::new();
        cache.fill(request, good()).await;
        assert_eq!(cache.recall(get()).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_directive_inside_quotes_is_only_text() {
    let cache = Cache::new();
    cache.fill(get(), good().header("cache-control", r#"note="a, no-store, b""#)).await;
    assert_eq!(cache.recall(get()).await.as_deref(), Some("copy"));
}

#[tokio::test(start_paused = true)]
async fn a_body_in_memory_is_kept_only_within_the_limit() {
    for (body, expected) in [("copy", Some("copy")), ("too long", None)] {
        let cache = Cache::with(|all| all.fallback.stale_max_body = 4);
        cache.fill(get(), reply(200).body(move || body.into())).await;
        assert_eq!(cache.recall(get()).await.as_deref(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_newer_response_with_no_vary_replaces_one_that_had_it() {
    let cache = Cache::new();
    cache.fill(get(), good().header("vary", "accept")).await;
    cache.fill(get(), reply(200).text("newer")).await;
    assert_eq!(cache.recall(get()).await.as_deref(), Some("newer"));
}

#[tokio::test(start_paused = true)]
async fn a_404_for_one_caller_leaves_the_copies_of_the_others() {
    let cache = Cache::new();
    cache.fill(scoped("ann"), good()).await;
    cache.fill(scoped("bob"), reply(404)).await;
    assert_eq!(cache.recall(scoped("ann")).await.as_deref(), Some("copy"));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_read_only_to_its_stated_length_is_kept_and_counted() {
    let sized = || Body::new(http_body_util::Limited::new(Body::from("copy"), 9));
    let cache = Cache::new();
    let response = cache.send(get(), reply(200).body(sized)).await.unwrap();
    response.into_body().frame().await.unwrap().unwrap();
    assert!(cache.wall.dependency("a").stale_bytes() > 0);
    assert_eq!(cache.recall(get()).await.as_deref(), Some("copy"));
}

#[tokio::test(start_paused = true)]
async fn one_value_in_two_negotiation_headers_makes_two_variants() {
    let cache = Cache::new();
    for name in ["accept", "accept-language"] {
        cache.fill(get().and(name, "x"), reply(200).text(name).header("vary", name)).await;
    }
    assert_eq!(cache.recall(get().and("accept", "x")).await.as_deref(), Some("accept"));
}
