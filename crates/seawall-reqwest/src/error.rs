//! Between reqwest's errors and Seawall's.

use std::error::Error as StdError;
use std::{io, iter};

use http::Request;
use seawall::http::Http;
use seawall::types::Protocol;
use seawall::{Body, BoxError, Effect, Error, ErrorKind, SettingsError, Verdict};

/// Turns an error from reading a response into Seawall's, so that a handler can use `?` on both.
///
/// If the deadline passed or the connection broke in the body, this is the error that says so.
///
/// ```
/// async fn stock(catalog: &seawall_reqwest::Client) -> Result<u32, seawall::Error> {
///     let response = catalog.get("http://catalog/stock").send().await?;
///     response.json().await.map_err(seawall_reqwest::response_error)
/// }
/// ```
#[must_use]
pub fn response_error(error: reqwest::Error) -> Error {
    let ours = causes(&error).find_map(|cause| cause.downcast_ref::<Error>()).cloned();
    ours.unwrap_or_else(|| Error::new(error.without_url(), Verdict::PERMANENT))
}

/// Classifies the failure of one attempt.
#[cold]
pub(crate) fn of_attempt(error: reqwest::Error, may_have_redirected: bool) -> Error {
    if error.is_builder() && !may_have_redirected {
        return bad_request(error);
    }
    // The URL would reach any log that prints the chain of causes.
    let judged = Protocol::<Request<Body>>::judge_error(&Http::new(), error.without_url().into());
    let usual = judged.verdict();
    let error = match judged.into_cause::<reqwest::Error>() {
        Ok(error) => error,
        Err(judged) => return judged,
    };

    // `is_connect` alone is also true when another call's connect error broke this one's body.
    let was_connecting = usual.effect == Effect::NotApplied && error.is_connect();
    let verdict = if was_connecting && (error.is_timeout() || error.is_dns()) {
        Verdict::UNSENT
    } else if error.is_builder() || error.is_redirect() {
        Verdict::NEUTRAL
    } else if error.is_timeout() && usual == Verdict::PERMANENT {
        // One of reqwest's own timers, which the user has set.
        Verdict::TRANSIENT
    } else {
        usual
    };
    if may_have_redirected {
        Error::new(error, verdict.with_effect(Effect::Unknown))
    } else if was_connecting && error.is_timeout() {
        Error::connect_timeout(error)
    } else {
        Error::new(error, verdict)
    }
}

#[cold]
pub(crate) fn bad_request(error: reqwest::Error) -> Error {
    unbuildable("request", &error.without_url())
}

#[cold]
pub(crate) fn bad_client(error: reqwest::Error) -> Error {
    unbuildable("client", &error.without_url())
}

/// reqwest's own text is only "builder error". The problem is at the end of the chain.
pub(crate) fn unbuildable(what: &str, error: &(dyn StdError + 'static)) -> Error {
    let problem = causes(error).last().unwrap_or(error);
    SettingsError::new(what, format!("cannot be built: {problem}")).into()
}

/// A body's error, in a form for which `reqwest::Error::is_timeout` gives the right answer.
#[cold]
pub(crate) fn for_reqwest(error: Error) -> BoxError {
    /// `io::Error` hides the error that it wraps from `source()`, but not that error's own source.
    #[derive(Debug, thiserror::Error)]
    #[error("timed out")]
    struct TimedOut(#[source] Error);

    match error.kind() {
        ErrorKind::Timeout(_) => io::Error::new(io::ErrorKind::TimedOut, TimedOut(error)).into(),
        _ => error.into(),
    }
}

fn causes<'e>(
    error: &'e (dyn StdError + 'static),
) -> impl Iterator<Item = &'e (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}
