//! The two services of the tour: a front end, and the flaky dependency behind it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use http::{Response, StatusCode};
use seawall::{BoxError, Ladder, Policy, Rung, Seawall};
use seawall_examples::{hyper_client, proxy, serve};
use tokio::time::sleep;
use tower::Layer;

/// What the dependency has seen, and whether its search is down.
#[derive(Default)]
pub struct Dependency {
    pub requests: AtomicU32,
    pub peak: AtomicU32,
    pub search_is_down: AtomicBool,
    busy: AtomicU32,
}

/// Starts both services, and returns the front end's URL.
pub async fn start(is_protected: bool) -> Result<(String, Arc<Dependency>), BoxError> {
    let state = Arc::<Dependency>::default();
    let dependency =
        Router::new().fallback(answer).layer(Seawall::default().server()).with_state(state.clone());
    let dependency = serve(dependency).await.parse()?;
    // The front end does some work of its own before it calls on.
    let think = from_fn(|mut request: Request, next: Next| async move {
        if request.uri().path() == "/budget" {
            sleep(Duration::from_millis(150)).await;
            request.headers_mut().clear();
        }
        next.run(request).await
    });
    if !is_protected {
        return Ok((serve(proxy::router(dependency, hyper_client()).layer(think)).await, state));
    }

    let policy = Policy::new()
        .operation("shop", "search", |search| search.route = Some("GET /search".into()))
        .operation("shop", "report", |report| {
            report.route = Some("GET /report".into());
            report.bulkhead.limit = Some(4.into());
            report.bulkhead.queue = 0;
        });
    let wall = Seawall::new(
        policy.operation("shop", "tips", |tips| tips.route = Some("GET /tips".into())),
    )?;
    let no_tips = Rung::value("no-tips", Response::new("[]".to_owned()))
        .when(|failure| failure.operation() == Some("tips"));
    let client =
        wall.dependency("shop").http().fallback(Ladder::from(no_tips)).layer(hyper_client());
    Ok((serve(proxy::router(dependency, client).layer(think).layer(wall.server())).await, state))
}

async fn answer(
    State(state): State<Arc<Dependency>>,
    request: Request,
) -> axum::response::Response {
    let is_first = state.requests.fetch_add(1, SeqCst) == 0;
    match request.uri().path() {
        "/quota" if is_first => {
            (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response()
        }
        "/budget" => seawall::deadline::remaining()
            .unwrap_or_default()
            .as_millis()
            .to_string()
            .into_response(),
        "/search" if state.search_is_down.load(SeqCst) => {
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        }
        "/tips" => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        "/order" if is_first => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        "/report" => {
            state.peak.fetch_max(state.busy.fetch_add(1, SeqCst) + 1, SeqCst);
            sleep(Duration::from_millis(300)).await;
            state.busy.fetch_sub(1, SeqCst);
            "ok".into_response()
        }
        _ => "ok".into_response(),
    }
}
