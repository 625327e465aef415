//! A per-attempt layer that refreshes an expired token once. A 401 is otherwise never retried.

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use seawall::http::Http;
use seawall::{Body, BoxError, Effect, Seawall, Verdict};
use seawall_examples::serve;
use seawall_reqwest::{Client, Transport};
use tokio::sync::Mutex;
use tower::ServiceExt;

/// Set on a 401 after which there is a newer token to try.
const REFRESHED: &str = "x-token-refreshed";

/// Marks a call that has had its one refresh. Every attempt of a call shares its extensions.
#[derive(Clone, Default)]
struct HadRefresh(Arc<std::sync::OnceLock<()>>);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let orders = |headers: HeaderMap| async move {
        if headers[AUTHORIZATION] == "Bearer fresh" {
            StatusCode::CREATED
        } else {
            StatusCode::UNAUTHORIZED
        }
    };
    let url = serve(Router::new().route("/orders", post(orders))).await;

    let token = Arc::new(Mutex::new(HeaderValue::from_static("Bearer expired")));
    let authenticate = tower::layer::layer_fn(move |transport: Transport| {
        let token = token.clone();
        tower::service_fn(move |mut request: Request<Body>| {
            let (transport, token) = (transport.clone(), token.clone());
            async move {
                let had_refresh = request.extensions().get::<HadRefresh>().cloned();
                let sent = token.lock().await.clone();
                request.headers_mut().insert(AUTHORIZATION, sent.clone());
                let mut response = transport.oneshot(request).await?;
                if response.status() == 401
                    && had_refresh.is_some_and(|once| once.0.set(()).is_ok())
                {
                    let mut token = token.lock().await;
                    // Another call may have refreshed it meanwhile.
                    if *token == sent {
                        println!("refreshing the token");
                        *token = HeaderValue::from_static("Bearer fresh");
                    }
                    response.headers_mut().insert(REFRESHED, HeaderValue::from_static("true"));
                }
                Ok::<_, seawall::Error>(response)
            }
        })
    });
    // The request was turned away unprocessed, so even a POST may go again.
    let protocol = Http::new().classify(|_, headers, usual| {
        let mut again = Verdict::NEUTRAL.with_effect(Effect::NotApplied);
        again.transient = true;
        if headers.contains_key(REFRESHED) { again } else { usual }
    });
    let client = Client::builder(Seawall::default().dependency("orders"))
        .protocol(protocol)
        .layer(authenticate)
        .build()?;

    for _ in 0..2 {
        let response =
            client.post(format!("{url}/orders")).extension(HadRefresh::default()).send().await?;
        println!(
            "{} after {} attempts",
            response.status(),
            seawall::Report::of(response.extensions()).attempts
        );
    }
    Ok(())
}
