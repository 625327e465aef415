//! Deferring requests, and delivering them.

use axum::{Router, response::Redirect, routing};
use seawall_durable::outbox::{Destination, LetterState, OutboxError, OutboxStore};
use seawall_durable::{Outbox, Page};
use seawall_tests::prelude::*;

use crate::{Fresh, eventually, until};

crate::on_each_store!(
    a_failed_write_is_stored_without_credentials_and_delivered_under_its_key,
    what_cannot_be_stored_is_not_acknowledged,
    each_kind_of_failure_ends_in_its_own_state,
    a_header_that_would_be_lost_refuses_the_deferral,
    two_callers_writes_never_merge,
    a_post_that_became_a_get_was_not_delivered,
    letters_give_up_by_age_and_not_by_count,
    the_workers_own_troubles_count_against_no_letter,
    a_write_is_stored_when_its_dependency_hangs_until_the_deadline,
    a_destination_that_hangs_does_not_hold_up_the_rest,
    a_worker_keeps_to_its_limits,
    on_shutdown_a_worker_finishes_what_it_holds,
);

fn outbox(fresh: &Fresh) -> Outbox {
    let quick = Outbox::new(fresh.store.clone(), "q").configure(|outbox| {
        (outbox.backoff, outbox.poll, outbox.deliveries, outbox.capacity, outbox.max_payload) =
            (Backoff::fixed(ms(1)), ms(5), 3, 5, 100);
    });
    quick.unwrap()
}

async fn defer(
    outbox: &Outbox,
    failure: Reply,
    request: Request<Body>,
) -> Result<Response<Body>, Error> {
    wall(|all| all.retry.attempts = 1)
        .dependency("a")
        .http()
        .fallback(outbox.rung().into())
        .layer(upstream([failure]))
        .send(request)
        .await
}

async fn a_failed_write_is_stored_without_credentials_and_delivered_under_its_key(fresh: &Fresh) {
    let added = ["authorization", "x-token"].map(|name| name.parse().unwrap());
    let outbox = outbox(fresh).configure(|outbox| outbox.worker_headers = added.into()).unwrap();
    let write = request("POST", "http://me:hunter2@a.test/x")
        .and("authorization", "hunter2")
        .and("x-token", "hunter2")
        .and("content-type", "text/plain");
    let response =
        defer(&outbox, reset(), write.carrying("chair").with(Options::new().idempotency_key("k")))
            .await
            .unwrap();
    assert!(
        response.status() == 202
            && response.headers()["seawall-degraded"] == "\"deferred\";reason=failed"
    );
    let id = serde_json::from_str::<serde_json::Value>(&text(response).await).unwrap()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(
        !String::from_utf8_lossy(&fresh.store.letter(&id).await.unwrap().unwrap().payload)
            .contains("hunter2")
    );

    let recovered = upstream([reset(), reply(201)]);
    let signed = client(&wall(|_| {}), &recovered)
        .map_request(|request: Request<Body>| request.and("authorization", "fresh"));
    outbox.deliver_requests(signed, fresh.settled().map(|left| assert!(left.is_empty()))).await;
    assert_eq!(recovered.calls(), 2);
    for seen in recovered.seen() {
        assert_eq!(
            ["idempotency-key", "authorization", "content-type"].map(|name| seen.header(name)),
            ["k", "fresh", "text/plain"].map(Some)
        );
        assert!(seen.body == "chair" && seen.head.uri == URL);
    }
}

async fn what_cannot_be_stored_is_not_acknowledged(fresh: &Fresh) {
    let outbox = outbox(fresh);
    assert_eq!(defer(&outbox, reply(503), get()).await.unwrap().status(), 503);
    let cause = async |request| {
        let error = defer(&outbox, unsent(), request).await.unwrap_err();
        error.rungs().next().unwrap().1.cause::<OutboxError>().unwrap().to_string()
    };
    assert!(cause(post().carrying(vec![0; 101])).await.contains("max_payload"));
    assert!(cause(request("POST", "http://a.test/x?api_key=1")).await.contains("query"));
    for _ in 0..5 {
        defer(&outbox, unsent(), post()).await.unwrap();
    }
    assert!(cause(post()).await.contains("full"));
    assert_eq!(fresh.store.letters(Page::default()).await.unwrap().len(), 5);
}

async fn each_kind_of_failure_ends_in_its_own_state(fresh: &Fresh) {
    let cases = [
        (reset(), reply(200), LetterState::Review, 0, "effect: unknown"),
        (unsent(), reply(503), LetterState::Review, 1, "503"),
        (
            unsent(),
            reply(422).text("no such item"),
            LetterState::Dead,
            1,
            "422 Unprocessable Entity: no such item",
        ),
        (unsent(), reply(429), LetterState::Dead, 3, "429"),
    ];
    for (first, later, state, calls, cause) in cases {
        let (outbox, upstream) = (outbox(fresh), upstream([later]));
        defer(&outbox, first, post()).await.unwrap();
        outbox.deliver_requests(upstream.clone(), fresh.settled().map(drop)).await;
        let letter = fresh.settled().await.remove(0);
        assert!(
            (letter.state, upstream.calls()) == (state, calls) && letter.cause.contains(cause),
            "{letter:?}: {}",
            letter.cause
        );
        fresh.store.discard(&[&letter.id], letter.state).await.unwrap();
    }
}

