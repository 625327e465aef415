//! The grammar of `grpc-timeout`: one to eight digits and a unit.

use std::time::Duration;

use http::{HeaderName, HeaderValue};

pub(crate) static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

const MAX_DIGITS: usize = 8;
const MAX_COUNT: u64 = 99_999_999;

/// Each unit's letter and length in nanoseconds, finest first.
const UNITS: [(u8, u64); 6] = [
    (b'n', 1),
    (b'u', 1_000),
    (b'm', 1_000_000),
    (b'S', 1_000_000_000),
    (b'M', 60_000_000_000),
    (b'H', 3_600_000_000_000),
];

/// Values beyond five centuries saturate.
pub(crate) fn decode(value: &[u8]) -> Option<Duration> {
    let (letter, count) = value.split_last().filter(|(_, count)| count.len() <= MAX_DIGITS)?;
    let (_, unit) = UNITS.iter().find(|(unit, _)| unit == letter)?;
    Some(Duration::from_nanos(digits(count)?.saturating_mul(*unit)))
}

/// Rounds down, in the finest unit that fits. `None` for zero, which the grammar cannot say.
#[inline]
pub(crate) fn encode(timeout: Duration) -> Option<HeaderValue> {
    let nanos = u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX);
    let (letter, unit) =
        UNITS.into_iter().find(|(_, unit)| nanos / unit <= MAX_COUNT && nanos > 0)?;
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(nanos / unit).as_bytes();
    let mut value = [letter; MAX_DIGITS + 1];
    value[..digits.len()].copy_from_slice(digits);
    HeaderValue::from_bytes(&value[..=digits.len()]).ok()
}

/// A run of ASCII digits, saturating. Rust's own parser would also take a sign.
pub(crate) fn digits(text: &[u8]) -> Option<u64> {
    let append = |number: u64, byte: &u8| {
        byte.is_ascii_digit()
            .then(|| number.saturating_mul(10).saturating_add(u64::from(byte - b'0')))
    };
    text.iter().try_fold(0, append).filter(|_| !text.is_empty())
}
