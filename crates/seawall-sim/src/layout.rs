//! Where the subject stands between the callers and the dependency.

use std::sync::Arc;

use http::header::RETRY_AFTER;
use http::{Request, Response};
use parking_lot::Mutex;
use seawall::Body;
use tower::ServiceExt;

use crate::clock::Clock;
use crate::trace::Cause;
use crate::traffic::Plan;
use crate::{Endpoint, Needs, Subject};

/// Where the subject stands. A number is how many copies share the traffic, each with its own state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    /// Clients that call the dependency.
    Clients(usize),
    /// Servers whose handlers call the dependency through a client.
    Handlers(usize),
    /// A server whose handler calls the dependency for the bad calls only, and serves the rest itself.
    OneRouteCallsOut,
    /// The dependency's own server.
    Server,
    /// Clients, and the dependency's server.
    Both(usize),
    /// So many hops in a row, each but the first made by the handler of a server.
    Chain { clients: usize, hops: usize },
}

/// What a layout is built from.
pub(crate) struct Parts<'s> {
    pub(crate) subject: &'s dyn Subject,
    pub(crate) needs: Needs,
    pub(crate) plan: Arc<Plan>,
    pub(crate) clock: Clock,
    pub(crate) handler_failures: Arc<Mutex<Vec<(f64, Cause)>>>,
}

impl Parts<'_> {
    /// The endpoints that callers call.
    pub(crate) fn build(&mut self, layout: Layout, backend: Endpoint) -> Vec<Endpoint> {
        match layout {
            Layout::Clients(clients) => self.clients(clients, &backend),
            Layout::Handlers(servers) => {
                (0..servers).map(|_| self.proxy(backend.clone())).collect()
            }
            Layout::OneRouteCallsOut => {
                let client = self.client(backend.clone());
                let (relay, plan) = (self.relay(client), self.plan.clone());
                let routes = tower::service_fn(move |request: Request<Body>| {
                    let calls_out = plan.job_of(&request).is_some_and(|job| job.is_bad);
                    if calls_out { &relay } else { &backend }.clone().oneshot(request)
                });
                vec![self.server(Endpoint::new(routes))]
            }
            Layout::Server => vec![self.server(backend)],
            Layout::Both(clients) => {
                let server = over_the_wire(self.server(backend));
                self.clients(clients, &server)
            }
            Layout::Chain { clients, hops } => {
                let first = (1..hops).fold(backend, |next, _| over_the_wire(self.proxy(next)));
                self.clients(clients, &first)
            }
        }
    }

    fn clients(&mut self, count: usize, server: &Endpoint) -> Vec<Endpoint> {
        (0..count).map(|_| self.client(server.clone())).collect()
    }

    fn client(&mut self, server: Endpoint) -> Endpoint {
        // Clients that shared a seed would retry in step.
        self.needs.seed = self.needs.seed.wrapping_add(1 << 32);
        self.subject.client(server, self.needs)
    }

    /// A server that learns each request's operation from its route, and nothing from its sender.
    fn server(&self, handler: Endpoint) -> Endpoint {
        let plan = self.plan.clone();
        let route = move |mut request: Request<Body>| {
            request.extensions_mut().clear();
            if let Some(operation) = plan.job_of(&request).and_then(|job| job.operation()) {
                request.extensions_mut().insert(operation);
            }
            request
        };
        Endpoint::new(self.subject.server(handler, self.needs).map_request(route))
    }

    /// A server whose handler calls `next` through a client.
    fn proxy(&mut self, next: Endpoint) -> Endpoint {
        let client = self.client(next);
        self.server(self.relay(client))
    }

    /// A handler that passes on the next hop's status, hint and body, or 502 if it gives no answer.
    fn relay(&self, next: Endpoint) -> Endpoint {
        let (plan, clock, failures) =
            (self.plan.clone(), self.clock, self.handler_failures.clone());
        Endpoint::new(tower::service_fn(move |request: Request<Body>| {
            let (job, next, failures) = (plan.job_of(&request), next.clone(), failures.clone());
            async move {
                let onward = job.ok_or("no such job")?.request().body(Body::empty())?;
                let response = match next.oneshot(onward).await {
                    Ok(response) => response,
                    Err(error) => {
                        failures.lock().push((clock.now(), Cause::of_error(&error)));
                        return Ok(Response::builder().status(502).body(Body::empty())?);
                    }
                };
                if response.status() != 200 {
                    failures.lock().push((clock.now(), Cause::of_response(&response)));
                }
                let mut answer = Response::builder().status(response.status());
                if let Some(hint) = response.headers().get(RETRY_AFTER) {
                    answer = answer.header(RETRY_AFTER, hint);
                }
                Ok(answer.body(response.into_body())?)
            }
        }))
    }
}

/// Lets only what a network carries pass: no task-local state, and no extensions on the response.
fn over_the_wire(server: Endpoint) -> Endpoint {
    Endpoint::new(tower::service_fn(move |request: Request<Body>| {
        let server = server.clone();
        async move {
            // A set aborts its task when dropped, as a server drops the call of a client that has left.
            let mut exchange = tokio::task::JoinSet::new();
            exchange.spawn(server.oneshot(request));
            let mut response = exchange.join_all().await.pop().ok_or("the exchange was lost")??;
            response.extensions_mut().clear();
            Ok(response)
        }
    }))
}
