//! A chat client over three mock providers: cheapest first within a budget, then a cached answer.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use axum::routing::post;
use http::StatusCode;
use seawall::http::Http;
use seawall::{BoxError, Custom, Ladder, Policy, Rung, Seawall, StaleCache, Validity};
use seawall_examples::serve;
use seawall_reqwest::{Client, error_for_status, response_error};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn};

const ANSWER: &str = r#"{"text":"Paris"}"#;

/// A provider that gives these replies in turn, and then repeats the last.
async fn mock(replies: &'static [(u16, &'static str)]) -> String {
    let calls = Arc::new(AtomicUsize::new(0));
    let reply = move || async move {
        let (status, body) = replies[calls.fetch_add(1, Relaxed).min(replies.len() - 1)];
        (StatusCode::from_u16(status).unwrap_or_default(), [("retry-after-ms", "200")], body)
            .into_response()
    };
    serve(Router::new().route("/", post(reply))).await
}

/// Each provider is a dependency, with its own circuit, URL, model and key.
fn provider(
    wall: &Seawall,
    name: &'static str,
    url: String,
) -> Result<tower::util::BoxCloneSyncService<String, String, seawall::Error>, BoxError> {
    let well_formed = Http::new().validate(|_, body| match serde_json::from_slice::<Value>(body) {
        Ok(reply) if reply["text"].is_string() => Validity::Healthy,
        _ => Validity::Invalid,
    });
    let client = Client::builder(wall.dependency(name)).protocol(well_formed).build()?;
    Ok(tower::util::BoxCloneSyncService::new(service_fn(move |prompt: String| {
        let request = client.post(&url).bearer_auth(format!("key-of-{name}")).read_only();
        let request = request.json(&json!({ "model": name, "prompt": prompt }));
        async move {
            let response = request.send().await.and_then(error_for_status)?;
            let reply: Value = response.json().await.map_err(response_error)?;
            Ok(reply["text"].as_str().unwrap_or_default().to_owned())
        }
    })))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let policy = Policy::new()
        .dependency("medium", |medium| {
            medium.circuit.consecutive_failures = Some(2);
            medium.circuit.open_for = Some(Duration::from_secs(30));
        })
        // The providers' own stacks retry and have circuits, so this one need not.
        .dependency("chat", |chat| chat.retry.attempts = 1);
    let wall = Seawall::new(policy)?;
    let small =
        provider(&wall, "small", mock(&[(429, ""), (200, ANSWER), (200, "{\"text\":")]).await)?;
    let medium = provider(&wall, "medium", mock(&[(503, "")]).await)?;
    let large = provider(&wall, "large", mock(&[(200, ANSWER)]).await)?;

    let cents = Arc::new(AtomicU32::new(12));
    let afford = |price| {
        let cents = cents.clone();
        move |_: &seawall::Error| {
            cents.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(price)).is_ok()
        }
    };
    let answers =
        StaleCache::new(Duration::from_secs(3600), 1 << 20, |prompt: &String, text: &String| {
            prompt.len() + text.len()
        });
    let ladder = Ladder::new()
        .rung(Rung::service("medium", medium).when(afford(1)))
        .rung(Rung::service("large", large).when(afford(10)))
        .rung(Rung::cached("cached", &answers, String::clone));
    let chat =
        wall.dependency("chat").stack(Custom::new().read_only()).fallback(ladder).layer(small);

    for _ in 0..3 {
        let answer = chat.clone().oneshot("What is the capital of France?".to_owned()).await?;
        let source = answer.report.degraded.map_or("small".to_owned(), |how| {
            format!("{}, as small's answer was {}", how.rung, how.reason.as_str())
        });
        println!("{} from {source}; {} cents left", answer.value, cents.load(Relaxed));
    }
    println!("medium's circuit is {}", wall.dependency("medium").status()[0].circuit);
    Ok(())
}
