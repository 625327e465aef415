//! Which idempotency keys are accepted.

use http::HeaderMap;

use super::Refusal;
use crate::wire::IDEMPOTENCY_KEY;

/// Reads the request's one key. The IETF draft quotes a key and Stripe does not, so a quoted key
/// and the same key unquoted are one.
pub(super) fn read_key(headers: &HeaderMap) -> Result<String, Refusal> {
    let mut values = headers.get_all(&IDEMPOTENCY_KEY).iter();
    let value = values.next().ok_or(Refusal::MissingKey)?;
    let text =
        value.to_str().ok().filter(|_| values.next().is_none()).ok_or(Refusal::BadKey)?.trim();
    let key = if text.starts_with('"') {
        let item: sfv::Item = sfv::Parser::new(text).parse().map_err(|_| Refusal::BadKey)?;
        item.bare_item.as_string().ok_or(Refusal::BadKey)?.as_str().to_owned()
    } else {
        text.to_owned()
    };
    check_key(&key).map(|()| key)
}

pub(super) fn check_key(key: &str) -> Result<(), Refusal> {
    let is_valid =
        (1..=255).contains(&key.len()) && key.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_valid { Ok(()) } else { Err(Refusal::BadKey) }
}
