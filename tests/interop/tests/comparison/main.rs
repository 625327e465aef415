//! Compares Seawall with no policy, against healthy servers that retire their connections.
//!
//! Each test starts one server, and sends the same traffic to it through each client, with Seawall
//! and without. [`tally`] has the rules that Seawall must keep. `docs/interop.md` has the results.

#![cfg(unix)]

mod application;
mod clients;
mod servers;
mod tally;
mod traffic;

use seawall_tests::prelude::*;

use self::clients::{Client, Kind, Library};
use self::servers::{Habit, Protocol, Server};
use self::tally::Tally;
use self::traffic::{Run, Shape};

/// Sends each kind of call, in each shape, through each client that the server can talk to.
async fn compare_all(server: Server) {
    let mut runs = Vec::new();
    for &library in server.protocol.libraries() {
        let cells = library.kinds().iter().flat_map(|&kind| {
            [Shape::OneAtATime, Shape::Bursts, Shape::Steady].map(|shape| (kind, shape))
        });
        let pairs = cells.map(|(kind, shape)| compare(&server, library, kind, shape));
        runs.extend(join_all(pairs).await.into_iter().flatten());
    }
    Tally::check(server, &runs).await;
}

/// Sends the same traffic without Seawall and with it. Each side has connections of its own.
async fn compare(server: &Server, library: Library, kind: Kind, shape: Shape) -> [Run; 2] {
    let bare = Client::bare(library, server);
    let protected = Client::protected(library, server).await;
    tokio::join!(shape.send(bare, kind, server), shape.send(protected, kind, server)).into()
}

macro_rules! matrix {
    ($($name:ident: $start:ident($($argument:expr),*);)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs other programs and a minute; run .ci/interop"]
        async fn $name() {
            compare_all(Server::$start($($argument),*).await).await;
        }
    )*};
}

matrix! {
    nginx_with_limits_over_http1: nginx(Protocol::Http1, Habit::Limits);
    nginx_with_limits_over_http2: nginx(Protocol::Http2, Habit::Limits);
    nginx_reloading_over_http1: nginx(Protocol::Http1, Habit::Reloads);
    nginx_reloading_over_http2: nginx(Protocol::Http2, Habit::Reloads);
    haproxy_with_limits_over_http1: haproxy(Protocol::Http1, Habit::Limits);
    haproxy_with_limits_over_http2: haproxy(Protocol::Http2, Habit::Limits);
    haproxy_reloading_over_http1: haproxy(Protocol::Http1, Habit::Reloads);
    haproxy_reloading_over_http2: haproxy(Protocol::Http2, Habit::Reloads);
    hyper_draining_over_http1: hyper(Protocol::Http1, ms(50));
    hyper_draining_over_http2: hyper(Protocol::Http2, ms(50));
    tonic_with_a_connection_age: tonic();
    grpcio_with_a_connection_age: grpcio();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs nginx; run .ci/interop"]
async fn stock_nginx_over_http2_loses_none_of_5000_reads() {
    let server = Server::nginx(Protocol::Http2, Habit::Stock).await;
    let runs = compare(&server, Library::Reqwest, Kind::Read, Shape::Calls(5000)).await;
    Tally::check(server, &runs).await;
}

async fn write_16000_times_to_tonic() -> Tally {
    let server = Server::tonic().await;
    let runs = compare(&server, Library::Tonic, Kind::Write, Shape::Calls(16_000)).await;
    Tally::check(server, &runs).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "is slow; run .ci/interop"]
async fn tonics_connection_age_repeats_and_misreports_none_of_16000_writes() {
    write_16000_times_to_tonic().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "usually fails: when a write to its socket fails, h2 leaves the last GOAWAY unread"]
async fn shortfall_tonics_connection_age_fails_under_one_in_a_thousand_of_16000_writes() {
    let protected = write_16000_times_to_tonic().await;
    assert!(protected.unknown < 16, "{} failed", protected.unknown);
}

/// hyper can report a GOAWAY for a request that it has just sent. That takes its two tasks running
/// at the same moment, which more threads make likelier.
#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
#[ignore = "is slow; run .ci/interop"]
async fn no_bodiless_post_runs_twice_in_900_graceful_shutdowns() {
    let server = Server::hyper(Protocol::Http2, Duration::ZERO).await;
    // The two sides take turns, so that each has its own 900.
    let (library, kind, shape) = (Library::Hyper, Kind::BodilessWrite, Shape::Retirements(900));
    let bare = shape.send(Client::bare(library, &server), kind, &server).await;
    let protected = shape.send(Client::protected(library, &server).await, kind, &server).await;
    Tally::check(server, &[bare, protected]).await;
}
