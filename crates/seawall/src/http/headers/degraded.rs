//! The header that tells a caller that a fallback answered.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::Degraded;

pub(crate) static DEGRADED: HeaderName = HeaderName::from_static("seawall-degraded");

/// Adds a structured-field item (RFC 9651), such as `"cache";reason=timeout;age=12`.
pub(crate) fn write(headers: &mut HeaderMap, degraded: &Degraded) {
    let plain = |c| if matches!(c, ' '..='~') && !matches!(c, '"' | '\\') { c } else { '_' };
    let rung: String = degraded.rung.chars().map(plain).collect();
    let age = degraded.age.map(|age| format!(";age={}", age.as_secs())).unwrap_or_default();
    if let Ok(value) =
        HeaderValue::try_from(format!("\"{rung}\";reason={}{age}", degraded.reason.as_str()))
    {
        let _ = headers.try_append(&DEGRADED, value);
    }
}
