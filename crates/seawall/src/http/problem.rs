//! A refusal in the form that a Seawall server sends it.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use seawall_core::Effect;

use crate::Body;

static EFFECT: HeaderName = HeaderName::from_static("seawall-effect");

/// A response of problem details (RFC 9457), like those that the server stack sends.
#[must_use]
pub fn problem(status: StatusCode, detail: &str, effect: Effect) -> Response<Body> {
    let mut json = format!(
        r#"{{"type":"about:blank","title":"{}","status":{},"detail":""#,
        status.canonical_reason().unwrap_or_default(),
        status.as_u16(),
    );
    for c in detail.chars() {
        match c {
            '"' | '\\' | '\0'..='\x1f' => json += &format!("\\u{:04x}", u32::from(c)),
            _ => json.push(c),
        }
    }
    json += &format!(r#"","effect":"{}"}}"#, effect.as_str());
    let mut response = Response::new(Body::from(json));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    state_effect(headers, effect);
    response
}

/// Says in the `seawall-effect` header whether the request that is being refused took effect.
pub fn state_effect(headers: &mut HeaderMap, effect: Effect) {
    // Without the header a caller assumes nothing, so a map that is full loses no safety.
    let _ = headers.try_insert(&EFFECT, HeaderValue::from_static(effect.as_str()));
}

/// What a response's `seawall-effect` header says.
#[must_use]
pub fn stated_effect(headers: &HeaderMap) -> Option<Effect> {
    let stated = headers.get(&EFFECT)?;
    [Effect::NotApplied, Effect::Unknown, Effect::Applied]
        .into_iter()
        .find(|effect| stated == effect.as_str())
}
