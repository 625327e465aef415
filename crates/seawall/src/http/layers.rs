//! The HTTP and server constructors of the layers.

use std::time::Duration;

use http::Request;

use super::{Http, Inbound};
use crate::{BulkheadLayer, CircuitLayer, DeadlineLayer, FallbackLayer, Ladder, RetryLayer};

impl RetryLayer<Http> {
    /// For an HTTP or gRPC client. A server never retries its own handler.
    pub fn http() -> Self {
        Self::new(Http::new())
    }
}

impl DeadlineLayer<Http> {
    /// For an HTTP or gRPC client.
    pub fn http(timeout: Duration) -> Self {
        Self::new(Http::new(), timeout)
    }
}

impl DeadlineLayer<Inbound> {
    /// For a server. A caller's deadline can shorten `timeout`, and the handler's calls inherit it.
    pub fn server(timeout: Duration) -> Self {
        Self::new(Inbound::new(), timeout)
    }
}

impl CircuitLayer<Http> {
    /// For an HTTP or gRPC client.
    pub fn http() -> Self {
        Self::new(Http::new())
    }
}

impl CircuitLayer<Inbound> {
    /// For a server, with a circuit for each matched path or gRPC method.
    pub fn server() -> Self {
        Self::new(Inbound::new())
    }
}

impl BulkheadLayer<Http> {
    /// For an HTTP or gRPC client.
    pub fn http(limit: u32) -> Self {
        Self::new(Http::new(), limit)
    }
}

impl BulkheadLayer<Inbound> {
    /// For a server, with one limit for every route that it is mounted on.
    pub fn server(limit: u32) -> Self {
        Self::new(Inbound::new(), limit)
    }
}

impl<B: 'static> FallbackLayer<Http, Request<B>> {
    /// For an HTTP or gRPC client.
    pub fn http(ladder: Ladder<Http, Request<B>>) -> Self {
        Self::new(Http::new(), ladder)
    }
}

impl<B: 'static> FallbackLayer<Inbound, Request<B>> {
    /// For a server, to answer when its handler fails.
    pub fn server(ladder: Ladder<Inbound, Request<B>>) -> Self {
        Self::new(Inbound::new(), ladder)
    }
}
