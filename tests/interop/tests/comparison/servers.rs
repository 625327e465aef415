//! The healthy servers, each with its own way of retiring connections.

use std::any::Any;
use std::net::SocketAddr;
use std::pin::pin;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use seawall_interop::daemon::{Daemon, reserved_port};
use seawall_interop::python;
use seawall_tests::loopback::{listen, serve};
use seawall_tests::prelude::*;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::server::TcpIncoming;

use crate::application::{self, SharedRecord};
use crate::clients::{Client, Kind, Library};

/// How long the proxies keep an idle connection, in milliseconds. The traffic pauses for about as
/// long, so that requests cross with the closing of their connection.
pub const IDLE_TIMEOUT: u64 = 50;

const RELOAD_EVERY: u64 = 250;
const CONNECTION_AGE: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    /// HTTP/2 with no TLS, which carries gRPC too.
    Http2,
    Grpc,
}

/// What a proxy does to its connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    /// Only what it does by default.
    Stock,
    /// It closes them when they are idle, and nginx also after 100 requests.
    Limits,
    /// It replaces its workers four times a second.
    Reloads,
}

pub struct Server {
    pub name: String,
    pub url: String,
    pub protocol: Protocol,
    pub record: SharedRecord,
    /// It drops so many requests without a word that three attempts are not always enough.
    pub drops_often: bool,
    /// Whatever has to be kept for it to go on running.
    _running: Box<dyn Any + Send + Sync>,
}

impl Protocol {
    pub fn libraries(self) -> &'static [Library] {
        use Library::{GrpcGateway, HttpGateway, Hyper, Reqwest, Tonic};
        match self {
            Self::Http1 => &[Reqwest, Hyper, HttpGateway],
            // The gateway speaks HTTP/2 to its upstream for gRPC only.
            Self::Http2 => &[Reqwest, Hyper, Tonic, GrpcGateway],
            Self::Grpc => &[Tonic, GrpcGateway],
        }
    }
}

impl Server {
    pub async fn nginx(protocol: Protocol, habit: Habit) -> Self {
        let start = |address, backend| {
            let http2 = if protocol == Protocol::Http2 { "http2" } else { "" };
            let (limits, retires) = match habit {
                Habit::Stock => (String::new(), "$connection"),
                Habit::Limits => (
                    format!("keepalive_requests 100; keepalive_timeout {IDLE_TIMEOUT}ms;"),
                    "$connection",
                ),
                Habit::Reloads => (String::new(), "$pid"),
            };
            let http = format!(
                "upstream plain {{ server {backend}; keepalive 64; }}
                 upstream grpc {{ server {backend}; keepalive 64; }}
                 server {{ listen {address} {http2}; {limits}
                   location / {{ proxy_pass http://plain; proxy_http_version 1.1;
                     proxy_set_header Connection ''; proxy_set_header x-retires {retires}; }}
                   location /test.Echo/ {{ grpc_pass grpc; grpc_set_header x-retires {retires}; }} }}"
            );
            Daemon::nginx("", &http)
        };
        Self::proxy("nginx", protocol, habit, "HUP", start).await
    }

    pub async fn haproxy(protocol: Protocol, habit: Habit) -> Self {
        let start = |address, backend| {
            let http2 = if protocol == Protocol::Http2 { "proto h2" } else { "" };
            let (idle, retires) =
                if habit == Habit::Limits { (IDLE_TIMEOUT, "%cp") } else { (60_000, "%pid") };
            // With no retries of its own, any write that runs twice was repeated by the client.
            Daemon::haproxy(&format!(
                "global\n maxconn 1000\n nbthread 1
                 listen application\n mode http\n retries 0\n bind {address} {http2}
                   timeout connect 60s\n timeout client 60s\n timeout server 60s
                   timeout http-request 60s\n timeout http-keep-alive {idle}ms
                   http-request set-header x-retires {retires}
                   server only {backend} {http2}\n"
            ))
        };
        Self::proxy("haproxy", protocol, habit, "USR2", start).await
    }

