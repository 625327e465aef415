//! Runs a message's handler, and works out how much its error says about the message.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use seawall::deadline::Deadline;
use seawall::{BoxError, Effect, Error, ErrorKind, attempts_on_this_thread};
use tokio::time::timeout;
use tower::{Service, ServiceExt};

use super::Failure;
use crate::text::{chain, explain};

/// Gives `message` to `handler`, which has `limit` to become ready and to finish. The calls that it
/// makes inherit that deadline.
pub(super) async fn handle<S, M>(
    mut handler: S,
    message: M,
    limit: Duration,
) -> Result<S::Response, Failure>
where
    S: Service<M, Error: Into<BoxError>>,
{
    let mut effect = Effect::NotApplied;
    let handling = async {
        let not_ready = |error: S::Error| {
            Failure::not_tried(format!("the handler was not ready: {}", explain(&*error.into())))
        };
        handler.ready().await.map_err(not_ready)?;
        effect = Effect::Unknown;
        let mut sent_before = Some(attempts_on_this_thread());
        let mut answer = pin!(handler.call(message));
        poll_fn(|cx| {
            let polled = answer.as_mut().poll(cx);
            // Only in its first poll can it be seen that the handler has waited for nothing and sent nothing.
            let has_done_nothing = sent_before.take() == Some(attempts_on_this_thread());
            polled.map_err(|error| classify::<S>(error.into(), has_done_nothing))
        })
        .await
    };
    let timed = timeout(limit, Deadline::after(limit).scope(handling)).await;
    timed.unwrap_or_else(|_| {
        Err(Failure::new(
            effect,
            format!("the handler took longer than the outbox's `timeout` of {limit:?}"),
        ))
    })
}

/// A handler's own account is believed. An error that it passes on from a call speaks only for that
/// call, since the handler may have done other work, unless it is seen to have done nothing.
fn classify<S>(error: BoxError, has_done_nothing: bool) -> Failure {
    let error = match error.downcast::<Error>() {
        Ok(error) => *error,
        Err(other) => return stated(&*other).unwrap_or_else(|| Failure::unknown(other)),
    };
    let is_handlers_own = error.was_returned_by::<S>().is_none()
        && error.dependency().is_none()
        && error.kind() == ErrorKind::Failed;
    let is_whole_story =
        error.was_returned_by::<S>() == Some(true) || error.kind().is_refusal() && has_done_nothing;
    match stated(&error) {
        // A stack around the handler may have made other attempts, which went further.
        Some(failure) if error.attempts() <= 1 && error.rungs().len() == 0 => failure,
        _ if is_handlers_own && !error.verdict().transient => Failure::of_call(error).finally(),
        _ if is_handlers_own || is_whole_story => Failure::of_call(error),
        _ => {
            let wait = error.retry_after().unwrap_or_default();
            Failure::unknown(error).retry_after(wait)
        }
    }
}

/// The [`Failure`] that a handler returned, even if a layer around it has wrapped it.
fn stated(error: &(dyn std::error::Error + 'static)) -> Option<Failure> {
    chain(error).find_map(|error| error.downcast_ref()).cloned()
}
