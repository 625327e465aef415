//! The `Idempotency-Key` header.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Request};

use crate::{Options, SettingsError};

pub(crate) static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Writes the caller's key, or keeps the request's own, or makes one.
pub(crate) fn attach<B>(request: &mut Request<B>) -> Result<Arc<str>, SettingsError> {
    let given = request
        .extensions()
        .get::<Options>()
        .and_then(|options| options.idempotency_key.as_deref());
    let key = match given {
        Some(key) => key.to_owned(),
        None if let Some(own) =
            request.headers().get(&IDEMPOTENCY_KEY).filter(|key| !key.is_empty()) =>
        {
            return Ok(String::from_utf8_lossy(own.as_bytes()).into());
        }
        // The IETF draft wants a quoted string, and servers that predate it take any text.
        None => format!("\"{:032x}\"", rand::random::<u128>()),
    };
    let invalid = |problem| SettingsError::new("idempotency_key", problem);
    let is_printable =
        !key.trim().is_empty() && key.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let value = HeaderValue::try_from(&key).ok().filter(|_| is_printable);
    let value = value.ok_or_else(|| invalid("must be printable ASCII, and not blank"))?;
    let inserted = request.headers_mut().try_insert(&IDEMPOTENCY_KEY, value);
    inserted
        .map(|_| key.into())
        .map_err(|_| invalid("does not fit, as the request has too many headers"))
}
