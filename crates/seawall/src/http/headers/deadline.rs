//! The headers that carry the time left.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Request};
use seawall_core::settings::HeaderFormat;

use crate::http::grpc::timeout::{self, GRPC_TIMEOUT};
use crate::policy::Effective;
use crate::protocol::{AttemptInfo, Requested};

static CONNECT_TIMEOUT: HeaderName = HeaderName::from_static("connect-timeout-ms");
static ENVOY_TIMEOUT: HeaderName = HeaderName::from_static("x-envoy-expected-rq-timeout-ms");

/// Says that the deadline is renewed by progress, so that a server need not cut a moving transfer.
static RENEWABLE: HeaderName = HeaderName::from_static("seawall-deadline");

/// A request extension that names the user's own deadline header, so that inner layers can update
/// it.
#[derive(Clone)]
struct OwnHeader(HeaderName, HeaderFormat);

/// The time that the headers of an inbound request allow. Malformed ones are ignored.
pub(crate) fn read_inbound(headers: &HeaderMap, effective: &Effective) -> Requested {
    let least = |a: Option<Duration>, b: Option<Duration>| a.into_iter().chain(b).min();
    let connect = read(headers, &CONNECT_TIMEOUT, HeaderFormat::Millis);
    // To Envoy, zero means no timeout.
    let envoy = read(headers, &ENVOY_TIMEOUT, HeaderFormat::Millis).filter(|time| !time.is_zero());
    let own = read_outbound(headers, effective);
    Requested { fixed: least(own.fixed, connect), after_upload: envoy, ..own }
}

/// The time that a request already allows in a header that we would write.
#[inline]
pub(crate) fn read_outbound(headers: &HeaderMap, effective: &Effective) -> Requested {
    let grpc = read(headers, &GRPC_TIMEOUT, HeaderFormat::Grpc);
    let format = effective.settings.deadline.format;
    let own = effective.own_header.as_ref().and_then(|name| read(headers, name, format));
    match grpc.into_iter().chain(own).min() {
        Some(time) if headers.contains_key(&RENEWABLE) => {
            Requested { renewable: Some(time), ..Requested::default() }
        }
        fixed => Requested { fixed, ..Requested::default() },
    }
}

/// The timeout that the caller gave to tonic's `Request::set_timeout`, as opposed to one that came
/// from further up and is only being forwarded.
#[cfg(feature = "tonic")]
pub(crate) fn own_timeout<B>(request: &Request<B>) -> Option<Duration> {
    let value = request.headers().get(&GRPC_TIMEOUT).filter(|value| !value.is_sensitive())?;
    request.extensions().get::<tonic::GrpcMethod<'static>>()?;
    timeout::decode(value.as_bytes())
}

/// Marks a served request's timeout as its caller's, in case the handler forwards the metadata.
/// The mark is the value's sensitive flag, because that is all that a copy of the value keeps.
pub(crate) fn mark_as_inherited(headers: &mut HeaderMap) {
    if let Some(value) = headers.get_mut(&GRPC_TIMEOUT) {
        value.set_sensitive(true);
    }
}

/// Replaces the deadline header. `false` if too little time is left to express.
#[inline]
pub(crate) fn write<B>(request: &mut Request<B>, attempt: AttemptInfo<'_>, is_grpc: bool) -> bool {
    let Some(effective) = attempt.effective else {
        return attempt.remaining.is_none_or(|remaining| refresh(request, remaining));
    };
    let headers = request.headers_mut();
    // Any gRPC server enforces the header to the letter, so an upload of unknown length must not
    // be given a deadline that its progress would have renewed.
    let is_open_ended = is_grpc
        && attempt.is_renewable
        && attempt.is_uploading
        && !headers.contains_key(&RENEWABLE);
    let remaining = if is_open_ended { attempt.fixed } else { attempt.remaining };
    if !effective.settings.deadline.propagate {
        for name in effective.own_header.iter().chain([&GRPC_TIMEOUT, &RENEWABLE]) {
            headers.remove(name);
        }
        return true;
    }
    let Some(remaining) = remaining else { return true };
    if attempt.is_renewable && !is_open_ended {
        let _ = headers.try_insert(&RENEWABLE, HeaderValue::from_static("renewable"));
    } else {
        headers.remove(&RENEWABLE);
    }
    match &effective.own_header {
        Some(name) if !is_grpc => {
            let own = OwnHeader(name.clone(), effective.settings.deadline.format);
            request.extensions_mut().insert(own);
            refresh(request, remaining)
        }
        _ => set(headers, GRPC_TIMEOUT.clone(), HeaderFormat::Grpc, remaining),
    }
}

/// Brings up to date the headers that a deadline layer has written.
fn refresh<B>(request: &mut Request<B>, remaining: Duration) -> bool {
    let own = request.extensions().get::<OwnHeader>().cloned();
    let headers = request.headers_mut();
    let grpc = headers
        .contains_key(&GRPC_TIMEOUT)
        .then(|| OwnHeader(GRPC_TIMEOUT.clone(), HeaderFormat::Grpc));
    grpc.into_iter().chain(own).all(|OwnHeader(name, format)| {
        let remaining =
            read(headers, &name, format).map_or(remaining, |stated| stated.min(remaining));
        set(headers, name, format, remaining)
    })
}

#[inline]
fn read(headers: &HeaderMap, name: &HeaderName, format: HeaderFormat) -> Option<Duration> {
    let decode = |value: &HeaderValue| match format {
        HeaderFormat::Millis => {
            timeout::digits(value.as_bytes().trim_ascii()).map(Duration::from_millis)
        }
        _ => timeout::decode(value.as_bytes().trim_ascii()),
    };
    headers.get_all(name).iter().filter_map(decode).min()
}

#[inline]
fn set(
    headers: &mut HeaderMap,
    name: HeaderName,
    format: HeaderFormat,
    remaining: Duration,
) -> bool {
    let value = match format {
        // A zero would read as no limit to some peers.
        HeaderFormat::Millis => u64::try_from(remaining.as_millis())
            .ok()
            .filter(|&millis| millis > 0)
            .map(HeaderValue::from),
        _ => timeout::encode(remaining),
    };
    let Some(mut value) = value else { return false };
    // It differs on every call, so HPACK should not index it. This also marks it as inherited.
    value.set_sensitive(true);
    // A map with no room for one more header goes without it.
    let _ = headers.try_insert(name, value);
    true
}
