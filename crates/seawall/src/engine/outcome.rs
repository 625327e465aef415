//! A result with its verdict.

use std::ops::ControlFlow;
use std::task::Poll;

use seawall_core::Verdict;

use super::Entry;
use crate::protocol::Protocol;
use crate::{Error, ErrorKind};

/// How an attempt ended, classified once for every stage.
#[derive(Debug)]
pub struct Outcome<Res> {
    pub(crate) result: Result<Res, Error>,
    pub(crate) verdict: Verdict,
    /// How many times the dependency was sent the request for it. An inner layer may have
    /// refused it, or retried it.
    pub(crate) attempts: u32,
}

impl<Res> Outcome<Res> {
    pub(crate) fn failed(error: Error) -> Self {
        Self { verdict: error.verdict(), attempts: error.attempts(), result: Err(error) }
    }

    pub(crate) fn kind<P: Protocol<Req, Response = Res>, Req>(&self, protocol: &P) -> ErrorKind {
        self.result.as_ref().map_or_else(Error::kind, |response| protocol.failure_kind(response))
    }

    /// As a stage's answer in place of the request going further in.
    pub(crate) fn into_answer(self) -> Entry<Res> {
        Poll::Ready(ControlFlow::Break(Box::new(self)))
    }
}
