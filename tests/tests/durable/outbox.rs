//! Deferring work, and delivering it.

use seawall_durable::outbox::{Handled, Letter, LetterState, OutboxError, OutboxStore};
use seawall_durable::{Message, Outbox, Page};
use seawall_tests::prelude::*;

use crate::{Fresh, eventually};

crate::on_each_store!(
    a_failed_write_is_stored_without_credentials_and_delivered_under_its_key,
    what_cannot_be_stored_is_not_acknowledged,
    each_kind_of_failure_ends_in_its_own_state,
    a_consumer_defers_what_fails_and_resends_only_what_is_safe,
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

/// The letters that are left once none is on its way.
async fn settled(fresh: &Fresh) -> Vec<Letter> {
    eventually(async || {
        Some(fresh.store.letters(Page::default()).await.unwrap())
            .filter(|letters| letters.iter().all(Letter::is_parked))
    })
    .await
}

async fn a_failed_write_is_stored_without_credentials_and_delivered_under_its_key(fresh: &Fresh) {
    let outbox = outbox(fresh);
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
    outbox.deliver_requests(signed, settled(fresh).map(|left| assert!(left.is_empty()))).await;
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
        (unsent(), reply(422), LetterState::Dead, 1, "422"),
        (unsent(), reply(429), LetterState::Dead, 3, "429"),
    ];
    for (first, later, state, calls, cause) in cases {
        let (outbox, upstream) = (outbox(fresh), upstream([later]));
        defer(&outbox, first, post()).await.unwrap();
        outbox.deliver_requests(upstream.clone(), settled(fresh).map(drop)).await;
        let letter = settled(fresh).await.remove(0);
        assert!(
            (letter.state, upstream.calls()) == (state, calls) && letter.cause.contains(cause),
            "{letter:?}: {}",
            letter.cause
        );
        fresh.store.discard(&letter.id).await.unwrap();
    }
}

async fn a_consumer_defers_what_fails_and_resends_only_what_is_safe(fresh: &Fresh) {
    let (outbox, wall) = (outbox(fresh), wall(|_| {}));
    wall.dependency("a").quarantine();
    let handler = service_fn(|message: Message<u32>| async move {
        if message.body == 0 { Ok("done") } else { Err("down") }
    });
    let consumer = outbox.layer().layer(handler);
    assert_eq!(
        consumer.clone().oneshot(Message::new("fine", 0)).await.unwrap(),
        Handled::Done("done")
    );
    for message in [Message::new("safe", 1).idempotent(), Message::new("unsafe", 1)] {
        assert!(matches!(consumer.clone().oneshot(message).await, Ok(Handled::Deferred(_))));
    }
    let refused = (outbox.layer(), wall.dependency("a").stack(Custom::new())).layer(handler);
    refused.oneshot(Message::new("unsent", 1)).await.unwrap();

    let handled = Arc::new(Mutex::new(Vec::new()));
    let record = handled.clone();
    let recovered = service_fn(move |message: Message<u32>| {
        record.lock().push(message.key);
        async { std::io::Result::Ok(()) }
    });
    outbox
        .deliver_messages(
            recovered,
            settled(fresh).map(|left| assert!(left.len() == 1 && left[0].key == "unsafe")),
        )
        .await;
    handled.lock().sort();
    assert_eq!(*handled.lock(), ["safe", "unsent"]);
}

async fn on_shutdown_a_worker_finishes_what_it_holds(fresh: &Fresh) {
    let (outbox, slow) = (outbox(fresh), upstream([reply(200).after(300)]));
    defer(&outbox, unsent(), post()).await.unwrap();
    outbox
        .deliver_requests(slow.clone(), eventually(async || (slow.calls() > 0).then_some(())))
        .await;
    assert!(fresh.store.letters(Page::default()).await.unwrap().is_empty());
}
