//! Converts between reqwest's requests and responses and those of `http`.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use http::{Extensions, Request, Response};
use http_body::Body as _;
use http_body_util::BodyExt;
use reqwest::{ResponseBuilderExt, Url};
use seawall::{Body, Error, Options, Report};

use crate::error;

/// Saves the transport from parsing the URL again.
#[derive(Clone)]
struct ParsedUrl(Arc<Url>);

pub(crate) fn from_reqwest_request(
    mut request: reqwest::Request,
    url: Arc<Url>,
    extensions: Extensions,
) -> Result<Request<Body>, Error> {
    let timeout = request.timeout().copied();
    let body = request.body_mut().take().map_or_else(Body::empty, from_reqwest_body);
    let mut request = Request::try_from(request).map_err(error::bad_request)?.map(|_| body);
    let carried = request.extensions_mut();
    carried.extend(extensions);
    carried.insert(ParsedUrl(url));
    if let Some(timeout) = timeout {
        let options = carried.get_or_insert_default::<Options>();
        *options = mem::take(options).timeout(timeout);
    }
    Ok(request)
}

/// Also gives the body back, if reqwest has only been given a copy of its bytes.
pub(crate) fn to_reqwest_request(
    request: Request<Body>,
) -> Result<(reqwest::Request, Option<Body>), Error> {
    let (parts, body) = request.into_parts();
    let url = match parts.extensions.get() {
        // A layer may have changed the URI since.
        Some(ParsedUrl(url)) if parts.uri == url.as_str() => Url::clone(url),
        _ => Url::parse(&parts.uri.to_string())
            .map_err(|problem| error::unbuildable("request", &problem))?,
    };
    let mut request = reqwest::Request::new(parts.method, url);
    *request.version_mut() = parts.version;
    *request.headers_mut() = parts.headers;
    let (given, kept) = match body.as_bytes() {
        // A body in memory is passed as bytes, because reqwest does not follow a 307 or 308 with a
        // stream.
        Some(bytes) => (bytes.clone().into(), Some(body)),
        None => (to_reqwest_body(body), None),
    };
    *request.body_mut() = Some(given);
    Ok((request, kept))
}

/// Keeps the URL as the extension that reqwest reads it back from.
pub(crate) fn from_reqwest_response(response: reqwest::Response) -> Response<Body> {
    let url = response.url().clone();
    let mut response = Response::from(response).map(Body::new);
    let extensions = response.extensions_mut();
    *extensions = with_url(mem::take(extensions), url);
    response
}

pub(crate) fn to_reqwest_response(mut response: Response<Body>, asked: &Url) -> reqwest::Response {
    if Report::of(response.extensions()).degraded.is_some() {
        // A fallback's answer has a URL of its own only if it came from a transport.
        let own =
            mem::replace(response.extensions_mut(), with_url(Extensions::new(), asked.clone()));
        response.extensions_mut().extend(own);
    }
    response.map(to_reqwest_body).into()
}

fn with_url(extensions: Extensions, url: Url) -> Extensions {
    let mut builder = Response::builder();
    if let Some(held) = builder.extensions_mut() {
        *held = extensions;
    }
    builder.url(url).extensions_mut().map(mem::take).unwrap_or_default()
}

fn from_reqwest_body(mut body: reqwest::Body) -> Body {
    if body.as_bytes().is_none() {
        return Body::new(body);
    }
    // A body in memory is one frame, ready at once, and this takes it with no copy.
    match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default().into(),
        _ => Body::empty(),
    }
}

fn to_reqwest_body(body: Body) -> reqwest::Body {
    match body.as_bytes() {
        Some(bytes) => bytes.clone().into(),
        None => reqwest::Body::wrap(body.map_err(error::for_reqwest)),
    }
}
