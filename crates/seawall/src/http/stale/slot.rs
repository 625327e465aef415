//! Decides which responses are kept, and who may be served them.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::{self, AGE, CONNECTION, HOST, VARY};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use seawall_core::Time;

use super::freshness::{Directives, Freshness};
use super::store::{Copy, CopyKey, Store};
use super::witness::CredentialCheck;
use crate::event::EventKind;
use crate::http::headers::degraded::DEGRADED;
use crate::protocol::CacheSlot;
use crate::state::{KeyRef, KeyState};
use crate::{Body, ErrorKind, Options, clock};

const NEGOTIATION: [HeaderName; 4] =
    [header::ACCEPT, header::ACCEPT_CHARSET, header::ACCEPT_ENCODING, header::ACCEPT_LANGUAGE];

/// Cookies, and the fields that belong to one connection (RFC 9111, section 3.1).
const NEVER_KEPT: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-connection",
    "set-cookie",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// The request's slot in the dependency's stale cache, unless the request must bypass the cache.
#[cold]
pub(in crate::http) fn cache_slot<B: http_body::Body>(
    request: &mut Request<B>,
    state: &KeyRef,
) -> Option<Box<dyn CacheSlot<Response<Body>>>> {
    let settings = &state.settings().fallback;
    let stale_for = settings.stale_for?;
    if !request.method().is_safe() {
        return Some(Box::new(Write(state.clone(), request.uri().clone())));
    }
    let directives = Directives::of(request.headers())?;
    let is_plain_get = request.method() == Method::GET && request.body().is_end_stream();
    if !is_plain_get || directives.has("no-store") {
        return None;
    }
    let may_recall = !directives.has("no-cache");
    let grace =
        directives.seconds("stale-if-error").map_or(stale_for, |asked| asked.min(stale_for));

    let scope = request.extensions().get::<Options>().and_then(|options| options.scope.clone());
    let check = match (&scope, settings.public) {
        (None, false) => Some(CredentialCheck::begin(request, state.effective.own_header.clone())?),
        _ => None,
    };
    let host = request.headers().get(HOST).map(|host| host.as_bytes().to_vec());
    let owner = [scope.map(String::into_bytes), state.partition().map(Vec::from), host];
    Some(Box::new(Read {
        copy_key: CopyKey {
            generation: store(state).generation(request.uri())?,
            owner,
            is_public: settings.public,
            variant: None,
        },
        state: state.clone(),
        uri: request.uri().clone(),
        headers: request.headers().clone(),
        check,
        grace: may_recall.then_some(grace),
        sent: clock::now(),
    }))
}

fn store(state: &KeyState) -> &Store {
    let create = || Box::new(Store::new(state.settings().fallback.stale_bytes)) as _;
    let store = state.common().stale.get_or_init(create).downcast_ref();
    store.unwrap_or_else(|| unreachable!("only HTTP keeps stale copies in a dependency"))
}

/// A write that succeeds outdates the copies of its URL (RFC 9111, section 4.4).
struct Write(KeyRef, Uri);

impl CacheSlot<Response<Body>> for Write {
    fn keep(self: Box<Self>, response: &mut Response<Body>) {
        if response.status().as_u16() < 400 {
            store(&self.0).forget(&self.1);
        }
    }

    fn recall(&self, _: ErrorKind) -> Option<(Response<Body>, Duration)> {
        None
    }
}

struct Read {
    state: KeyRef,
    copy_key: CopyKey,
    uri: Uri,
    headers: HeaderMap,
    /// Set unless the user has said whose the response is.
    check: Option<Arc<CredentialCheck>>,
    /// How long past its freshness a copy may be. `None` if the request will take no copy.
    grace: Option<Duration>,
    sent: Time,
}

impl Read {
    fn was_personal(&self) -> bool {
        self.check.as_ref().is_some_and(|check| check.was_personal.load(Relaxed))
    }

    /// The cache keys for a response that has `Vary`, and for one that does not.
    fn keys(&self) -> [CopyKey; 2] {
        let mut variant = Vec::new();
        for name in NEGOTIATION {
            self.headers.get_all(name).iter().for_each(|value| variant.extend(value.as_bytes()));
            variant.push(b'\n');
        }
        [CopyKey { variant: Some(variant), ..self.copy_key.clone() }, self.copy_key.clone()]
    }

