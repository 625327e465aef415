//! A streaming reverse proxy over any client. It has no failure policy of its own.

use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use futures_util::FutureExt;
use http::header::{CONNECTION, CONTENT_TYPE, HOST, TE, UPGRADE};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use seawall::ops::Shutdown;
use seawall::{Body, BoxError, Effect, Error, Report, Verdict};
use seawall_durable::Receipt;
use tower::{Service, ServiceExt, service_fn};

/// A client that speaks HTTP/2 for gRPC, and HTTP/1.1 for the rest.
pub fn client(
    connect_timeout: Option<Duration>,
) -> impl Service<Request<Body>, Response = Response<Incoming>, Error = legacy::Error, Future: Send>
+ Clone
+ Send
+ Sync {
    let mut builder = Client::builder(TokioExecutor::new());
    let http1 = crate::hyper_client_with(builder.pool_timer(TokioTimer::new()), connect_timeout);
    let http2 = crate::hyper_client_with(builder.http2_only(true), connect_timeout);
    service_fn(move |request: Request<Body>| {
        if request.version() == Version::HTTP_2 { &http2 } else { &http1 }.request(request)
    })
}

/// Sends every request to `upstream` through `client`.
pub fn router<S, B>(upstream: Uri, client: S) -> Router
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
    B: hyper::body::Body<Error: Into<BoxError>> + Send + 'static,
{
    Router::new().fallback(move |mut request: axum::extract::Request| async move {
        let receipt = request.extensions().get::<Receipt>().cloned();
        let downstream = request.extensions_mut().remove::<OnUpgrade>();
        let shutdown = request.extensions_mut().remove::<Shutdown>();
        if readdress(&mut request, &upstream).is_err() {
            receipt.inspect(Receipt::not_applied);
            return StatusCode::BAD_REQUEST.into_response();
        }
        let result = client.oneshot(request.map(Body::new)).await.map_err(as_error);
        let effect = result
            .as_ref()
            .map_or_else(Error::effect, |response| Report::of(response.extensions()).effect);
        match receipt {
            Some(receipt) if effect == Effect::NotApplied => receipt.not_applied(),
            Some(receipt) if result.is_err() => receipt.unknown(),
            _ => {}
        }
        result
            .map(|response| pass_back(response.map(Body::new), downstream, shutdown))
            .into_response()
    })
}

fn as_error(error: impl Into<BoxError>) -> Error {
    error
        .into()
        .downcast()
        .map_or_else(|other| Error::new(other, Verdict::PERMANENT), |error| *error)
}

fn readdress<B>(request: &mut Request<B>, upstream: &Uri) -> Result<(), BoxError> {
    let is_grpc = request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));
    if let Some(authority) = request.uri().authority().filter(|_| !is_grpc) {
        let host = HeaderValue::try_from(authority.as_str())?;
        request.headers_mut().try_entry(HOST)?.or_try_insert(host)?;
    }
    let target = request.uri().path_and_query().map_or("/", PathAndQuery::as_str);
    let mut uri = upstream.clone().into_parts();
    uri.path_and_query =
        Some(format!("{}{target}", upstream.path().trim_end_matches('/')).try_into()?);
    *request.uri_mut() = Uri::from_parts(uri)?;
    if !is_grpc {
        *request.version_mut() = Version::HTTP_11;
    }
    drop_hop_by_hop(request.headers_mut());
    Ok(())
}

fn pass_back(
    mut response: Response<Body>,
    downstream: Option<OnUpgrade>,
    shutdown: Option<Shutdown>,
) -> axum::response::Response {
    if let (StatusCode::SWITCHING_PROTOCOLS, Some(downstream)) = (response.status(), downstream) {
        let (upstream, held) =
            (hyper::upgrade::on(&mut response), shutdown.as_ref().map(Shutdown::hold));
        tokio::spawn(tunnel(downstream, upstream).inspect(|_| drop(held)));
    }
    drop_hop_by_hop(response.headers_mut());
    *response.version_mut() = Version::default();
    response.map(axum::body::Body::new)
}

async fn tunnel(downstream: OnUpgrade, upstream: OnUpgrade) -> Result<(u64, u64), BoxError> {
    let (downstream, upstream) = tokio::try_join!(downstream, upstream)?;
    Ok(tokio::io::copy_bidirectional(&mut TokioIo::new(downstream), &mut TokioIo::new(upstream))
        .await?)
}

/// These describe one connection (RFC 9110, section 7.6.1). An upgrade and `TE` are offered again.
fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(','));
    let listed: Vec<_> = listed.map(|name| name.trim().to_ascii_lowercase()).collect();
    let names =
        listed.iter().map(String::as_str).chain(["connection", "keep-alive", "proxy-connection"]);
    for name in names.filter(|name| *name != UPGRADE && *name != TE) {
        headers.remove(name);
    }
    if headers.contains_key(UPGRADE) && listed.iter().any(|name| name == "upgrade") {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    }
}
