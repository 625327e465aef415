//! The header that tells a caller that a fallback answered.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::Degraded;

static DEGRADED: HeaderName = HeaderName::from_static("seawall-degraded");

/// Adds a structured-field item (RFC 9651), such as `"cache";reason=timeout`.
pub(crate) fn write(headers: &mut HeaderMap, degraded: &Degraded) {
    let plain = |c| if matches!(c, ' '..='~') && !matches!(c, '"' | '\\') { c } else { '_' };
    let rung: String = degraded.rung.chars().map(plain).collect();
    if let Ok(value) =
        HeaderValue::try_from(format!("\"{rung}\";reason={}", degraded.reason.as_str()))
    {
        let _ = headers.try_append(&DEGRADED, value);
    }
}