    /// Shuts each connection down gracefully, `age` after its first request.
    pub async fn hyper(protocol: Protocol, age: Duration) -> Self {
        let (record, (listener, address)) = (SharedRecord::default(), listen().await);
        let (router, retirements) = (application::router(&record), record.clone());
        let accepting = tokio::spawn(async move {
            for connection in 0u64.. {
                let (socket, _) = listener.accept().await.unwrap();
                let (router, record) = (router.clone(), retirements.clone());
                tokio::spawn(serve_and_drain(socket, router, age, move || {
                    record.lock().retirements.insert(connection.to_string());
                }));
            }
        });
        let name = format!("hyper, {protocol:?}, draining");
        let server = Self::new(name, address, protocol, record, AbortOnDropHandle::new(accepting));
        Self { drops_often: protocol == Protocol::Http1, ..server }
    }

    pub async fn tonic() -> Self {
        let (record, (listener, address)) = (SharedRecord::default(), listen().await);
        let retirements = record.clone();
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let incoming = futures_util::TryStreamExt::inspect_ok(incoming, move |socket| {
            retirements.lock().retirements.insert(format!("{:?}", socket.peer_addr()));
        });
        let serving = tonic::transport::Server::builder()
            .max_connection_age(ms(CONNECTION_AGE))
            .add_routes(application::router(&record).into())
            .serve_with_incoming(incoming);
        let serving = AbortOnDropHandle::new(tokio::spawn(serving));
        Self::new("tonic, max_connection_age".into(), address, Protocol::Grpc, record, serving)
    }

    pub async fn grpcio() -> Self {
        let mut process = python(&["aging_server", &CONNECTION_AGE.to_string()]).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let address = lines.next_line().await.unwrap().expect("grpcio starts").parse().unwrap();
        let record = SharedRecord::default();
        let filled = record.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                let (peer, id) = line.split_once(' ').unwrap();
                filled.lock().retirements.insert(peer.to_owned());
                filled.lock().writes.push(id.to_owned());
            }
        });
        Self::new("grpcio, max_connection_age".into(), address, Protocol::Grpc, record, process)
    }

    /// Starts a proxy in front of the application, given its own address and the application's.
    async fn proxy(
        program: &str,
        protocol: Protocol,
        habit: Habit,
        reload_signal: &'static str,
        start: impl FnOnce(SocketAddr, String) -> Daemon,
    ) -> Self {
        let (record, (port, address)) = (SharedRecord::default(), reserved_port());
        let backend = serve(application::router(&record)).await.replace("http://", "");
        let daemon = Arc::new(start(address, backend));
        let name = format!("{program}, {protocol:?}, {habit:?}");
        let server = Self::new(name, address, protocol, record, (daemon.clone(), port));

        // A signal that came before its first answer might find it with no handler, and end it.
        let client = Client::bare(Library::Hyper, &server);
        let answers = async {
            while client.call(Kind::Read, "first".into()).await.is_err() {
                wait(10).await;
            }
        };
        tokio::time::timeout(ms(30_000), answers).await.expect("the proxy starts");
        if habit == Habit::Reloads {
            let daemon = Arc::downgrade(&daemon);
            std::thread::spawn(move || {
                while daemon.upgrade().map(|daemon| daemon.signal(reload_signal)).is_some() {
                    std::thread::sleep(ms(RELOAD_EVERY));
                }
            });
        }
        server
    }

    fn new(
        name: String,
        address: SocketAddr,
        protocol: Protocol,
        record: SharedRecord,
        running: impl Any + Send + Sync,
    ) -> Self {
        Self {
            name,
            url: format!("http://{address}"),
            protocol,
            record,
            drops_often: false,
            _running: Box::new(running),
        }
    }
}

async fn serve_and_drain(
    socket: TcpStream,
    router: axum::Router,
    age: Duration,
    on_drain: impl FnOnce(),
) {
    socket.set_nodelay(true).unwrap();
    let used = Arc::new(Notify::new());
    let service = router.map_request({
        let used = used.clone();
        move |request: Request<hyper::body::Incoming>| {
            used.notify_one();
            request
        }
    });
    let builder = auto::Builder::new(TokioExecutor::new());
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(socket), TowerToHyperService::new(service)));
    tokio::select! {
        _ = &mut connection => return,
        () = used.notified().then(|()| tokio::time::sleep(age)) => on_drain(),
    }
    connection.as_mut().graceful_shutdown();
    drop(connection.await);
}
