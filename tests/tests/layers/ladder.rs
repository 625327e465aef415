//! Fallbacks, failover and reconciliation.

use seawall::Reconciled;
use seawall::http::Http;
use seawall_tests::prelude::*;

type HttpRung = Rung<Http, Request<Body>>;

fn value(name: &str) -> HttpRung {
    Rung::value(name, Response::new(name.to_owned()))
}

fn ladder(rungs: impl IntoIterator<Item = HttpRung>) -> Ladder<Http, Request<Body>> {
    rungs.into_iter().fold(Ladder::new(), Ladder::rung)
}

async fn call(
    primary: &Upstream,
    rungs: impl IntoIterator<Item = HttpRung>,
    request: Request<Body>,
) -> Result<Response<Body>, Error> {
    let wall = wall(|all| all.deadline.total = ms(1000).into());
    wall.dependency("a").http().fallback(ladder(rungs)).layer(primary.clone()).send(request).await
}

fn rung_of(response: &Response<Body>) -> Option<&str> {
    report(response).degraded.as_ref().map(|degraded| &*degraded.rung)
}

#[tokio::test(start_paused = true)]
async fn every_degraded_answer_is_marked_for_the_code_and_the_caller() {
    let failures = [
        (reply(500), "http-status"),
        (reply(429), "http-status"),
        (reset(), "failed"),
        (hang(), "timeout"),
    ];
    for (failure, reason) in failures {
        let response = call(&upstream([failure]), [value("plan \"b\"\r\n")], get()).await.unwrap();
        assert_eq!(
            response.headers()["seawall-degraded"],
            format!("\"plan _b___\";reason={reason}")
        );
        assert_eq!(report(&response).degraded.as_ref().unwrap().reason.as_str(), reason);
    }
}

