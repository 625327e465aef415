//! A streaming reverse proxy, with the server stack in front and the client stack behind.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use axum::Extension;
use axum::routing::get;
use axum::serve::ListenerExt;
use clap::Parser;
use http::{HeaderName, Request, Uri};
use metrics_exporter_prometheus::PrometheusBuilder;
use seawall::file::PolicyFiles;
use seawall::http::WitnessLayer;
use seawall::{Body, BoxError, Dependency, Seawall};
use seawall_durable::{IdempotencyLayer, Ledger, Receipt, SqlStore};
use seawall_examples::proxy;
use tokio::net::{TcpListener, TcpSocket};
use tower::{Layer, ServiceExt};
use tracing_subscriber::EnvFilter;

const GRACE: Duration = Duration::from_secs(25);

/// A streaming reverse proxy under a Seawall policy. It logs to stderr as RUST_LOG says.
#[derive(Parser)]
struct Arguments {
    /// Where to serve
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where to send requests. In a policy it is the dependency `upstream`
    #[arg(long, value_name = "URL", value_parser = plain_http)]
    upstream: Uri,
    /// A policy file, which is watched. Repeat it to layer several
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Where to serve /livez, /readyz, /metrics and /status
    #[arg(long, value_name = "ADDR")]
    admin: Option<SocketAddr>,
    /// sqlite://FILE or postgres://.., to run each keyed write once
    #[arg(long, value_name = "URL", requires = "scope_header")]
    store: Option<String>,
    /// The header that gives a caller's identity, which must outlast a token refresh. Only a trusted
    /// proxy may set it, since a replay skips the upstream's authentication
    #[arg(long, value_name = "NAME", requires = "store")]
    scope_header: Option<HeaderName>,
}

fn plain_http(url: &str) -> Result<Uri, &'static str> {
    url.parse()
        .ok()
        .filter(|url: &Uri| url.scheme_str() == Some("http"))
        .ok_or("give a URL such as http://127.0.0.1:9000")
}

#[tokio::main]
async fn main() -> ExitCode {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    run(Arguments::parse())
        .await
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(
    Arguments { listen, upstream, policy, admin, store, scope_header }: Arguments,
) -> Result<(), BoxError> {
    let wall = Seawall::from_files(PolicyFiles::new(policy))?;
    tokio::spawn(wall.watch_files());
    let shutdown = wall.shutdown(GRACE).on_signals()?;

    let dependency = wall.dependency("upstream");
    let client = proxy::client(dependency.settings(None).deadline.connect.get());
    let stack = (dependency.http(), WitnessLayer).layer(client);
    let mut app = proxy::router(
        upstream,
        stack.map_request(move |request| free_keyed_write(request, &dependency)),
    );

    let ledger = match store {
        Some(url) => Some(Ledger::new(SqlStore::open(&url).await?)),
        None => None,
    };
    if let Some((ledger, scope_header)) = ledger.as_ref().zip(scope_header) {
        app = app.layer(IdempotencyLayer::new(ledger.clone(), move |request| {
            let lines: Option<Vec<_>> = request
                .headers
                .get_all(&scope_header)
                .iter()
                .map(|line| line.to_str().ok())
                .collect();
            Some(lines?.join("\n"))
        }));
    }
    if let Some(address) = admin {
        serve_admin(&wall, ledger.as_ref(), bind(address)?)?;
    }

    let listener = bind(listen)?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let server = axum::serve(
        listener,
        app.layer((wall.server(), Extension(shutdown.clone()))).with_state(()),
    )
    .with_graceful_shutdown(shutdown.closing());
    shutdown.drain(server).await?;
    Ok(())
}

/// A write whose key is claimed must finish and be recorded, even if its caller gives up.
fn free_keyed_write(mut request: Request<Body>, upstream: &Dependency) -> Request<Body> {
    if request.extensions().get::<Receipt>().is_some() {
        let own = upstream.settings(None).deadline.header;
        for name in ["grpc-timeout", "connect-timeout-ms", "x-envoy-expected-rq-timeout-ms", &own] {
            request.headers_mut().remove(name);
        }
    }
    request
}

fn serve_admin(
    wall: &Seawall,
    ledger: Option<&Ledger>,
    listener: TcpListener,
) -> Result<(), BoxError> {
    let buckets = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
    let metrics = PrometheusBuilder::new().set_buckets(&buckets)?.install_recorder()?;
    tokio::spawn(wall.record_metrics());
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            upkeep.run_upkeep();
        }
    });
    let mut probes = wall.probes();
    if let Some(ledger) = ledger {
        tokio::spawn(ledger.record_metrics());
        probes = ledger.add_checks(probes);
    }
    let routes = seawall_axum::health(probes).merge(seawall_axum::status(wall));
    let routes = routes.route("/metrics", get(move || async move { metrics.render() }));
    tracing::info!(address = %listener.local_addr()?, "admin");
    tokio::spawn(async move { axum::serve(listener, routes).await });
    Ok(())
}

/// With a longer backlog than the default, so that a burst of new connections is not dropped.
fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    listen().map_err(|error| format!("cannot listen on {address}: {error}"))
}
