//! Five faults through a small search-and-order service, and what must not come of each.

use axum::{Router, routing};
use seawall::Validity;
use seawall::fault::{Fault, FaultLayer};
use seawall::http::Http;
use seawall_durable::{IdempotencyLayer, Ledger};
use seawall_reqwest::Client;
use seawall_tests::loopback::serve;
use seawall_tests::prelude::*;
use serde_json::Value;

const GOOD: &str = r#"{"shards_failed":0,"age":1,"item":"chair"}"#;

fn evidence(_: &http::HeaderMap, body: &[u8]) -> Validity {
    match serde_json::from_slice::<Value>(body) {
        Ok(found) if found["shards_failed"] != 0 => Validity::Partial,
        Ok(found) if found["age"].as_u64() > Some(60) => Validity::Stale,
        Ok(found) if found["item"].is_string() => Validity::Healthy,
        _ => Validity::Invalid,
    }
}

#[tokio::test]
async fn no_fault_leads_to_a_wrong_or_a_second_order() {
    let fresh = crate::Fresh::sqlite().await;
    let (search, warehouse) = (upstream([reply(200)]), upstream([reply(201).after(20)]));
    let place = warehouse.clone();
    let once = IdempotencyLayer::new(Ledger::new(fresh.store.clone()), |_| Some("shop".into()));
    let orders = routing::post(move |item: String| {
        place.oneshot(post().carrying(item)).map(|placed| placed.unwrap().status())
    });
    let url = serve(Router::new().route("/", orders).layer(once)).await;

    let wall = wall(|_| {});
    let finder =
        wall.dependency("search").stack(Http::new().validate(evidence)).layer(search.clone());
    let buy = async |key: &str, fault| {
        let found: Value = serde_json::from_str(&text(finder.send(get()).await?).await).unwrap();
        let orders = Client::builder(wall.dependency("orders"))
            .layer(FaultLayer::script([fault]))
            .build()?;
        Ok::<_, Error>(
            orders
                .post(&url)
                .idempotency_key(key)
                .body(found["item"].to_string())
                .send()
                .await?
                .status()
                .as_u16(),
        )
    };

    // Bad evidence is named, is asked for at most once more, and leads to no order.
    let flaws = [
        (r#"{"shards_failed":2,"age":1,"item":"stool"}"#, ErrorKind::Partial, 2),
        (r#"{"shards_failed":0,"age":900,"item":"stool"}"#, ErrorKind::Stale, 1),
        (r#"{"shards_failed":0,"age":1,"item":"#, ErrorKind::Invalid, 2),
    ];
    for (body, flaw, attempts) in flaws {
        search.switch_to([reply(200).text(body)]);
        let error = buy("flawed", Fault::None).await.unwrap_err();
        assert_eq!((error.kind(), error.attempts(), warehouse.calls()), (flaw, attempts, 0));
    }

    // A duplicate and a lost confirmation each end in success, and in one order.
    search.switch_to([reply(200).text(GOOD)]);
    let (first, duplicate) = tokio::join!(buy("twice", Fault::None), buy("twice", Fault::None));
    assert_eq!((first.unwrap(), duplicate.unwrap(), warehouse.calls()), (201, 201, 1));
    assert_eq!((buy("lost", Fault::LostReply).await.unwrap(), warehouse.calls()), (201, 2));
    assert!(warehouse.seen().iter().all(|order| order.body == "\"chair\""));
}