async fn on_shutdown_a_worker_finishes_what_it_holds(fresh: &Fresh) {
    let (outbox, slow) = (outbox(fresh), upstream([reply(200).after(300)]));
    defer(&outbox, unsent(), post()).await.unwrap();
    outbox
        .deliver_requests(slow.clone(), eventually(async || (slow.calls() > 0).then_some(())))
        .await;
    assert!(fresh.store.letters(Page::default()).await.unwrap().is_empty());
}

/// An outbox that tries again at once, and has the default limits.
pub fn quick(fresh: &Fresh) -> Outbox {
    let outbox = Outbox::new(fresh.store.clone(), "q");
    outbox
        .configure(|outbox| (outbox.backoff, outbox.poll) = (Backoff::fixed(ms(1)), ms(5)))
        .unwrap()
}

fn keyed() -> Request<Body> {
    post().with(Options::new().idempotency_key("k"))
}

async fn a_header_that_would_be_lost_refuses_the_deferral(fresh: &Fresh) {
    let outbox = outbox(fresh);
    let lossy = [
        (keyed().and("stripe-account", "acct_1"), "stripe-account"),
        (keyed().and("authorization", "hunter2"), "authorization"),
        (request("POST", "http://me:hunter2@a.test/x"), "authorization"),
    ];
    for (request, header) in lossy {
        let error = defer(&outbox, unsent(), request).await.unwrap_err();
        let cause = error.rungs().next().unwrap().1.cause::<OutboxError>().unwrap();
        assert!(matches!(cause, OutboxError::LostHeader(name) if name == header), "{cause}");
    }
    assert!(fresh.letters().await.is_empty());
    let traced = keyed().and("traceparent", "00").and("content-length", "0");
    assert_eq!(defer(&outbox, unsent(), traced).await.unwrap().status(), 202);
}

async fn two_callers_writes_never_merge(fresh: &Fresh) {
    let outbox = quick(fresh).configure(|outbox| {
        outbox.headers = vec!["stripe-account".parse().unwrap()];
        outbox.worker_headers = vec![http::header::AUTHORIZATION];
    });
    let outbox = outbox.unwrap();
    let scoped = |caller| post().with(Options::new().idempotency_key("k").scope(caller));
    let pairs = [
        ([keyed().and("stripe-account", "1"), keyed().and("stripe-account", "2")], 2),
        ([keyed().and("authorization", "ann"), keyed().and("authorization", "bob")], 4),
        ([scoped("ann"), scoped("bob")], 6),
        ([keyed(), keyed()], 7),
    ];
    for (requests, letters) in pairs {
        for request in requests {
            defer(&outbox, unsent(), request).await.unwrap();
        }
        assert_eq!(fresh.letters().await.len(), letters);
    }
    let stripe = upstream([reply(200)]);
    outbox.deliver_requests(stripe.clone(), fresh.settled().map(drop)).await;
    let seen = stripe.seen();
    let mut accounts: Vec<_> =
        seen.iter().filter_map(|seen| seen.header("stripe-account")).collect();
    accounts.sort_unstable();
    assert_eq!((accounts, seen.len()), (vec!["1", "2"], 7));
}

async fn a_post_that_became_a_get_was_not_delivered(fresh: &Fresh) {
    let app = Router::new()
        .route("/302", routing::post(async || (http::StatusCode::FOUND, [("location", "/page")])))
        .route("/303", routing::post(async || Redirect::to("/page")))
        .route("/307", routing::post(async || Redirect::temporary("/page")))
        .route("/307-303", routing::post(async || Redirect::temporary("/303")))
        .route("/page", routing::any(async || "a page"));
    let (url, outbox) = (seawall_tests::loopback::serve(app).await, quick(fresh));
    let builder = || seawall_reqwest::Client::builder(wall(|_| {}).dependency("a"));
    let not_following = builder().redirect(reqwest::redirect::Policy::none());
    for (client, parked) in [
        (builder(), vec!["302", "303", "307-303"]),
        (not_following, vec!["302", "303", "307", "307-303"]),
    ] {
        for path in ["302", "303", "307", "307-303"] {
            let request =
                http::Request::post(format!("{url}/{path}")).extension(Destination(path.into()));
            outbox.enqueue_request(request.body(Body::from("paid")).unwrap()).await.unwrap();
        }
        outbox.deliver_requests(client.build().unwrap(), fresh.settled().map(drop)).await;
        let left = fresh.letters().await;
        assert!(left.iter().all(
            |letter| letter.state == LetterState::Review && letter.cause.contains("redirected")
        ));
        let mut paths: Vec<_> = left.iter().map(|letter| &*letter.destination).collect();
        paths.sort_unstable();
        assert_eq!(paths, parked);
        fresh.sql("DELETE FROM seawall_outbox").await;
    }
}

