//! Keys that heal on the caller's next try.

use axum::{Extension, Router, routing};
use seawall::Reconciled;
use seawall_durable::ledger::{KeyState, OnceError, Refusal};
use seawall_durable::{Ledger, Receipt};
use seawall_tests::prelude::*;

use crate::Fresh;
use crate::ledger::{keyed, once, status};

crate::on_each_store!(
    a_providers_outage_heals_on_the_next_try,
    only_a_run_that_said_so_is_resumed,
    a_resumed_run_cannot_speak_for_the_one_before,
    reconciling_finds_out_what_happened,
    a_message_can_be_resumed,
);

async fn a_providers_outage_heals_on_the_next_try(fresh: &Fresh) {
    let (ledger, provider, wall) =
        (Ledger::new(fresh.store.clone()), upstream([reset()]), wall(|all| all.retry.attempts = 1));
    let calling = client(&wall, &provider);
    let charge = async move |Extension(receipt): Extension<Receipt>| {
        receipt.resumable().await;
        calling
            .oneshot(post().with(Options::new().idempotency_key(receipt.key_for("charge"))))
            .await?;
        Ok::<_, Error>("charged")
    };
    let app = Router::new().route("/x", routing::post(charge)).layer(once(&ledger));
    let all =
        async || {
            join_all((0..100).map(async |key| {
                app.clone().oneshot(keyed(&key.to_string())).await.unwrap().status()
            }))
            .await
        };
    assert!(all().await.iter().all(http::StatusCode::is_server_error));
    let failed = provider.calls();

    provider.switch_to([reply(200)]);
    wall.dependency("a").reset();
    for _ in 0..2 {
        assert!(all().await.iter().all(http::StatusCode::is_success));
    }
    let seen = provider.seen();
    let keys: std::collections::HashSet<_> =
        seen.iter().map(|seen| seen.header("idempotency-key").unwrap()).collect();
    assert_eq!((keys.len(), seen.len() - failed), (100, 100));
    let record = ledger.record(&Ledger::id("ann", "7")).await.unwrap().unwrap();
    assert!(
        keys.contains(&*record.key_for("charge")) && !keys.contains(&*record.key_for("refund"))
    );
}

async fn only_a_run_that_said_so_is_resumed(fresh: &Fresh) {
    let ledger = Ledger::new(fresh.store.clone());
    let handler = upstream([reply(504), fail(|| panic!("halfway")), reply(201)]);
    assert_eq!(status(&once(&ledger).layer(handler.clone()), keyed("before")).await, 504);

    let resuming = (once(&ledger), once(&ledger).resumable()).layer(handler.clone());
    let interrupted = resuming.send(keyed("after")).await.unwrap();
    assert!(interrupted.status() == 409 && interrupted.headers().contains_key("retry-after"));
    assert_eq!(resuming.send(keyed("after").carrying("other")).await.unwrap().status(), 422);
    assert_eq!(resuming.send(keyed("after")).await.unwrap().status(), 201);
    assert_eq!(
        status(&once(&ledger).resumable().layer(handler.clone()), keyed("before")).await,
        409
    );
    assert_eq!(handler.calls(), 3);
}

async fn a_resumed_run_cannot_speak_for_the_one_before(fresh: &Fresh) {
    let (ledger, handler) =
        (Ledger::new(fresh.store.clone()), upstream([reply(504), reply(429), reply(201)]));
    let service = once(&ledger).resumable().layer(handler);
    status(&service, keyed("k")).await;
    let throttled = service.send(keyed("k")).await.unwrap();
    assert!(throttled.status() == 429 && throttled.headers()["seawall-effect"] == "unknown");
    assert_eq!(
        ledger.record(&Ledger::id("ann", "k")).await.unwrap().unwrap().state,
        KeyState::Unknown
    );
    assert_eq!(
        [status(&service, keyed("k").carrying("other")).await, status(&service, keyed("k")).await],
        [422, 201]
    );
}

async fn reconciling_finds_out_what_happened(fresh: &Fresh) {
    let (ledger, handler) = (Ledger::new(fresh.store.clone()), upstream([reply(504)]));
    let keys = ["charged", "never started", "in doubt", "provider down"];
    for key in keys {
        status(&once(&ledger).layer(handler.clone()), keyed(key).carrying(key)).await;
    }
    handler.switch_to([reply(201).text("run")]);
    let reconciling =
        once(&ledger).reconcile(async |mut request: Request<Body>, _| {
            match &*request.body_mut().peek(100).await?.unwrap() {
                b"charged" => Ok(Reconciled::Completed(Response::new("found".to_owned()))),
                b"never started" => Ok(Reconciled::NotStarted),
                b"in doubt" => Ok(Reconciled::Unknown),
                _ => Err("the provider is down".into()),
            }
        });
    let service = reconciling.layer(handler.clone());
    for _ in 0..2 {
        let [charged, started, rest @ ..] = keys.map(|key| service.send(keyed(key).carrying(key)));
        assert_eq!(
            [text(charged.await.unwrap()).await, text(started.await.unwrap()).await],
            ["found", "run"]
        );
        for response in join_all(rest).await.into_iter().map(Result::unwrap) {
            assert!(response.status() == 409 && response.headers().contains_key("retry-after"));
        }
    }
    assert_eq!(handler.calls(), keys.len() + 1);
    let record = ledger.record(&Ledger::id("ann", "provider down")).await.unwrap().unwrap();
    assert!(record.state == KeyState::Unknown && record.cause.contains("the provider is down"));
}

async fn a_message_can_be_resumed(fresh: &Fresh) {
    let ledger = Ledger::new(fresh.store.clone());
    let watcher = ledger.clone();
    let handler = move |receipt: Receipt| async move {
        if receipt.is_resumed() {
            return Ok(receipt.last_note());
        }
        receipt.note("charge\0 7").await;
        let record = watcher.record(&Ledger::id("s", "k")).await.unwrap().unwrap();
        Err((record.state, record.note))
    };
    let resuming = ledger.clone().resumable();
    let first = resuming.once("s", "k", b"", handler.clone()).await;
    assert_eq!(first, Err(OnceError::Handler((KeyState::Running, "charge\u{fffd} 7".to_owned()))));
    assert_eq!(
        resuming.once("s", "k", b"", handler.clone()).await.unwrap().value,
        "charge\u{fffd} 7"
    );

    ledger.once("s", "plain", b"", handler.clone()).await.unwrap_err();
    assert_eq!(resuming.once("s", "plain", b"", handler).await, Err(Refusal::Unknown.into()));
}
