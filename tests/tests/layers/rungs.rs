//! How a ladder shares out its time, and what it keeps of each failure.

use seawall::Reconciled;
use seawall::http::Http;
use seawall_tests::prelude::*;

type Change = fn(&mut Settings);
type HttpRung = Rung<Http, Request<Body>>;

fn never(name: &str) -> HttpRung {
    Rung::function(name, |_, _| std::future::pending::<Result<Response<Body>, BoxError>>())
}

fn fixed() -> HttpRung {
    Rung::value("fixed", Response::new(String::new()))
}

fn never_started() -> HttpRung {
    Rung::reconcile("ledger", |_, _| async { Ok(Reconciled::<Response<Body>>::NotStarted) })
}

/// How long the call takes when the primary fails at once and the only rung hangs.
async fn time_allowed(change: Change, request: Request<Body>) -> u64 {
    let down = upstream([reply(505)]);
    let stack = wall(change).dependency("a").http().fallback(never("rung").into());
    let sent = tokio::time::timeout(ms(9_000_000), stack.layer(down.clone()).send(request));
    sent.await.unwrap().unwrap_err();
    down.now()
}

#[tokio::test(start_paused = true)]
async fn a_ladder_gets_twice_the_primarys_limit_within_the_callers_deadline() {
    let stream = || get().with(Options::new().streaming());
    assert_eq!(time_allowed(|_| {}, get()).await, 60_000);
    assert_eq!(time_allowed(|_| {}, stream()).await, 600_000);
    assert_eq!(time_allowed(|all| all.deadline.total = ms(100).into(), stream()).await, 200);
    assert_eq!(time_allowed(|_| {}, get().and("grpc-timeout", "70m")).await, 70);
}

