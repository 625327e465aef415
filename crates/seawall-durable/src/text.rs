//! The ids and the explanations that are stored.

use std::error::Error;
use std::iter;

use sha2::{Digest, Sha256};

/// The most characters of a cause, a note or a name that are stored.
const MAX_TEXT: usize = 1000;

/// The most bytes of an error response that are quoted in a cause.
const MAX_QUOTE: usize = 200;

/// The most errors of a chain that are read. It ends a chain that loops.
const MAX_CHAIN: usize = 16;

/// 160 bits of SHA-256 in hex. Each part's length is hashed too, so parts cannot run together.
pub(crate) fn digest(parts: &[&[u8]]) -> String {
    let add = |hash: Sha256, part: &&[u8]| {
        hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    };
    hex::encode(&parts.iter().fold(Sha256::new(), add).finalize()[..20])
}

/// Shortens text, and replaces the zero byte, which PostgreSQL's text cannot hold.
pub(crate) fn storable(text: &str) -> String {
    let end = text.char_indices().nth(MAX_TEXT).map_or(text.len(), |(at, _)| at);
    text[..end].replace('\0', "\u{fffd}")
}

/// An error and its sources, outermost first.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source()).take(MAX_CHAIN)
}

/// What an error and its sources say, without repeating what one quotes of the next.
pub(crate) fn explain(error: &(dyn Error + 'static)) -> String {
    let mut parts: Vec<String> = Vec::new();
    for text in chain(error).map(ToString::to_string) {
        if !parts.iter().any(|part| part.contains(&text)) {
            parts.push(text);
        }
    }
    without_url_secrets(&parts.join(": "))
}

/// Adds the start of an error response's body to a cause, if it is text.
pub(crate) fn quoting(cause: String, body: &[u8]) -> String {
    let start = &body[..body.len().min(MAX_QUOTE)];
    match start.utf8_chunks().next().map(|chunk| chunk.valid().trim()) {
        Some(quote) if quote.len() > 1 => format!("{cause}: {}", without_url_secrets(quote)),
        _ => cause,
    }
}

/// Errors quote URLs, whose user information and query often hold a credential.
fn without_url_secrets(text: &str) -> String {
    let clean = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
        let rest = rest.split('?').next().unwrap_or_default();
        let host = rest.rfind('@').map_or(0, |at| at + 1);
        format!("{scheme}://{}", &rest[host..])
    };
    text.split(' ').map(clean).collect::<Vec<_>>().join(" ")
}
