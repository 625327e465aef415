//! Converts between reqwest's errors and Seawall's.

use std::error::Error as StdError;
use std::{io, iter};

use http::{Extensions, HeaderMap};
use seawall::{BoxError, Effect, Error, ErrorKind, SettingsError, Turnover, Verdict};

/// Makes an error of a response whose status is 400 or above.
///
/// Prefer it to reqwest's method of the same name, whose error keeps only the status. This one
/// keeps the [report](seawall::Report) and the server's hint as well, so that an enclosing call
/// treats a 404 as an answer and a 503 as a failure that has already been retried.
///
/// ```
/// use seawall_reqwest::{error_for_status, response_error};
///
/// async fn stock(catalog: &seawall_reqwest::Client) -> Result<u32, seawall::Error> {
///     let response = catalog.get("http://catalog/stock").send().await.and_then(error_for_status)?;
///     response.json().await.map_err(response_error)
/// }
/// ```
///
/// # Errors
/// One of the kind [`ErrorKind::HttpStatus`].
pub fn error_for_status(response: reqwest::Response) -> Result<reqwest::Response, Error> {
    if response.status().as_u16() < 400 {
        return Ok(response);
    }
    Err(Error::for_status(response.status(), response.headers(), response.extensions()))
}

/// Turns an error from reading a response into Seawall's, so that a handler can use `?` on both.
///
/// If the deadline passed or the connection broke in the body, this is the error that says so.
/// An error status gets that status's own verdict, but reqwest's error no longer has the count of
/// attempts; [`error_for_status`] keeps it.
///
/// ```
/// async fn stock(catalog: &seawall_reqwest::Client) -> Result<u32, seawall::Error> {
///     let response = catalog.get("http://catalog/stock").send().await?;
///     response.json().await.map_err(seawall_reqwest::response_error)
/// }
/// ```
#[must_use]
pub fn response_error(error: reqwest::Error) -> Error {
    if let Some(status) = error.status() {
        return Error::for_status(status, &HeaderMap::new(), &Extensions::new());
    }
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
    let error = error.without_url();
    let usual = seawall::http::verdict_on_error(&error);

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
        // A GOAWAY is evidence about the last hop only, and an earlier one may have applied the
        // request.
        let mut verdict = verdict.with_effect(Effect::Unknown);
        verdict.turnover = verdict.turnover.map(|_| Turnover::Closed);
        Error::new(error, verdict)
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