    /// All of the copy but its body. `None` if the response may not be kept.
    fn head_of_copy(&self, headers: &HeaderMap) -> Option<Copy> {
        let (now, is_scoped) = (clock::now(), self.copy_key.owner[0].is_some());
        let stale_for = self.state.settings().fallback.stale_for?;
        let freshness = Freshness::of(headers, stale_for, is_scoped, now.since(self.sent))?;
        let varies = names_in(headers, &VARY)?.into_iter().map(|name| {
            let values = self.headers.get_all(&name).iter().filter_map(detached).collect();
            (name, values)
        });
        let of_connection = names_in(headers, &CONNECTION)?;
        let kept = headers
            .iter()
            .filter(|(name, _)| {
                !NEVER_KEPT.contains(&name.as_str()) && !of_connection.contains(name)
            })
            .filter_map(|(name, value)| Some((name.clone(), detached(value)?)));
        let (headers, varies) = (kept.collect(), varies.collect());
        Some(Copy { headers, body: bytes::Bytes::new(), varies, arrived: now, freshness })
    }
}

impl CacheSlot<Response<Body>> for Read {
    fn keep(self: Box<Self>, response: &mut Response<Body>) {
        let store = store(&self.state);
        match response.status() {
            _ if response.headers().contains_key(&DEGRADED) || self.was_personal() => return,
            // It is the answer of some other URL, such as a maintenance page.
            _ if response.extensions().get::<crate::http::Redirected>().is_some() => return,
            StatusCode::NOT_MODIFIED | StatusCode::PARTIAL_CONTENT => return,
            StatusCode::GONE => return store.forget(&self.uri),
            StatusCode::NOT_FOUND if self.copy_key.owner[0].is_none() => {
                return store.forget(&self.uri);
            }
            _ => {}
        }
        if self.check.as_ref().is_some_and(|check| !check.was_seen.load(Relaxed)) {
            return self.state.emit(EventKind::StaleUnwitnessed);
        }
        let [varied, plain] = self.keys();
        let copy =
            (response.status() == StatusCode::OK).then(|| self.head_of_copy(response.headers()));
        let Some(copy) = copy.flatten() else {
            // Any other answer is newer than the copy, which must not come back in its place.
            return [varied, plain].into_iter().for_each(|copy_key| store.remove(copy_key));
        };
        let (copy_key, other) =
            if copy.varies.is_empty() { (plain, varied) } else { (varied, plain) };
        store.remove(other);
        let state = self.state.clone();
        let on_whole = move |body| self::store(&state).insert(copy_key, Copy { body, ..copy });
        let limit = self.state.settings().fallback.stale_max_body;
        *response.body_mut() = mem::take(response.body_mut()).copied(limit, on_whole);
    }

    fn recall(&self, failure: ErrorKind) -> Option<(Response<Body>, Duration)> {
        let grace = self.grace.filter(|_| !self.was_personal())?;
        let matches = |copy: &Arc<Copy>| {
            copy.varies.iter().all(|(name, values)| self.headers.get_all(name).iter().eq(values))
        };
        let mut copies =
            self.keys().into_iter().filter_map(|copy_key| store(&self.state).get(copy_key));
        let copy = copies.find(matches)?;
        let Freshness { initial_age, fresh_until, usable_until } = copy.freshness;
        let age = initial_age.saturating_add(clock::now().since(copy.arrived));
        if age > usable_until.min(fresh_until.saturating_add(grace)) {
            return None;
        }

        let mut response = Response::new(Body::from(copy.body.clone()));
        *response.headers_mut() = copy.headers.clone();
        // Rounded up, so that a copy never looks new.
        let seconds = age.as_secs() + u64::from(age.subsec_nanos() > 0 || age.is_zero());
        let ttl = i128::from(fresh_until.as_secs()) - i128::from(seconds);
        let how = match failure {
            ErrorKind::HttpStatus(status) => format!("fwd=stale; fwd-status={status}"),
            kind if kind.is_refusal() => "hit".to_owned(),
            _ => "fwd=stale".to_owned(),
        };
        let status = HeaderValue::try_from(format!("seawall; {how}; ttl={ttl}")).ok()?;
        response.headers_mut().try_insert(AGE, seconds.into()).ok()?;
        response.headers_mut().try_append(header::CACHE_STATUS, status).ok()?;
        Some((response, age))
    }
}

/// The header names that a list-valued header gives. `None` for `*` or what cannot be read.
fn names_in(headers: &HeaderMap, list: &HeaderName) -> Option<Vec<HeaderName>> {
    let members =
        headers.get_all(list).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    let members = members.map(<[u8]>::trim_ascii).filter(|member| !member.is_empty());
    members.map(|member| HeaderName::from_bytes(member).ok().filter(|name| name != "*")).collect()
}

/// Copies a header value, because the one that hyper gives keeps the connection's whole read buffer
/// alive.
fn detached(value: &HeaderValue) -> Option<HeaderValue> {
    HeaderValue::from_bytes(value.as_bytes()).ok()
}
