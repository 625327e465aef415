//! The headers in which a server says when an exhausted quota is renewed.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

use super::retry::{decimal, seconds, text, until, until_date};

/// For each quota, the header that says how much is left and the one that says when it is renewed.
const SPELLINGS: [(&str, &str); 6] = [
    // GitLab, and early drafts of the IETF field.
    ("ratelimit-remaining", "ratelimit-reset"),
    // Discord, which also sends the next spelling but is more exact in this one.
    ("x-ratelimit-remaining", "x-ratelimit-reset-after"),
    // GitHub, and most others.
    ("x-ratelimit-remaining", "x-ratelimit-reset"),
    // Okta.
    ("x-rate-limit-remaining", "x-rate-limit-reset"),
    // OpenAI.
    ("x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"),
    ("x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"),
];

/// Nobody asks for a wait of thirty years, so a number above this is a Unix time.
const UNIX_SECONDS: f64 = 1e9;
const UNIX_MILLIS: f64 = 1e12;

/// What the headers say of one quota.
struct Quota {
    remaining: Option<f64>,
    reset: Duration,
}

/// Whether some quota is used up, and the server says when it is renewed.
pub(crate) fn is_exhausted(headers: &HeaderMap) -> bool {
    quotas(headers).any(|quota| quota.remaining == Some(0.0))
}

/// The time until every exhausted quota is renewed. One that has something left did not cause the
/// refusal, and its reset may be an hour away.
pub(crate) fn reset(headers: &HeaderMap) -> Option<Duration> {
    let exhausted = quotas(headers).filter(|quota| quota.remaining.is_none_or(|left| left == 0.0));
    exhausted.map(|quota| quota.reset).max()
}

fn quotas(headers: &HeaderMap) -> impl Iterator<Item = Quota> {
    let value = |name| text(headers.get(name)?);
    let spelled = SPELLINGS.into_iter().filter_map(move |(remaining, reset)| {
        let reset = time_left(value(reset)?, headers)?;
        Some(Quota { remaining: value(remaining).and_then(decimal), reset })
    });
    spelled.chain(headers.get_all("ratelimit").iter().filter_map(text).flat_map(standard))
}

/// The IETF `RateLimit` field: `"day";r=0;t=30`, or `limit=9, remaining=0, reset=30` in older drafts.
fn standard(line: &str) -> Vec<Quota> {
    use sfv::{ListEntry, Parser};

    let quota = |remaining: Option<&sfv::BareItem>, reset: Option<&sfv::BareItem>| {
        let number = |item: &sfv::BareItem| u64::try_from(item.as_integer()?).ok();
        let remaining = remaining.and_then(number).map(|left| left as f64);
        Some(Quota { remaining, reset: Duration::from_secs(number(reset?)?) })
    };
    fn item(entry: &ListEntry) -> Option<&sfv::Item> {
        if let ListEntry::Item(item) = entry { Some(item) } else { None }
    }
    if let Ok(policies) = Parser::new(line).parse::<sfv::List>() {
        let parameters = policies.iter().filter_map(item).map(|policy| &policy.params);
        return parameters.filter_map(|stated| quota(stated.get("r"), stated.get("t"))).collect();
    }
    let members = Parser::new(line).parse::<sfv::Dictionary>().unwrap_or_default();
    let member = |name: &str| Some(&item(members.get(name)?)?.bare_item);
    quota(member("remaining"), member("reset")).into_iter().collect()
}

/// Reads seconds left, a Unix time, a date, or a duration such as `6m0s`.
fn time_left(value: &str, headers: &HeaderMap) -> Option<Duration> {
    let unix = |since_epoch| {
        let time = SystemTime::UNIX_EPOCH.checked_add(seconds(since_epoch));
        Some(time.map_or(Duration::MAX, |time| until(time, headers)))
    };
    match decimal(value) {
        Some(number) if number >= UNIX_MILLIS => unix(number / 1000.0),
        Some(number) if number >= UNIX_SECONDS => unix(number),
        Some(number) => Some(seconds(number)),
        None => until_date(value, headers)
            .or_else(|| Some(until(humantime::parse_rfc3339(value).ok()?, headers)))
            // humantime panics on a sum that only just overflows, which needs a longer text.
            .or_else(|| {
                humantime::parse_duration(Some(value).filter(|value| value.len() <= 16)?).ok()
            }),
    }
}
