//! The headers that carry the time left.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Request};
use seawall_core::settings::HeaderFormat;

use crate::grpc::timeout::{self, GRPC_TIMEOUT};
use crate::policy::Effective;
use crate::protocol::Stamp;

static CONNECT_TIMEOUT: HeaderName = HeaderName::from_static("connect-timeout-ms");
static ENVOY_TIMEOUT: HeaderName = HeaderName::from_static("x-envoy-expected-rq-timeout-ms");

/// Tells the layers further in which header of the user's to keep fresh.
#[derive(Clone)]
struct OwnHeader(HeaderName, HeaderFormat);

/// The least time that any header of an inbound request allows. Malformed ones are ignored.
pub(crate) fn read_inbound(headers: &HeaderMap, effective: &Effective) -> Option<Duration> {
    let connect = read(headers, &CONNECT_TIMEOUT, HeaderFormat::Millis);
    // To Envoy, zero means no timeout.
    let envoy = read(headers, &ENVOY_TIMEOUT, HeaderFormat::Millis).filter(|time| !time.is_zero());
    [read_outbound(headers, effective), connect, envoy].into_iter().flatten().min()
}

/// The time that a request already allows in a header that we would write.
#[inline]
pub(crate) fn read_outbound(headers: &HeaderMap, effective: &Effective) -> Option<Duration> {
    let grpc = read(headers, &GRPC_TIMEOUT, HeaderFormat::Grpc);
    let Some(name) = &effective.own_header else { return grpc };
    grpc.into_iter().chain(read(headers, name, effective.settings.deadline.format)).min()
}

/// Replaces the deadline header. `false` if too little time is left to express.
#[inline]
pub(crate) fn write<B>(request: &mut Request<B>, stamp: Stamp<'_>, is_grpc: bool) -> bool {
    let Some(remaining) = stamp.remaining else { return true };
    match stamp.effective {
        Some(effective) if !effective.settings.deadline.propagate => {
            for name in effective.own_header.iter().chain([&GRPC_TIMEOUT]) {
                request.headers_mut().remove(name);
            }
            true
        }
        Some(Effective { own_header: Some(name), settings, .. }) if !is_grpc => {
            request.extensions_mut().insert(OwnHeader(name.clone(), settings.deadline.format));
            refresh(request, remaining)
        }
        Some(_) => set(request.headers_mut(), GRPC_TIMEOUT.clone(), HeaderFormat::Grpc, remaining),
        None => refresh(request, remaining),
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
    // A map with no room for one more header goes without it.
    value.map(|value| headers.try_insert(name, value)).is_some()
}
