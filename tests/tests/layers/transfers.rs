//! Time limits spare work that is moving, and end work that has stopped.

use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use seawall_tests::prelude::*;

/// One byte after each gap, `count` times.
fn paced(gap_millis: u64, count: usize) -> Body {
    Body::new(StreamBody::new(stream::repeat(()).take(count).then(move |()| async move {
        wait(gap_millis).await;
        std::io::Result::Ok(Frame::data(bytes::Bytes::from(".")))
    })))
}

fn grpc() -> Request<Body> {
    request("POST", "/shop.Inventory/Watch").and("content-type", "application/grpc")
}

/// A client, a proxy and a server, each with Seawall's defaults. Only headers pass between them.
fn three_hops(
    upstream: &Upstream,
) -> impl Sending<Response = Response<Body>, Error = Error> + use<> {
    fn remote<S>(server: S) -> tower::util::BoxCloneService<Request<Body>, Response<Body>, S::Error>
    where
        S: Sending<Response = Response<Body>, Future: Send, Error: Send> + Send + 'static,
    {
        let forward = move |mut request: Request<Body>| {
            request.extensions_mut().clear();
            seawall::deadline::detach(server.send(request))
        };
        service_fn(forward).boxed_clone()
    }
    let wall = Seawall::default;
    let server = remote(wall().server().layer(upstream.clone()));
    let proxy = remote(wall().server().layer(wall().dependency("a").http().layer(server)));
    wall().dependency("a").http().layer(proxy)
}

#[tokio::test(start_paused = true)]
async fn a_transfer_that_keeps_moving_finishes_through_every_hop() {
    let upstream = upstream([reply(200).body(|| paced(1000, 100))]);
    for request in [get(), post().carrying(paced(1000, 100)), grpc().carrying(paced(1000, 100))] {
        assert_eq!(text(three_hops(&upstream).send(request).await.unwrap()).await.len(), 100);
    }
    let seen = upstream.seen();
    assert!(seen[0].budget().is_some_and(|budget| (29_990..=30_000).contains(&budget)));
    assert_eq!((seen[1].body.len(), seen[2].body.len(), seen[2].budget()), (100, 100, None));
}