async fn letters_give_up_by_age_and_not_by_count(fresh: &Fresh) {
    let (outbox, down) = (quick(fresh), upstream([reply(503)]));
    let id = outbox.enqueue_request(keyed()).await.unwrap();
    let age_by = async |hours: u64| {
        fresh
            .sql(&format!(
                "UPDATE seawall_outbox SET created_at = created_at - {}",
                hours * 3_600_000
            ))
            .await
    };
    age_by(71).await;
    outbox.deliver_requests(down.clone(), until(async || down.calls() > 35)).await;
    assert_eq!(fresh.letters().await[0].state, LetterState::Pending);

    age_by(1).await;
    outbox.deliver_requests(down.clone(), fresh.settled().map(drop)).await;
    let dead = fresh.letters().await.remove(0);
    assert!(
        dead.state == LetterState::Dead
            && dead.cause.contains("max_age")
            && dead.cause.contains("503")
    );

    // Requeuing gives it its whole time again.
    assert_eq!(fresh.store.requeue(&[&id], LetterState::Dead).await.unwrap(), 1);
    down.switch_to([reply(503), reply(200)]);
    outbox.deliver_requests(down, fresh.settled().map(|left| assert!(left.is_empty()))).await;
}

async fn the_workers_own_troubles_count_against_no_letter(fresh: &Fresh) {
    let (outbox, wall) = (outbox(fresh), wall(|_| {}));
    outbox.enqueue_request(post()).await.unwrap();
    let dependency = upstream([reply(401).text("bad key hunter2")]);
    outbox
        .deliver_requests(client(&wall, &dependency), until(async || dependency.calls() > 5))
        .await;
    let letter = fresh.letters().await.remove(0);
    assert_eq!((letter.state, letter.deliveries), (LetterState::Pending, 0));
    assert!(letter.cause.contains("401") && !letter.cause.contains("hunter2"));

    wall.dependency("a").quarantine();
    let refused = until(async || fresh.letters().await[0].cause.contains("circuit"));
    outbox.deliver_requests(client(&wall, &dependency), refused).await;
    let letter = fresh.letters().await.remove(0);
    assert_eq!((letter.state, letter.deliveries), (LetterState::Pending, 0));

    wall.dependency("a").reset();
    dependency.switch_to([reply(200)]);
    outbox
        .deliver_requests(
            client(&wall, &dependency),
            fresh.settled().map(|left| assert!(left.is_empty())),
        )
        .await;
}

async fn a_write_is_stored_when_its_dependency_hangs_until_the_deadline(fresh: &Fresh) {
    let (outbox, wall) = (outbox(fresh), wall(|all| all.deadline.total = ms(2000).into()));
    let dependency =
        wall.dependency("a").http().fallback(outbox.rung().into()).layer(upstream([hang()]));
    let server = wall.server().layer(service_fn(move |_| dependency.send(keyed())));
    assert_eq!(server.send(post().and("grpc-timeout", "2S")).await.unwrap().status(), 202);
    assert_eq!(fresh.letters().await.len(), 1);
}

async fn a_destination_that_hangs_does_not_hold_up_the_rest(fresh: &Fresh) {
    let outbox = quick(fresh);
    let to =
        |host: usize| outbox.enqueue_request(request("POST", &format!("http://{host}.test/hook")));
    // Its letters are first in line, and are also mixed in among the others.
    join_all((0..200).map(|_| to(0))).await;
    join_all((0..320).map(|index| to(index % 16))).await;
    let (hanging, healthy) = (upstream([hang()]), upstream([reply(200).after(1)]));
    let (one, rest) = (hanging.clone(), healthy.clone());
    let endpoints = service_fn(move |request: Request<Body>| {
        if request.uri().host() == Some("0.test") { &one } else { &rest }.send(request)
    });
    // No more of its letters stay taken than are being sent, so a crash would put no others in doubt.
    let taken = async || {
        fresh
            .letters()
            .await
            .iter()
            .filter(|letter| letter.state == LetterState::Delivering)
            .count()
    };
    tokio::select! {
        () = outbox.deliver_requests(endpoints, std::future::pending()) => {}
        () = until(async || healthy.calls() == 300 && taken().await == 16) => {}
    }
    assert_eq!(hanging.peak(), 16);
    assert_eq!(fresh.letters().await.iter().map(|letter| letter.deliveries).sum::<u32>(), 16);
}

async fn a_worker_keeps_to_its_limits(fresh: &Fresh) {
    let outbox = quick(fresh)
        .configure(|outbox| (outbox.concurrency, outbox.max_in_flight) = (2, 5))
        .unwrap();
    for (hosts, peak) in [(1, 2), (8, 5)] {
        let to = |index| {
            outbox.enqueue_request(request("POST", &format!("http://{}.test/", index % hosts)))
        };
        join_all((0..16).map(to)).await;
        let slow = upstream([reply(200).after(150)]);
        outbox
            .deliver_requests(slow.clone(), fresh.settled().map(|left| assert!(left.is_empty())))
            .await;
        assert!(slow.calls() == 16 && (2..=peak).contains(&slow.peak()), "{}", slow.peak());
    }
}