#[tokio::test(start_paused = true)]
async fn a_fallbacks_body_is_under_the_ladders_deadline() {
    let changes: [Change; 2] = [
        |all| all.deadline.total = ms(500).into(),
        |all| all.fallback.total = Some(ms(1000).into()),
    ];
    for change in changes {
        let endless = upstream([reply(200).body(|| trickle(30))]);
        let ladder = Rung::service("other", endless.clone()).into();
        let stack = wall(change).dependency("a").http().fallback(ladder);
        let response = stack.layer(upstream([reply(505)])).send(get()).await.unwrap();
        let read = tokio::time::timeout(ms(5000), response.into_body().collect()).await.unwrap();
        let cut = Some(ErrorKind::Timeout(TimeLimit::Fallback));
        assert_eq!((kind(read), endless.now()), (cut, 1000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rung_that_hangs_leaves_the_next_the_time_that_it_reserved() {
    let changes: [(Change, u64); 2] =
        [(|all| all.fallback.total = Some(ms(1000).into()), 800), (|_| {}, 59_800)];
    for (change, answered_at) in changes {
        let ladder = Ladder::new().rung(never("slow")).rung(fixed().reserve(ms(200)));
        let (stack, down) = (wall(change).dependency("a").http(), upstream([reply(505)]));
        let response = stack.fallback(ladder).layer(down.clone()).send(get()).await.unwrap();
        assert_eq!((response.status().as_u16(), down.now()), (200, answered_at));
    }
}

#[tokio::test(start_paused = true)]
async fn a_resent_write_leaves_the_reserved_time_too() {
    let last = Rung::function("last", |_, _| async { Ok(Response::new(Body::empty())) });
    let ladder = Ladder::new().rung(never_started().reserve(ms(100))).rung(last.reserve(ms(200)));
    let layer = FallbackLayer::http(ladder).total(ms(1000));
    let (layer, upstream) =
        (layer.configure(|all| all.retry.attempts = 2), upstream([reset(), hang()]));
    layer.unwrap().layer(upstream.clone()).send(post()).await.unwrap();
    assert_eq!((upstream.calls(), upstream.now()), (2, 700));
}

#[tokio::test(start_paused = true)]
async fn a_resend_that_succeeds_reports_no_stop_and_none_waits_past_the_longest_hint() {
    let stack = wall(|all| all.retry.max_hint = ms(1000)).dependency("a").http();
    let stack = stack.fallback(never_started().into());
    let response = stack.layer(upstream([reset(), reply(200)])).send(post()).await.unwrap();
    assert_eq!(report(&response).stop, None);

    let busy = upstream([reply(503).header("retry-after", "5"), reply(200)]);
    stack.layer(busy.clone()).send(post()).await.unwrap_err();
    assert_eq!(busy.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_write_whose_effect_is_unknown_is_reconciled() {
    for (request, failure) in [(get(), reset()), (post(), unsent())] {
        let upstream = upstream([failure]);
        let service = FallbackLayer::http(never_started().into()).layer(upstream.clone());
        let error = service.send(request).await.unwrap_err();
        assert_eq!((error.rungs().len(), upstream.calls()), (0, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rung_that_provably_did_nothing_does_not_rule_out_reconciling() {
    let unreachable = Rung::service("other", upstream([unsent()]));
    let ladder = Ladder::new().rung(unreachable).rung(never_started());
    let service = FallbackLayer::http(ladder).layer(upstream([reset(), reply(201)]));
    let response = service.send(post().with(Options::new().idempotent())).await.unwrap();
    assert_eq!(response.status(), 201);
}

#[tokio::test(start_paused = true)]
async fn a_rung_is_told_what_the_rungs_above_it_may_have_done() {
    let last = Rung::function("last", |_, failure: Error| async move {
        Ok(Response::new(failure.effect().as_str().to_owned()))
    });
    let other = || Rung::service("other", upstream([reply(503)]));
    let service = FallbackLayer::http(Ladder::new().rung(other()).rung(last));
    let response = service.layer(upstream([unsent()])).send(post()).await.unwrap();
    assert_eq!(text(response).await, "unknown");

    let service = FallbackLayer::http(other().into()).layer(upstream([unsent()]));
    let error = service.send(post()).await.unwrap_err();
    assert_eq!(error.rungs().map(|(_, error)| error.attempts()).collect::<Vec<_>>(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_rung_that_shares_keys_gets_the_key_and_no_credential() {
    let other = upstream([reply(200)]);
    let ladder = Rung::service("other", other.clone()).shares_keys().into();
    let request = post().and("authorization", "secret").and("idempotency-key", "k");
    FallbackLayer::http(ladder).layer(upstream([unsent()])).send(request).await.unwrap();
    let seen = &other.seen()[0];
    assert_eq!((seen.header("idempotency-key"), seen.header("authorization")), (Some("k"), None));
}

#[tokio::test(start_paused = true)]
async fn the_primarys_slot_is_free_once_a_fallback_takes_over() {
    let wall = wall(|all| all.bulkhead.limit = Some(1.into()));
    let stack = wall.dependency("a").http().fallback(never("rung").into());
    tokio::spawn(stack.layer(upstream([reply(505)])).send(get()));
    wait(10).await;
    assert_eq!(load(&wall.dependency("a")), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_was_emptied_has_nothing_to_serve() {
    let cache = seawall::StaleCache::new(ms(9000), 1 << 20, |_: &u8, _: &u8| 1);
    let ladder = Rung::cached("last", &cache, |_: &bool| 0).into();
    let inner = service_fn(|is_up: bool| async move {
        is_up.then_some(7).ok_or_else(|| std::io::Error::other("down"))
    });
    let service = FallbackLayer::new(Custom::new().read_only(), ladder).layer(inner);
    service.clone().oneshot(true).await.unwrap();
    assert_eq!(service.clone().oneshot(false).await.unwrap().value, 7);
    cache.invalidate_all();
    assert_eq!(kind(service.oneshot(false).await), Some(ErrorKind::Failed));
}

#[tokio::test(start_paused = true)]
async fn reserved_time_is_kept_after_an_upload_has_renewed_the_limit() {
    let ladder = Ladder::new().rung(never("slow")).rung(fixed().reserve(ms(200)));
    let (stack, down) = (wall(|_| {}).dependency("a").http(), upstream([reply(505)]));
    let upload = trickle(1000).into_data_stream();
    let upload = futures_util::StreamExt::take(upload, 10);
    let upload = futures_util::TryStreamExt::map_ok(upload, http_body::Frame::data);
    let request = get().carrying(Body::new(http_body_util::StreamBody::new(upload)));
    let response = stack.fallback(ladder).layer(down.clone()).send(request).await.unwrap();
    assert_eq!((response.status().as_u16(), down.now()), (200, 69_800));
}

#[tokio::test(start_paused = true)]
async fn a_servers_fallback_may_stream_past_the_ladders_deadline() {
    let endless = Rung::service("other", upstream([reply(200).body(|| trickle(30))]));
    let server = FallbackLayer::server(endless.into()).total(ms(100)).layer(upstream([reply(505)]));
    let mut body = server.send(get()).await.unwrap().into_body();
    for _ in 0..10 {
        assert!(body.frame().await.unwrap().is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_value_holds_none_of_the_primarys_slots() {
    let wall = wall(|all| all.bulkhead.limit = Some(1.into()));
    let ladder = Rung::value("fixed", Response::new("unread".to_owned())).into();
    let stack = wall.dependency("a").http().fallback(ladder);
    let _unread = stack.layer(upstream([reply(505)])).send(get()).await.unwrap();
    assert_eq!(load(&wall.dependency("a")), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_write_is_still_reconciled_after_a_rung_that_shares_its_keys() {
    let twin = Rung::service("twin", upstream([reset()])).shares_keys();
    let stack = wall(|_| {}).dependency("a").http();
    let stack = stack.fallback(Ladder::new().rung(twin).rung(never_started()));
    let primary = upstream([reply(505).after(10), reply(201).after(20)]);
    let call = stack.layer(primary).send(post().with(Options::new().idempotency_key("k")));
    assert_eq!(call.await.unwrap().status(), 201);
}

#[tokio::test(start_paused = true)]
async fn the_latency_of_a_resent_write_covers_both_sendings() {
    let wall = wall(|_| {});
    let (events, primary) =
        (Events::of(&wall), upstream([reset().after(10), reply(201).after(20)]));
    let stack = wall.dependency("a").http().fallback(never_started().into());
    stack.layer(primary).send(post()).await.unwrap();
    assert!(events.named("Finished")[0].contains("latency: 30ms"));
}
