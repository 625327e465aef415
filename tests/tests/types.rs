//! Five layers, and the standard stacks, fit each kind of client and server: inside
//! `tokio::spawn`, with no annotations, `Buffer` or `HandleErrorLayer`.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::Router;
use axum::routing::{get, put};
use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use seawall::http::Http;
use seawall::{
    Body, BulkheadLayer, CircuitLayer, Custom, DeadlineLayer, FallbackLayer, Ladder, RetryLayer,
    Rung, Seawall,
};
use seawall_tests::echo::{EchoClient, EchoServer, Mirror, text};
use seawall_tests::loopback::{hyper_client, listen, serve};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};

const TIMEOUT: Duration = Duration::from_secs(10);

macro_rules! client_layers {
    () => {
        ServiceBuilder::new()
            .layer(FallbackLayer::http(
                Ladder::new().rung(Rung::value("none", Response::new(String::new()))),
            ))
            .layer(DeadlineLayer::http(TIMEOUT))
            .layer(RetryLayer::http())
            .layer(CircuitLayer::http())
            .layer(BulkheadLayer::http(64))
    };
}

macro_rules! server_layers {
    () => {
        ServiceBuilder::new()
            .layer(FallbackLayer::server(
                Ladder::new().rung(Rung::value("none", Response::new(String::new()))),
            ))
            .layer(DeadlineLayer::server(TIMEOUT))
            .layer(CircuitLayer::server())
            .layer(BulkheadLayer::server(64))
    };
}

fn assert_shareable<T: Clone + Send + Sync + 'static>(_: &T) {}

async fn read(response: Response<impl http_body::Body<Error: std::fmt::Debug>>) -> Bytes {
    response.into_body().collect().await.unwrap().to_bytes()
}

async fn echo_channel() -> Channel {
    let url = serve(tonic::service::Routes::new(EchoServer::new(Mirror)).into_axum_router()).await;
    Channel::from_shared(url).unwrap().connect_lazy()
}

#[tokio::test]
async fn layers_wrap_a_service_that_is_not_http() {
    let protocol = Custom::new().idempotent();
    let double = ServiceBuilder::new()
        .layer(FallbackLayer::new(protocol.clone(), Ladder::new().rung(Rung::value("zero", 0))))
        .layer(DeadlineLayer::new(protocol.clone(), TIMEOUT))
        .layer(RetryLayer::new(protocol.clone()))
        .layer(CircuitLayer::new(protocol.clone()))
        .layer(BulkheadLayer::new(protocol, 64))
        .service_fn(|number: u64| async move { io::Result::Ok(number * 2) });
    assert_shareable(&double);

    let answer = tokio::spawn(async move { double.oneshot(21).await }).await.unwrap().unwrap();
    assert_eq!((answer.value, answer.is_degraded()), (42, false));
}

#[tokio::test]
async fn a_closure_may_borrow_and_may_fail_with_a_boxed_error() {
    async fn length(key: &str) -> Result<usize, seawall::BoxError> {
        Ok(key.len())
    }
    let wall = Seawall::default();
    let task = tokio::spawn(async move {
        let key = String::from("four");
        wall.dependency("redis").operation("get").idempotent().run(|| length(&key)).await
    });
    assert_eq!(task.await.unwrap().unwrap(), 4);
}

#[tokio::test]
async fn layers_wrap_a_hyper_client_with_a_streaming_body() {
    let url = serve(Router::new().route("/", put(|body: Bytes| async { body }))).await;
    let client = client_layers!().service(hyper_client());
    assert_shareable(&client);

    let task = tokio::spawn(async move {
        let chunks =
            ["sea", "wall"].map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::from(chunk))));
        let request =
            Request::put(url).body(Body::new(StreamBody::new(stream::iter(chunks)))).unwrap();
        read(client.oneshot(request).await.unwrap()).await
    });
    assert_eq!(task.await.unwrap(), "seawall");
}

#[tokio::test]
async fn layers_wrap_a_generated_tonic_client() {
    let mut client = EchoClient::new(client_layers!().service(echo_channel().await));
    assert_shareable(&client);

    let reply = tokio::spawn(async move { client.unary(text("hi")).await }).await.unwrap();
    assert_eq!(reply.unwrap().into_inner(), text("hi"));
}

#[tokio::test]
async fn layers_mount_on_an_axum_router() {
    let app = Router::new()
        .route("/", get(|| async { "hi" }))
        .layer(server_layers!())
        .layer(Seawall::default().server());
    let url = serve(app).await;

    let response = hyper_client().get(url.parse().unwrap()).await.unwrap();
    assert_eq!(read(response).await, "hi");
}

#[tokio::test]
async fn layers_mount_on_a_tonic_server() {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        let mut server =
            Server::builder().layer(Seawall::default().server()).layer(server_layers!());
        server
            .add_service(EchoServer::new(Mirror))
            .serve_with_incoming(TcpIncoming::from(listener))
            .await
    });

    let mut client = EchoClient::connect(format!("http://{address}")).await.unwrap();
    assert_eq!(client.unary(text("hi")).await.unwrap().into_inner(), text("hi"));
}

#[tokio::test]
async fn services_can_be_named_in_a_struct_field() {
    type Hyper = hyper_util::client::legacy::Client<
        hyper_util::client::legacy::connect::HttpConnector,
        Body,
    >;
    struct Clients {
        standard: seawall::Client<Hyper>,
        by_hand: seawall::Timed<Http, seawall::Retry<Http, Hyper>>,
        grpc: EchoClient<seawall_tonic::ProtectedChannel>,
    }

    let wall = Seawall::default();
    let url = serve(Router::new().route("/", get(|| async { "hi" }))).await;
    let Clients { standard, by_hand, mut grpc } = Clients {
        standard: wall.dependency("web").http().layer(hyper_client()),
        by_hand: (DeadlineLayer::http(TIMEOUT), RetryLayer::http()).layer(hyper_client()),
        grpc: EchoClient::new(seawall_tonic::client(wall.dependency("echo"), echo_channel().await)),
    };

    let task = tokio::spawn(async move {
        let request = || Request::get(&url).body(Body::empty()).unwrap();
        assert_eq!(read(standard.oneshot(request()).await.unwrap()).await, "hi");
        assert_eq!(read(by_hand.oneshot(request()).await.unwrap()).await, "hi");
        assert_eq!(grpc.unary(text("hi")).await.unwrap().into_inner(), text("hi"));
    });
    task.await.unwrap();
}

#[tokio::test]
async fn a_response_body_need_not_be_sync() {
    let inner = service_fn(|_: Request<axum::body::Body>| async {
        Ok::<_, Infallible>(Response::new(axum::body::Body::from("hi")))
    });
    let client = client_layers!().service(inner);

    let task = tokio::spawn(async move {
        let response = client.oneshot(Request::default()).await.unwrap();
        let borrowed = &response;
        tokio::task::yield_now().await;
        assert!(borrowed.status().is_success());
        read(response).await
    });
    assert_eq!(task.await.unwrap(), "hi");
}
