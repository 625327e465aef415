//! Routes for probes and operators. None of them changes anything.

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use seawall::Seawall;
use seawall::ops::Probes;

/// `/livez`, which always answers 200, and `/readyz`, which answers 200 or 503 with its findings.
///
/// ```
/// let wall = seawall::Seawall::default();
/// let admin: axum::Router = seawall_axum::health(wall.probes()).merge(seawall_axum::status(&wall));
/// ```
pub fn health<S: Clone + Send + Sync + 'static>(probes: Probes) -> Router<S> {
    let readyz = move || async move {
        let readiness = probes.readiness().await;
        let status =
            if readiness.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        (status, Json(readiness))
    };
    Router::new().route("/livez", get("ok\n")).route("/readyz", get(readyz))
}

/// `/status`: the [snapshot](Seawall::snapshot) as JSON. It names hosts and partitions, so serve
/// it on a port that only operators reach.
pub fn status<S: Clone + Send + Sync + 'static>(wall: &Seawall) -> Router<S> {
    let wall = wall.clone();
    Router::new().route("/status", get(move || async move { Json(wall.snapshot()) }))
}