#[tokio::test(start_paused = true)]
async fn the_built_in_limit_ends_each_kind_of_silence() {
    let stalled_body = upstream([reply(200).after(20_000).body(|| trickle(31_000))]);
    let response = client(&wall(|_| {}), &stalled_body).send(get()).await.unwrap();
    assert_eq!(
        kind(response.into_body().collect().await),
        Some(ErrorKind::Timeout(TimeLimit::Total))
    );
    assert_eq!(stalled_body.now(), 50_000);

    for (upload, cut_at) in [(paced(1000, 40), 70_000), (trickle(31_000), 30_000)] {
        let hung = upstream([hang()]);
        let result = client(&wall(|_| {}), &hung).send(post().carrying(upload)).await;
        assert_eq!(
            (kind(result), hung.now()),
            (Some(ErrorKind::Timeout(TimeLimit::Total)), cut_at)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_total_that_was_set_covers_everything_even_if_it_equals_the_default() {
    let wall = wall(|all| all.deadline.total = ms(30_000).into());
    let download = upstream([reply(200).body(|| paced(1000, 34))]);
    let response = client(&wall, &download).send(get()).await.unwrap();
    assert!(response.into_body().collect().await.is_err() && download.now() == 30_000);
    assert!(client(&wall, &download).send(post().carrying(paced(1000, 34))).await.is_err());
    assert_eq!((download.now(), download.seen()[0].header("seawall-deadline")), (60_000, None));
}

#[tokio::test(start_paused = true)]
async fn a_large_body_in_memory_and_a_response_read_whole_are_given_time_to_travel() {
    let slow_link = upstream([reply(200).after(40_000)]);
    assert!(
        client(&wall(|_| {}), &slow_link).send(post().carrying(vec![0; 4 << 20])).await.is_ok()
    );

    let wall = wall(|all| all.buffer_response = Some(1000));
    let download = upstream([reply(200).body(|| paced(1000, 100))]);
    assert_eq!(text(client(&wall, &download).send(get()).await.unwrap()).await.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_ladder_leaves_a_moving_upload_alone_and_still_has_time_after_it() {
    let ladder =
        Rung::function("f", |_, _| async { Ok(Response::new(String::new())) }).reserve(ms(5000));
    let stack = wall(|_| {}).dependency("a").http().fallback(ladder.into());
    for (answer, is_degraded) in [(reply(200), false), (hang(), true)] {
        let response =
            stack.layer(upstream([answer])).send(post().carrying(paced(1000, 100))).await;
        assert_eq!(report(&response.unwrap()).degraded.is_some(), is_degraded);
    }
}

#[tokio::test(start_paused = true)]
async fn a_declared_stream_is_bounded_by_its_idle_limit_alone() {
    let wall = wall(|all| all.streaming = true);
    let late_head = upstream([reply(200).after(299_000)]);
    assert!(client(&wall, &late_head).send(grpc().carrying(paced(200_000, 3))).await.is_ok());
    let hung = upstream([hang()]);
    let result = client(&wall, &hung).send(post()).await;
    assert_eq!((kind(result), hung.now()), (Some(ErrorKind::Timeout(TimeLimit::Idle)), 300_000));

    // A total that was set bounds the wait for the head, from when the request has ended.
    let (hung, own) = (upstream([hang()]), Options::new().timeout(ms(2000)));
    let result = client(&wall, &hung).send(post().with(own).carrying(paced(9000, 5))).await;
    assert_eq!((kind(result), hung.now()), (Some(ErrorKind::Timeout(TimeLimit::Total)), 47_000));
}

#[tokio::test(start_paused = true)]
async fn quiet_watches_that_are_cut_do_not_open_the_circuit() {
    for request in [grpc, get] {
        let wall = wall(|_| {});
        let client = client(&wall, &upstream([reply(200).body(|| trickle(1_000_000))]));
        let watch = async |_| client.send(request()).await.unwrap().into_body().collect().await;
        assert!(join_all((0..20).map(watch)).await.iter().all(Result::is_err));
        assert!(client.send(request()).await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_of_a_stated_length_that_stalls_is_the_dependencys_failure() {
    let wall = wall(|all| all.circuit.consecutive_failures = Some(1));
    struct Owed;
    impl http_body::Body for Owed {
        type Data = bytes::Bytes;
        type Error = Error;

        fn poll_frame(
            self: std::pin::Pin<&mut Self>,
            _: &mut std::task::Context<'_>,
        ) -> std::task::Poll<Option<Result<Frame<Self::Data>, Error>>> {
            std::task::Poll::Pending
        }

        fn size_hint(&self) -> http_body::SizeHint {
            http_body::SizeHint::with_exact(9)
        }
    }
    let response =
        client(&wall, &upstream([reply(200).body(|| Body::new(Owed))])).send(get()).await;
    response.unwrap().into_body().collect().await.unwrap_err();
    assert_eq!(wall.dependency("a").status()[0].circuit, CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn an_offer_of_a_stream_that_was_declined_changes_nothing() {
    let wall = wall(|all| all.deadline.total = ms(2000).into());
    for (name, offer) in [("upgrade", "h2c"), ("accept", "application/json, text/event-stream")] {
        let stalls = upstream([reply(200).body(|| trickle(9000))]);
        let response = client(&wall, &stalls).send(get().and(name, offer)).await.unwrap();
        assert!(response.into_body().collect().await.is_err());
        assert_eq!((stalls.now(), stalls.seen()[0].budget()), (2000, Some(2000)));

        let strict = seawall::http::Http::new().validate(|_, _| seawall::Validity::Stale);
        let validated = wall.dependency("a").stack(strict).layer(upstream([reply(200).text("{}")]));
        assert_eq!(kind(validated.send(get().and(name, offer)).await), Some(ErrorKind::Stale));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_nobody_reads_gives_up_its_slot_at_the_deadline() {
    let connections = Arc::new(());
    let held = Arc::downgrade(&connections);
    let answer = reply(200).body(move || {
        let connection = held.upgrade();
        Body::new(trickle(1).inspect_frame(move |_| _ = &connection))
    });
    let wall =
        wall(|all| (all.bulkhead.limit, all.deadline.total) = (Some(4.into()), ms(2000).into()));
    let by_hand = (DeadlineLayer::http(ms(2000)), RetryLayer::http(), BulkheadLayer::http(4));
    let upstream = upstream([answer]);
    for client in [client(&wall, &upstream).boxed_clone(), by_hand.layer(upstream).boxed_clone()] {
        let unread = join_all((0..4).map(|_| client.send(get()))).await;
        wait(1999).await;
        assert_eq!(Arc::strong_count(&connections), 5);
        wait(2).await;
        assert_eq!(Arc::strong_count(&connections), 1);
        assert!(client.send(get()).await.is_ok());
        for response in unread {
            let read = response.unwrap().into_body().collect().await;
            assert_eq!(kind(read), Some(ErrorKind::Timeout(TimeLimit::Total)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_total_a_response_that_is_left_alone_loses_only_its_slot() {
    let wall = wall(|all| all.bulkhead.limit = Some(1.into()));
    let client = client(&wall, &upstream([reply(200).text("kept")]));
    let unread = client.send(get()).await.unwrap();
    wait(29_999).await;
    assert_eq!(load(&wall.dependency("a")), (1, 0));
    wait(2).await;
    assert_eq!((load(&wall.dependency("a")), text(unread).await), ((0, 0), "kept".into()));
}

#[tokio::test(start_paused = true)]
async fn a_proxy_ends_a_grpc_stream_that_it_cuts_with_a_status() {
    let wall = wall(|all| all.deadline.total = ms(1000).into());
    for (body, code) in [(reply(200).body(|| trickle(100)), "4"), (reply(200).body(broken), "14")] {
        let forward = client(&wall, &upstream([body]));
        let forward = forward.map_response(|response| response.map(axum::body::Body::new));
        let response = wall.server().layer(forward).send(grpc()).await.unwrap();
        let whole = response.into_body().collect().await.unwrap();
        assert_eq!(whole.trailers().unwrap()["grpc-status"], code);
    }
}

#[tokio::test(start_paused = true)]
async fn envoys_clock_starts_when_the_request_ends() {
    for (answer, expected) in [(reply(200).after(14_000), (200, 34_000)), (hang(), (504, 35_000))] {
        let upstream = upstream([answer]);
        let upload =
            post().and("x-envoy-expected-rq-timeout-ms", "15000").carrying(paced(1000, 20));
        let response =
            Seawall::default().server().layer(upstream.clone()).send(upload).await.unwrap();
        assert_eq!((response.status().as_u16(), upstream.now()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn recordings_have_a_total_past_which_bodies_are_sent_once() {
    let wall = wall(|all| all.retry.budget = Limit::Unlimited);
    let piece = bytes::Bytes::from(vec![0; 500_000]);
    let upload = || request("PUT", URL).carrying(chunks([piece.clone(), piece.clone()]));
    for _ in 0..2 {
        let upstream = Upstream::by(|seen| reply(if seen.at == 0 { 408 } else { 200 }).after(10));
        let client = client(&wall, &upstream);
        let answers = join_all((0..100).map(|_| client.send(upload()))).await;
        let repeated =
            answers.into_iter().filter(|answer| answer.as_ref().unwrap().status() == 200);
        assert_eq!(repeated.count(), (64 << 20) / 1_000_000);
    }
}

#[tokio::test(start_paused = true)]
async fn tonics_own_timeout_replaces_the_total_and_a_forwarded_one_only_shortens_it() {
    let called = |mut request: Request<Body>| {
        request.extensions_mut().insert(tonic::GrpcMethod::new("shop.Inventory", "Watch"));
        request
    };
    let long = || grpc().and("grpc-timeout", "300S");
    let upstream = upstream([reply(200).after(45_000)]);
    let client = client(&wall(|_| {}), &upstream);
    assert!(client.send(called(long())).await.is_ok());
    assert_eq!(upstream.seen()[0].budget(), Some(300_000));
    assert!(client.send(long()).await.is_err());

    let patient = Seawall::new(Policy::new().server(|all| all.deadline.total = Limit::Unlimited));
    let handler = patient.unwrap().server().layer(client.map_request(called));
    assert_eq!(handler.send(long()).await.unwrap().headers()["grpc-status"], "4");
}

#[tokio::test(start_paused = true)]
async fn two_channels_of_one_dependency_have_circuits_of_their_own() {
    let dependency = wall(|all| all.circuit.consecutive_failures = Some(3)).dependency("shards");
    let dead = seawall_tonic::client(dependency.clone(), upstream([unsent()]));
    let alive = || seawall_tonic::client(dependency.clone(), upstream([reply(200)]));
    for _ in 0..20 {
        assert!(dead.send(grpc()).await.is_err());
        assert_eq!(report(&alive().send(grpc()).await.unwrap()).attempts, 1);
    }
    let circuits: Vec<_> = dependency.status().iter().map(|key| key.circuit).collect();
    assert!(circuits.len() == 2 && circuits[0] != CircuitState::Closed, "{circuits:?}");
}

#[tokio::test(start_paused = true)]
async fn what_sockets_have_taken_in_many_small_pieces_is_given_time_to_travel() {
    let upload = chunks(vec![bytes::Bytes::from(vec![0; 4096]); 700]);
    let slow_link = upstream([reply(200).after(36_000)]);
    assert!(client(&wall(|_| {}), &slow_link).send(post().carrying(upload)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_closure_goes_on_while_a_transfer_inside_it_is_moving() {
    let (wall, upstream) = (wall(|_| {}), upstream([reply(200).body(|| paced(1000, 70))]));
    let transfer = || async {
        let response = client(&wall, &upstream).send(post().carrying(paced(1000, 70))).await?;
        response.into_body().collect().await
    };
    assert!(wall.dependency("job").operation("copy").run(transfer).await.is_ok());

    // Many short calls are no transfer, and must not keep it alive for ever.
    upstream.switch_to([reply(200).body(|| paced(10, 3))]);
    let busy = || async {
        for _ in 0..2000 {
            client(&wall, &upstream).send(get()).await?.into_body().collect().await?;
        }
        Ok::<_, Error>(())
    };
    assert!(wall.dependency("job").operation("loop").run(busy).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_server_takes_back_the_slot_of_a_caller_that_does_not_read() {
    let policy = Policy::new()
        .server(|all| (all.bulkhead.limit, all.deadline.total) = (Some(1.into()), ms(2000).into()));
    let wall = Seawall::new(policy).unwrap();
    let server = wall.server().layer(upstream([reply(200).body(|| trickle(9000))]));
    let mut unread = server.send(get()).await.unwrap().into_body();
    wait(2001).await;
    assert_eq!(load(wall.server().dependency()), (0, 0));
    assert!(unread.frame().await.unwrap().is_ok());

    // A caller that is waiting for a quiet body has not left it.
    let read = tokio::spawn(server.send(get()).await.unwrap().into_body().collect());
    wait(60_000).await;
    assert_eq!(load(wall.server().dependency()), (1, 0));
    read.abort();
}

#[tokio::test(start_paused = true)]
async fn a_moving_upload_renews_the_limit_for_the_layers_further_in() {
    let upstream = upstream([reply(200)]);
    let stack = (wall(|_| {}).dependency("a").http(), CircuitLayer::http());
    let result = stack.layer(upstream.clone()).send(post().carrying(paced(1000, 100))).await;
    assert_eq!((kind(result), upstream.now()), (None, 100_000));
}

#[tokio::test(start_paused = true)]
async fn a_server_spares_hypers_own_request_body_for_as_long_as_it_moves() {
    use hyper_util::{rt::TokioIo, service::TowerToHyperService};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    for (pieces_sent, status, ends_at) in [(100, "200", 100_000), (40, "504", 70_000)] {
        let handler = service_fn(|request: Request<hyper::body::Incoming>| async {
            request.into_body().collect().await.map(|_| Response::new(Body::empty()))
        });
        let service = TowerToHyperService::new(Seawall::default().server().layer(handler));
        let (mut caller, served) = tokio::io::duplex(4096);
        let server = hyper::server::conn::http1::Builder::new();
        tokio::spawn(server.serve_connection(TokioIo::new(served), service));

        let began = tokio::time::Instant::now();
        caller.write_all(b"POST / HTTP/1.1\r\ncontent-length: 1000\r\n\r\n").await.unwrap();
        for _ in 0..pieces_sent {
            wait(1000).await;
            caller.write_all(&[b'.'; 10]).await.unwrap();
        }
        let mut line = [0; 12];
        caller.read_exact(&mut line).await.unwrap();
        assert_eq!((&line[9..], began.elapsed()), (status.as_bytes(), ms(ends_at)));
    }
}
