//! An HTTP request as a letter, and what of it may be stored.

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderName, Request, Uri};
use seawall::{Body, BoxError, Effect, Error, Options};
use serde::{Deserialize, Serialize};

use super::{Letter, LetterState, NewLetter, Outbox, OutboxError};
use crate::text::{digest, explain, storable};
use crate::wire::{Headers, IDEMPOTENCY_KEY};

/// The headers that say what a write means, and cannot be a credential.
const ALWAYS_STORED: [&str; 17] = [
    "accept",
    "accept-charset",
    "accept-language",
    "content-digest",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-md5",
    "content-range",
    "content-type",
    "host",
    "idempotency-key",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "prefer",
    "user-agent",
];

/// The headers that belong to one connection, which a delivery makes anew.
const OF_ONE_CONNECTION: [&str; 4] = ["connection", "expect", "keep-alive", "transfer-encoding"];

/// A request extension that names where a stored request is going, in place of its host and port.
/// Each destination has its own share of a worker, so one that hangs does not hold up the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination(pub String);

/// Part of the stored format.
#[derive(Serialize, Deserialize)]
struct StoredRequest<'a> {
    method: &'a str,
    uri: &'a str,
    headers: Headers,
    body: &'a [u8],
    operation: Option<&'a str>,
    /// The dependency is known to honour the letter's key.
    is_keyed: bool,
}

impl Outbox {
    /// `failure` is that of the tries that have been made, if the request has been tried.
    pub(crate) async fn letter_of_request(
        &self,
        request: Request<Body>,
        failure: Option<&Error>,
    ) -> Result<NewLetter, OutboxError> {
        let unstorable = |error: BoxError| OutboxError::Unstorable(error);
        let (mut head, mut body) = request.into_parts();
        let options = head.extensions.remove::<Options>().unwrap_or_default();
        let declared = options.declared();
        let key = failure.map_or(declared.idempotency_key, Error::idempotency_key);
        if let Some(key) = key {
            let value = key.try_into().map_err(|error| unstorable(Box::new(error)))?;
            head.headers
                .try_insert(&IDEMPOTENCY_KEY, value)
                .map_err(|full| unstorable(full.into()))?;
        }
        let omits_credential = self.check_storable(&head)?;
        let body = body.peek(self.settings.max_payload).await;
        let stored = StoredRequest {
            method: head.method.as_str(),
            uri: &without_userinfo(&head.uri),
            headers: Headers::of(&head.headers, |name| self.stores(name)),
            body: &body.map_err(|error| unstorable(error.into()))?.ok_or(OutboxError::TooLarge)?,
            operation: failure.map_or(declared.operation, Error::operation),
            is_keyed: key.is_some(),
        };
        let payload = postcard::to_stdvec(&stored).map_err(|error| unstorable(error.into()))?;

        let random = format!("{:032x}", rand::random::<u128>());
        let mut identity =
            vec![self.queue().as_bytes(), key.unwrap_or(&random).as_bytes(), &payload];
        identity.extend(declared.scope.map(str::as_bytes));
        // What is left out may be all that tells two callers' requests apart, so these never merge.
        identity.extend(omits_credential.then_some(random.as_bytes()));

        let is_declared = key.is_some() || declared.is_idempotent || head.method.is_idempotent();
        let is_repeatable = failure.map_or(is_declared, Error::is_repeatable);
        let is_unsent = failure.is_none_or(|failure| failure.effect() == Effect::NotApplied);
        let wait = failure.and_then(Error::retry_after).unwrap_or_default();
        Ok(NewLetter {
            id: digest(&identity),
            key: storable(key.unwrap_or(&random)),
            destination: storable(&destination(&head)),
            state: if is_repeatable || is_unsent {
                LetterState::Pending
            } else {
                LetterState::Review
            },
            is_repeatable,
            cause: failure.map(|failure| storable(&explain(failure))).unwrap_or_default(),
            wait: wait.min(self.settings.backoff.max),
            payload,
        })
    }

    fn stores(&self, name: &HeaderName) -> bool {
        let is_listed =
            ALWAYS_STORED.contains(&name.as_str()) || self.settings.headers.contains(name);
        is_listed && !self.settings.worker_headers.contains(name)
    }

    /// Refuses a request whose delivery would lack a part, or whose letter might hold a secret.
    /// Returns whether it has a part that is left for the worker to add.
    fn check_storable(&self, head: &Parts) -> Result<bool, OutboxError> {
        let unstorable = |problem: &str| Err(OutboxError::Unstorable(problem.into()));
        if seawall::http::is_grpc(&head.method, &head.headers) {
            return unstorable("it is a gRPC call; store its content as a `Message`");
        }
        let pairs = head.uri.query().into_iter().flat_map(|query| query.split('&'));
        let mut names = pairs.filter_map(|pair| pair.split('=').next());
        if names.any(|name| !name.is_empty() && !self.settings.query.iter().any(|ok| ok == name)) {
            return unstorable(
                "its query may hold a credential; list its parameters in the outbox's `query`",
            );
        }
        let matters = |name: &&HeaderName| {
            !seawall::http::is_harmless_header(name) && !OF_ONE_CONNECTION.contains(&name.as_str())
        };
        // A client turns a URL's user and password into this header.
        let authorization = AUTHORIZATION;
        let in_url = userinfo(&head.uri).map(|_| &authorization);
        let left_out = head.headers.keys().filter(|name| !self.stores(name)).filter(matters);
        let left_out: Vec<_> = left_out.chain(in_url).collect();
        match left_out.iter().find(|name| !self.settings.worker_headers.contains(name)) {
            Some(&lost) => Err(OutboxError::LostHeader(lost.clone())),
            None => Ok(!left_out.is_empty()),
        }
    }
}

fn userinfo(uri: &Uri) -> Option<&str> {
    Some(uri.authority()?.as_str().rsplit_once('@')?.0)
}

fn without_userinfo(uri: &Uri) -> String {
    match userinfo(uri) {
        Some(userinfo) => uri.to_string().replacen(&format!("{userinfo}@"), "", 1),
        None => uri.to_string(),
    }
}

fn destination(head: &Parts) -> String {
    match (head.extensions.get(), head.uri.authority()) {
        (Some(Destination(name)), _) => name.clone(),
        (None, Some(authority)) => {
            authority.as_str().rsplit('@').next().unwrap_or_default().to_ascii_lowercase()
        }
        (None, None) => String::new(),
    }
}

/// The request that a letter holds, as it will be delivered.
///
/// # Errors
/// If it holds a message.
pub fn decode_request(letter: &Letter) -> Result<Request<Body>, BoxError> {
    decode(&letter.payload, letter.is_repeatable)
}

pub(super) fn decode(payload: &[u8], is_repeatable: bool) -> Result<Request<Body>, BoxError> {
    let StoredRequest { method, uri, headers, body, operation, is_keyed } =
        postcard::from_bytes(payload)?;
    let headers = headers.restore()?;
    let mut options = operation
        .into_iter()
        .fold(Options::new(), |options, name| options.operation(name.to_owned()));
    if let Some(key) = headers.get(&IDEMPOTENCY_KEY).filter(|_| is_keyed) {
        options = options.idempotency_key(key.to_str()?);
    } else if is_repeatable {
        options = options.idempotent();
    }
    let mut request = Request::builder()
        .method(method)
        .uri(uri)
        .extension(options)
        .body(Bytes::copy_from_slice(body).into())?;
    *request.headers_mut() = headers;
    Ok(request)
}