#[tokio::test(start_paused = true)]
async fn a_real_answer_is_never_hidden_and_a_write_never_passed_off_as_done() {
    for (request, status) in
        [(get(), 401), (get(), 403), (get(), 404), (post(), 503), (request("PUT", URL), 503)]
    {
        let response = call(&upstream([reply(status)]), [value("b")], request).await.unwrap();
        assert_eq!((response.status().as_u16(), rung_of(&response)), (status, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_gets_the_request_and_the_effect() {
    let echo = Rung::function("echo", |request: Request<Body>, failure| async move {
        Ok(Response::new(format!(
            "{} {:?}",
            text(Response::new(request.into_body())).await,
            failure.effect()
        )))
    });
    for (failure, told) in [(reset(), "ab Unknown"), (unsent(), "ab NotApplied")] {
        assert_eq!(
            text(
                call(&upstream([failure]), [echo.clone()], post().carrying(chunks(["a", "b"])))
                    .await
                    .unwrap()
            )
            .await,
            told
        );
    }
}

#[tokio::test(start_paused = true)]
async fn rungs_whose_conditions_fail_are_skipped() {
    let rungs = [
        value("kind").when(|failure| failure.kind() == ErrorKind::CircuitOpen),
        value("time").needs(ms(1001)),
        value("last"),
    ];
    assert_eq!(rung_of(&call(&upstream([hang()]), rungs, get()).await.unwrap()), Some("last"));
}

#[tokio::test(start_paused = true)]
async fn when_every_rung_fails_one_error_lists_them_within_the_total() {
    let (primary, down, late) =
        (upstream([hang()]), upstream([reply(503)]), upstream([reply(200)]));
    let rungs = [
        Rung::service("down", down.clone()),
        Rung::service("hung", upstream([hang()])),
        Rung::service("late", late.clone()),
    ];
    let error = call(&primary, rungs, get()).await.unwrap_err();
    let listed: Vec<_> = error.rungs().map(|(name, error)| (name, error.kind())).collect();
    assert_eq!(
        listed,
        [("down", ErrorKind::HttpStatus(503)), ("hung", ErrorKind::Timeout(TimeLimit::Fallback))]
    );
    assert_eq!((primary.now(), down.calls(), late.calls()), (2000, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn no_rung_runs_past_the_callers_deadline_unless_time_was_reserved() {
    let within = |rung| {
        seawall::deadline::Deadline::after(ms(400))
            .scope(async { call(&upstream([hang()]), [rung], get()).await })
    };
    assert_eq!(kind(within(value("b")).await), Some(ErrorKind::Timeout(TimeLimit::Inherited)));
    let alternate = upstream([reply(200).after(90)]);
    within(Rung::service("b", alternate.clone()).reserve(ms(100))).await.unwrap();
    assert_eq!(alternate.times(), [300]);
}

#[tokio::test(start_paused = true)]
async fn one_providers_credentials_never_reach_another() {
    let (second, third) = (upstream([reply(503)]), upstream([reply(200)]));
    let own = Rung::service("second", second.clone()).rewrite(|request: &mut Request<Body>| {
        *request.uri_mut() = http::Uri::from_static("http://b.test/v2");
        request.headers_mut().insert("x-api-key", "of-b".parse().unwrap());
    });
    let rungs = [
        own,
        Rung::service("third", third.clone())
            .keep_header(http::HeaderName::from_static("x-tenant")),
    ];
    let request = request("GET", "http://me:pw@a.test/x")
        .and("authorization", "of-a")
        .and("cookie", "c")
        .and("x-odd-token", "t");
    call(&upstream([reply(500)]), rungs, request.and("accept", "text/plain").and("x-tenant", "7"))
        .await
        .unwrap();
    let sent = |upstream: Upstream| {
        let head = upstream.seen().remove(0).head;
        let mut names: Vec<_> = head.headers.keys().map(ToString::to_string).collect();
        names.sort();
        format!("{} {}", head.uri, names.join(" "))
    };
    assert_eq!(
        [sent(second), sent(third)],
        ["http://b.test/v2 accept x-api-key", "http://a.test/x accept x-tenant"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_moves_only_if_it_cannot_be_applied_twice() {
    let keyed = || post().with(Options::new().idempotency_key("k"));
    let cases = [
        (post(), reset(), false, None),
        (keyed(), reset(), false, None),
        (keyed(), reset(), true, Some(Some("k"))),
        (keyed(), unsent(), false, Some(None)),
    ];
    for (request, failure, shares_keys, arrives_with) in cases {
        let other = upstream([reset()]);
        let rung = Rung::service("b", client(&wall(|_| {}), &other));
        let error = call(
            &upstream([failure]),
            [if shares_keys { rung.shares_keys() } else { rung }],
            request,
        )
        .await
        .unwrap_err();
        assert_eq!(other.seen().first().map(|seen| seen.header("idempotency-key")), arrives_with);
        assert!(error.effect() == Effect::Unknown && (shares_keys || other.calls() <= 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rotation_follows_its_weights_and_skips_the_unhealthy_until_they_recover() {
    let wall = wall(|all| all.retry.attempts = 1);
    let (heavy, light) = (upstream([reply(200)]), upstream([reply(200)]));
    let provider = |name, upstream: &Upstream| {
        Rung::service(name, wall.dependency(name).http().layer(upstream.clone()))
    };
    let ladder =
        Ladder::new().rotation([(3, provider("heavy", &heavy)), (1, provider("light", &light))]);
    let client = FallbackLayer::http(ladder).layer(upstream([reply(503)]));
    for (status, totals) in [(200, (30, 10)), (503, (40, 50)), (200, (70, 60))] {
        heavy.switch_to([reply(status)]);
        for _ in 0..40 {
            assert_eq!(client.send(get()).await.unwrap().status(), 200);
        }
        assert_eq!((heavy.calls(), light.calls()), totals);
        wait(1000).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_authority_settles_a_write_whose_effect_is_unknown() {
    let asking = |answer: Reconciled<Response<String>>| {
        [Rung::reconcile("ask", move |_, _| std::future::ready(Ok(answer.clone())))]
    };

    let lost = upstream([reset()]);
    let response =
        call(&lost, asking(Reconciled::Completed(Response::new("order 7".into()))), post())
            .await
            .unwrap();
    assert_eq!(
        (report(&response).effect, rung_of(&response), lost.calls()),
        (Effect::Applied, None, 1)
    );
    assert_eq!(text(response).await, "order 7");

    let lost_once = upstream([reset(), reply(201)]);
    assert_eq!(
        call(&lost_once, asking(Reconciled::NotStarted), post().carrying("chair"))
            .await
            .unwrap()
            .status(),
        201
    );
    assert!(lost_once.seen().iter().map(|seen| &seen.body).eq(["chair", "chair"]));
    let error = call(&lost, asking(Reconciled::NotStarted), post()).await.unwrap_err();
    assert_eq!((error.effect(), lost.calls()), (Effect::NotApplied, 4));

    let error =
        call(&lost, asking(Reconciled::Unknown), post().with(Options::new().idempotency_key("k7")))
            .await
            .unwrap_err();
    assert_eq!((error.effect(), error.idempotency_key()), (Effect::Unknown, Some("k7")));
    assert_eq!(error.rungs().next().unwrap().1.kind(), ErrorKind::OutcomeUnknown);
}

#[tokio::test(start_paused = true)]
async fn a_ladder_that_is_not_needed_makes_no_second_copy() {
    struct Counted(Arc<Mutex<u32>>);
    impl Clone for Counted {
        fn clone(&self) -> Self {
            *self.0.lock() += 1;
            Self(self.0.clone())
        }
    }
    let (copies, inner) =
        (Arc::new(Mutex::new(0)), service_fn(|_: Counted| async { std::io::Result::Ok(1) }));
    let stack = Seawall::default()
        .dependency("a")
        .stack(Custom::new().read_only())
        .fallback(Rung::service("b", inner).into());
    stack.layer(inner).oneshot(Counted(copies.clone())).await.unwrap();
    assert_eq!(*copies.lock(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_keyed_write_that_another_provider_may_have_applied_goes_no_further() {
    let (primary, twin) = (upstream([unsent()]), upstream([reply(200)]));
    let rungs = [
        Rung::service("stranger", upstream([reset()])),
        Rung::service("twin", twin.clone()).shares_keys(),
        Rung::reconcile("ask", |_, _| async { Ok(Reconciled::<Response<String>>::NotStarted) }),
    ];
    let error =
        call(&primary, rungs, post().with(Options::new().idempotency_key("k"))).await.unwrap_err();
    assert_eq!(
        (error.effect(), error.is_repeatable(), error.rungs().len(), twin.calls()),
        (Effect::Unknown, false, 1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_sent_again_waits_for_the_hint_and_a_function_may_have_applied_one() {
    let primary = upstream([reply(503).header("retry-after-ms", "700"), reply(201)]);
    let ask =
        Rung::reconcile("ask", |_, _| async { Ok(Reconciled::<Response<String>>::NotStarted) });
    call(&primary, [ask], post()).await.unwrap();
    assert_eq!(primary.times(), [0, 700]);

    let queue = Rung::function("queue", |_, _| async { Ok(Response::new(String::new())) });
    assert_eq!(
        report(&call(&upstream([unsent()]), [queue], post()).await.unwrap()).effect,
        Effect::Unknown
    );
}
