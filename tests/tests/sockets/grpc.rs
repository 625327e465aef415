//! tonic clients and servers.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::{StreamExt, TryStreamExt, stream};
use seawall_tests::echo::{EchoClient, EchoServer, Mirror, text as message};
use seawall_tests::loopback::{dead_port, hyper_client, listen, serve};
use seawall_tests::prelude::*;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

fn channel(url: String) -> Channel {
    Channel::from_shared(url).unwrap().connect_lazy()
}

/// An echo server whose first `failures` calls are read whole and answered UNAVAILABLE.
async fn flaky(failures: u32) -> Channel {
    let calls = Arc::<AtomicU32>::default();
    let fail = axum::middleware::from_fn(
        move |request: axum::extract::Request, next: axum::middleware::Next| {
            let fails = calls.fetch_add(1, SeqCst) < failures;
            async move {
                if !fails {
                    return next.run(request).await;
                }
                request.into_body().collect().await.unwrap();
                Status::unavailable("not yet").into_http()
            }
        },
    );
    channel(serve(Routes::new(EchoServer::new(Mirror)).into_axum_router().layer(fail)).await)
}

/// Serves with tonic's own server, and a handler that takes `delay` ms.
async fn slow(wall: &Seawall, delay: u64) -> Channel {
    let (listener, address) = listen().await;
    let delay =
        seawall::fault::FaultLayer::random(0, [(1.0, seawall::fault::Fault::Delay(ms(delay)))]);
    let server =
        Server::builder().layer((wall.server(), delay)).add_service(EchoServer::new(Mirror));
    tokio::spawn(
        server
            .add_service(seawall_tonic::health(wall.probes(), ["test.Echo"]))
            .serve_with_incoming(TcpIncoming::from(listener)),
    );
    channel(format!("http://{address}"))
}

fn echo(wall: &Seawall, channel: Channel) -> EchoClient<seawall_tonic::ProtectedChannel> {
    EchoClient::new(seawall_tonic::client(wall.dependency("echo"), channel))
}

#[tokio::test]
async fn unary_and_streaming_requests_of_declared_methods_are_replayed() {
    let declare = |policy: Policy, method| {
        policy.operation("echo", method, |method| method.idempotent = true)
    };
    let wall = Seawall::new(
        ["test.Echo/Unary", "test.Echo/Upload"].into_iter().fold(Policy::new(), declare),
    )
    .unwrap();
    assert_eq!(
        echo(&wall, flaky(2).await).unary(message("hi")).await.unwrap().into_inner(),
        message("hi")
    );
    let parts = stream::iter(["a", "b", "c"].map(message));
    assert_eq!(
        echo(&wall, flaky(2).await).upload(parts).await.unwrap().into_inner(),
        message("abc")
    );
    assert_eq!(
        echo(&wall, flaky(1).await).other(message("hi")).await.unwrap_err().code(),
        Code::Unavailable
    );
}

#[tokio::test]
async fn a_call_that_was_never_sent_is_retried_undeclared() {
    let ((_port, url), wall) = (dead_port(), fail_fast(|_| {}));
    let events = Events::of(&wall);
    assert_eq!(
        echo(&wall, channel(url)).other(message("hi")).await.unwrap_err().code(),
        Code::Unavailable
    );
    assert_eq!(events.named("Retry").len(), 2);
}

#[tokio::test]
async fn streams_flow_in_both_directions_unbuffered() {
    let mut client = echo(&Seawall::default(), slow(&Seawall::default(), 0).await);
    let letters: Vec<_> =
        client.download(message("ab")).await.unwrap().into_inner().try_collect().await.unwrap();
    assert_eq!(letters, ["a", "b"].map(message));

    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let mut replies =
        client.chat(stream::poll_fn(move |cx| receiver.poll_recv(cx))).await.unwrap().into_inner();
    for word in ["one", "two"] {
        sender.send(message(word)).await.unwrap();
        assert_eq!(replies.next().await.unwrap().unwrap(), message(word));
    }
    drop(sender);
    assert!(replies.next().await.is_none());
}

