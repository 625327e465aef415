//! Verdicts on the errors of sockets, hyper, h2 and tonic.

use std::io;

use h2::Reason;
use seawall_core::{Effect, Turnover, Verdict};

use crate::Error;
use crate::cause::{self, Dyn};

/// The request was at fault and never left, as with a bad URL or a bad certificate.
const UNSENDABLE: Verdict = Verdict::NEUTRAL.with_effect(Effect::NotApplied);

/// What connectors say when the caller's own set-up is wrong. hyper-util, hyper-rustls and tonic
/// keep these error types private, and TLS is the user's choice, so the text is all that can be read.
const CALLERS_FAULT: [&str; 7] = [
    "certificate",
    "invalid url",
    "missing destination host",
    "missing scheme",
    "proxy authorization required",
    "unsupported scheme",
    "without tls enabled",
];

/// What hyper says of a request that a closed connection would not even take into its queue. Only
/// this text tells it from a cancelled request that may have left.
const NEVER_QUEUED: &str = "connection was not ready";

/// Classifies by the first transport error among the causes. `None` if there is none.
///
/// Only the first counts: a deeper one may belong to another call, whose failure broke this
/// request's body.
pub(crate) fn classify(error: &Dyn) -> Option<Verdict> {
    cause::chain(error).find_map(|link| {
        if let Some(error) = link.downcast_ref::<Error>() {
            Some(error.verdict().with_effect(Effect::Unknown))
        } else if is_connect(link) {
            Some(connect(link))
        } else if let Some(hyper) = link.downcast_ref::<hyper::Error>() {
            Some(exchange(hyper))
        } else if let Some(h2) = link.downcast_ref::<h2::Error>() {
            Some(stream(h2))
        } else if link.is::<io::Error>() {
            socket(link)
        } else {
            timer(link)
        }
    })
}

pub(crate) fn is_connect(error: &Dyn) -> bool {
    #[cfg(feature = "tonic")]
    if error.is::<tonic::ConnectError>() {
        return true;
    }
    let legacy = error.downcast_ref::<hyper_util::client::legacy::Error>();
    legacy.is_some_and(hyper_util::client::legacy::Error::is_connect)
}

/// A connection that was never made sent nothing. That is worth another try unless it is known
/// to be the caller's fault.
fn connect(error: &Dyn) -> Verdict {
    let is_callers_fault = |link: &Dyn| {
        let text = link.to_string().to_ascii_lowercase();
        let is_bad_input = |io: &io::Error| io.kind() == io::ErrorKind::InvalidInput;
        CALLERS_FAULT.iter().any(|words| text.contains(words))
            || link.downcast_ref().is_some_and(is_bad_input)
    };
    if cause::chain(error).any(is_callers_fault) { UNSENDABLE } else { Verdict::UNSENT }
}

fn exchange(error: &hyper::Error) -> Verdict {
    let cause = std::error::Error::source(error);
    if error.is_user() || error.is_body_write_aborted() {
        Verdict::NEUTRAL
    } else if error.is_canceled() && cause.is_some_and(Dyn::is::<hyper::Error>) {
        // HTTP/1 gives this for a request that was still queued when its connection broke.
        Verdict::UNSENT
    } else if error.is_canceled() && cause.is_some_and(|cause| cause.to_string() == NEVER_QUEUED) {
        Verdict::turned_over(Turnover::Closed).with_effect(Effect::NotApplied)
    } else if error.is_canceled() || error.is_closed() {
        // On HTTP/2 the request's head may already have left, so this proves nothing.
        Verdict::turned_over(Turnover::Closed)
    } else if error.is_incomplete_message() || error.is_timeout() {
        Verdict::TRANSIENT
    } else {
        cause.and_then(classify).unwrap_or(Verdict::PERMANENT)
    }
}

fn stream(error: &h2::Error) -> Verdict {
    if !error.is_remote() {
        return error.get_io().and_then(|io| socket(io)).unwrap_or(Verdict::PERMANENT);
    }
    match error.reason() {
        Some(Reason::REFUSED_STREAM) if error.is_reset() => Verdict::turned_over(Turnover::Refused),
        // A stream beyond a GOAWAY's last id was not processed (RFC 9113, section 8.7). But hyper
        // gives the same error for a request whose head it has just sent, so this is no proof.
        Some(Reason::NO_ERROR) if error.is_go_away() => Verdict::turned_over(Turnover::GoAway),
        _ => Verdict::TRANSIENT,
    }
}

/// An I/O error of no telling kind may wrap one that does tell.
fn socket(error: &Dyn) -> Option<Verdict> {
    use io::ErrorKind as Kind;
    let io = error.downcast_ref::<io::Error>()?;
    match io.kind() {
        Kind::BrokenPipe
        | Kind::ConnectionAborted
        | Kind::ConnectionRefused
        | Kind::ConnectionReset
        | Kind::HostUnreachable
        | Kind::NetworkDown
        | Kind::NetworkUnreachable
        | Kind::NotConnected
        | Kind::TimedOut
        | Kind::UnexpectedEof => Some(Verdict::TRANSIENT),
        _ => io.get_ref().and_then(|inner| classify(inner)).or(Some(Verdict::PERMANENT)),
    }
}

/// tonic enforces `grpc-timeout` itself, and often beats our timer to it.
#[cfg_attr(not(feature = "tonic"), expect(unused_variables))]
fn timer(error: &Dyn) -> Option<Verdict> {
    #[cfg(feature = "tonic")]
    if error.is::<tonic::TimeoutExpired>() {
        let mut verdict = Verdict::TRANSIENT;
        verdict.expired = true;
        return Some(verdict);
    }
    None
}
