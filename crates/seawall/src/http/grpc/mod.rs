//! gRPC's rules, for the protocols in [`crate::http`].

mod refusal;
mod status;
pub(crate) mod timeout;

use http::{HeaderMap, HeaderName};

pub(crate) use self::refusal::{forbid_retry, refusal, status_headers, with_status};
pub(crate) use self::status::{ABORTED, is_conflict, method_exists, status_code, verdict};

static PREVIOUS_ATTEMPTS: HeaderName = HeaderName::from_static("grpc-previous-rpc-attempts");

/// gRPC-Web is left out: its status is in the body.
#[inline]
pub(crate) fn is_content_type(content_type: &[u8]) -> bool {
    matches!(content_type.strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

/// The `package.Service/Method` of a path that has that shape. No other path becomes a name.
pub(crate) fn method(path: &str) -> Option<&str> {
    let name = path.strip_prefix('/')?;
    let (service, method) = name.split_once('/')?;
    let is_identifier = |part: &str| {
        !part.is_empty()
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.'))
    };
    (is_identifier(service) && is_identifier(method)).then_some(name)
}

/// Whether `body` is exactly one length-prefixed message, as that of a unary call is.
pub(crate) fn is_one_message(body: &[u8]) -> bool {
    let Some(([_, length @ ..], message)) = body.split_first_chunk::<5>() else { return false };
    u32::try_from(message.len()) == Ok(u32::from_be_bytes(*length))
}

pub(crate) fn write_previous_attempts(headers: &mut HeaderMap, attempts: u32) {
    if attempts > 0 {
        let _ = headers.try_insert(&PREVIOUS_ATTEMPTS, attempts.into());
    }
}
