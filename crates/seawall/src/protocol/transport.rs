//! Verdicts on the errors of sockets, hyper, h2 and tonic.

use std::io;

use h2::Reason;
use seawall_core::{Effect, Verdict};

use crate::Error;
use crate::cause::{self, Dyn};

/// The request was at fault and never left, as with a bad URL or a bad certificate.
const UNSENDABLE: Verdict = Verdict::NEUTRAL.with_effect(Effect::NotApplied);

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

fn is_connect(error: &Dyn) -> bool {
    #[cfg(feature = "tonic")]
    if error.is::<tonic::ConnectError>() {
        return true;
    }
    let legacy = error.downcast_ref::<hyper_util::client::legacy::Error>();
    legacy.is_some_and(hyper_util::client::legacy::Error::is_connect)
}

fn connect(error: &Dyn) -> Verdict {
    if cause::find::<tokio::time::error::Elapsed>(error).is_some() {
        return Verdict::UNSENT;
    }
    match cause::innermost_io(error).map(io::Error::kind) {
        // rustls reports a bad certificate as invalid data. A bad URL has no I/O cause of its own.
        None
        | Some(io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::Other) => {
            UNSENDABLE
        }
        Some(_) => Verdict::UNSENT,
    }
}

fn exchange(error: &hyper::Error) -> Verdict {
    if error.is_user() || error.is_body_write_aborted() {
        return Verdict::NEUTRAL;
    }
    // Cancellation proves that nothing was sent on HTTP/1 only, and hyper-util repeats those
    // requests itself.
    if error.is_incomplete_message()
        || error.is_canceled()
        || error.is_closed()
        || error.is_timeout()
    {
        return Verdict::TRANSIENT;
    }
    std::error::Error::source(error).and_then(classify).unwrap_or(Verdict::PERMANENT)
}

fn stream(error: &h2::Error) -> Verdict {
    let refused = error.is_reset() && error.reason() == Some(Reason::REFUSED_STREAM);
    // h2 gives a GOAWAY as the error only of streams beyond its last id (RFC 9113, section 8.7).
    if error.is_remote() && (refused || error.is_go_away()) {
        Verdict::UNSENT
    } else if error.is_remote() {
        Verdict::TRANSIENT
    } else {
        error.get_io().and_then(|io| socket(io)).unwrap_or(Verdict::PERMANENT)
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