#[tokio::test]
async fn a_clients_refusals_have_the_right_codes() {
    let wall = wall(|all| {
        (all.bulkhead.limit, all.bulkhead.queue, all.deadline.total) =
            (Some(1.into()), 0, ms(30).into())
    });
    let client = echo(&wall, slow(&Seawall::default(), 60_000).await);
    let code = || {
        client.clone().unary(message("hi")).now_or_never().map(|result| result.unwrap_err().code())
    };
    // tonic's own timer wins most of these races.
    for _ in 0..8 {
        let mut first = client.clone();
        let (late, full) = tokio::join!(first.unary(message("hi")), async { code() });
        assert_eq!(
            (late.unwrap_err().code(), full),
            (Code::DeadlineExceeded, Some(Code::ResourceExhausted))
        );
    }
    wall.dependency("echo").quarantine();
    assert_eq!(code(), Some(Code::Unavailable));
}

#[tokio::test]
async fn a_servers_refusals_are_statuses() {
    let server = |server: &mut Settings| {
        (server.bulkhead.limit, server.bulkhead.queue, server.deadline.total) =
            (Some(1.into()), 0, ms(500).into())
    };
    let client =
        EchoClient::new(slow(&Seawall::new(Policy::new().server(server)).unwrap(), 60_000).await);
    let mut codes = join_all(
        (0..2).map(|_| async { client.clone().unary(message("hi")).await.unwrap_err().code() }),
    )
    .await;
    codes.sort_by_key(|&code| code as i32);
    assert_eq!(codes, [Code::DeadlineExceeded, Code::ResourceExhausted]);
}

#[tokio::test]
async fn one_stack_answers_http_and_grpc_callers_each_in_their_language() {
    let circuit = CircuitLayer::server();
    circuit.dependency().quarantine();
    let mixed = Routes::new(EchoServer::new(Mirror))
        .into_axum_router()
        .route("/", axum::routing::get("hi"));
    let url = serve(mixed.layer((Seawall::default().server(), circuit))).await;
    assert_eq!(hyper_client().get(url.parse().unwrap()).await.unwrap().status(), 503);
    assert_eq!(
        EchoClient::new(channel(url)).unary(message("hi")).await.unwrap_err().code(),
        Code::Unavailable
    );
}

#[tokio::test]
async fn a_ladder_moves_a_call_to_another_channel() {
    let ((_port, dead), wall) = (dead_port(), wall(|all| all.retry.attempts = 1));
    let standby =
        Rung::service("standby", seawall_tonic::client(wall.dependency("standby"), flaky(0).await));
    let reply = EchoClient::new(
        wall.dependency("main").http().fallback(standby.into()).layer(channel(dead)),
    )
    .unary(message("hi"))
    .await
    .unwrap();
    assert!(reply.metadata().contains_key("seawall-degraded") && *reply.get_ref() == message("hi"));
}

#[tokio::test]
async fn the_health_service_follows_readiness() {
    let wall = Seawall::default();
    let client = HealthClient::new(slow(&wall, 0).await);
    let asking = |service: &str| HealthCheckRequest { service: service.into() };
    let check = async |service| {
        client
            .clone()
            .check(asking(service))
            .await
            .map(|reply| reply.get_ref().status)
            .map_err(|status| status.code())
    };
    assert_eq!(
        [check("").await, check("test.Echo").await, check("other").await],
        [Ok(1), Ok(1), Err(Code::NotFound)]
    );

    let mut watch = client.clone().watch(asking("")).await.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status, 1);
    wall.shutdown(ms(1000)).begin();
    assert_eq!(
        (watch.message().await.unwrap().unwrap().status, watch.message().await.unwrap()),
        (2, None)
    );
    assert_eq!([check("").await, check("liveness").await], [Ok(2), Ok(1)]);
}
