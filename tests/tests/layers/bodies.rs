//! What a body says of itself, and how one that is cut or left unread ends.

use http_body::{Body as _, Frame};
use http_body_util::{Full, Limited};
use seawall_tests::prelude::*;

/// A stream that knows its length, and so knows that it has ended with its last frame.
fn sized(text: &'static str) -> Body {
    Body::new(Limited::new(Full::new(bytes::Bytes::from(text)), usize::MAX))
}

fn limited() -> Seawall {
    wall(|all| (all.bulkhead.limit, all.deadline.total) = (Some(1.into()), ms(1000).into()))
}

#[tokio::test(start_paused = true)]
async fn a_wrapped_body_keeps_its_length_and_its_end_up_to_date() {
    let mut body = sized("abc");
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(3), false));
    body.frame().await.unwrap().unwrap();
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), true));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_was_read_ahead_states_what_is_left_of_it() {
    let mut body = chunks(["ab", "cd"]);
    body.peek(100).await.unwrap();
    assert_eq!(body.size_hint().exact(), Some(4));
    body.frame().await.unwrap().unwrap();
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), true));

    // With an exact length, HTTP/1 would leave the trailers out.
    let mut body = frames([Ok(Frame::data("ab".into())), trailers("sum", "1")]);
    body.peek(100).await.unwrap();
    assert_eq!(body.size_hint().exact(), None);

    let mut body = sized("abc");
    assert_eq!((body.peek(1).await.unwrap(), body.size_hint().exact()), (None, Some(3)));
}

#[tokio::test(start_paused = true)]
async fn a_response_that_holds_a_slot_keeps_its_length() {
    let upstream = upstream([reply(200).body(|| sized("abc"))]);
    let mut body = client(&limited(), &upstream).send(get()).await.unwrap().into_body();
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(3), false));
    body.frame().await.unwrap().unwrap();
    assert!(body.is_end_stream());
}

#[tokio::test(start_paused = true)]
async fn a_cut_body_is_reported_with_its_dependency() {
    let wall = limited();
    let (events, slow) = (Events::of(&wall), upstream([reply(200).body(|| trickle(5000))]));
    let response = client(&wall, &slow).send(get()).await.unwrap();
    let error = response.into_body().collect().await.unwrap_err();
    assert_eq!((error.dependency(), events.named("TimedOut").len()), (Some("a"), 1));
}

#[tokio::test(start_paused = true)]
async fn no_failure_in_a_response_body_says_that_the_request_was_not_applied() {
    let refused = || {
        let failure = Error::new("refused", Verdict::turned_over(seawall::Turnover::Refused));
        let frames = futures_util::stream::iter([Err::<Frame<bytes::Bytes>, _>(failure)]);
        Body::new(http_body_util::StreamBody::new(frames))
    };
    let response = client(&limited(), &upstream([reply(200).body(refused)])).send(post()).await;
    let error = response.unwrap().into_body().collect().await.unwrap_err();
    assert_eq!((error.effect(), error.verdict().turnover), (Effect::Unknown, None));
}

#[tokio::test(start_paused = true)]
async fn a_stream_keeps_its_slot_while_it_is_read_and_loses_it_when_it_is_not() {
    let bulkhead = BulkheadLayer::http(1);
    let stack = (DeadlineLayer::http(ms(1000)).streaming(), &bulkhead);
    let upstream = upstream([reply(200).body(|| chunks(["x"; 20]))]);
    let mut body = stack.layer(upstream).send(get()).await.unwrap().into_body();
    for _ in 0..10 {
        wait(300).await;
        body.frame().await.unwrap().unwrap();
    }
    assert_eq!(load(bulkhead.dependency()), (1, 0));
    wait(2500).await;
    assert_eq!(load(bulkhead.dependency()), (0, 0));
    assert_eq!(body.collect().await.unwrap().to_bytes().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn an_event_stream_that_breaks_does_not_count_against_the_circuit() {
    let breaker = CircuitLayer::http().consecutive_failures(1);
    let stream = reply(200).header("content-type", "text/event-stream").body(broken);
    let response = breaker.layer(upstream([stream])).send(get()).await.unwrap();
    response.into_body().collect().await.unwrap_err();
    assert_eq!(breaker.dependency().status()[0].circuit, CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_grpc_stream_that_the_server_cancels_does_not_count_against_the_circuit() {
    use h2::Reason;
    for (reason, expected) in
        [(Reason::CANCEL, CircuitState::Closed), (Reason::INTERNAL_ERROR, CircuitState::Open)]
    {
        let reset = move || {
            let reset = Err::<Frame<bytes::Bytes>, _>(h2::Error::from(reason));
            let reset = reset.map_err(|cause| Error::new(cause, Verdict::TRANSIENT));
            Body::new(http_body_util::StreamBody::new(futures_util::stream::iter([reset])))
        };
        let breaker = CircuitLayer::http().consecutive_failures(1);
        let request = request("POST", "/a.B/C").and("content-type", "application/grpc");
        let response = breaker.layer(upstream([reply(200).body(reset)])).send(request).await;
        response.unwrap().into_body().collect().await.unwrap_err();
        assert_eq!(breaker.dependency().status()[0].circuit, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_that_a_closure_is_reading_renews_the_closures_limit() {
    let wall = wall(|_| {});
    let endless = upstream([reply(200).body(|| trickle(1000))]);
    let download = || async {
        let mut body = client(&wall, &endless).send(get()).await?.into_body();
        for _ in 0..100 {
            body.frame().await.unwrap()?;
        }
        Ok::<_, Error>(())
    };
    wall.dependency("b").operation("copy").run(download).await.unwrap();
    assert_eq!(endless.now(), 100_000);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_being_buffered_renews_the_built_in_limit() {
    let wall = wall(|all| all.buffer_response = Some(50));
    let endless = upstream([reply(200).body(|| trickle(1000))]);
    client(&wall, &endless).send(get()).await.unwrap();
    assert_eq!((endless.now(), endless.calls()), (51_000, 1));
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_not_buffered() {
    let wall = wall(|all| all.buffer_response = Some(50));
    let endless = || reply(200).body(|| trickle(1000));
    for (request, reply) in [
        (get().with(Options::new().streaming()), endless()),
        (get(), endless().header("content-type", "text/event-stream")),
        (get(), reply(404).body(|| trickle(1000))),
    ] {
        let upstream = upstream([reply]);
        client(&wall, &upstream).send(request).await.unwrap();
        assert_eq!(upstream.now(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_recording_gives_its_bytes_back_when_its_call_ends() {
    let wall = wall(|all| all.retry.max_recorded = 6);
    for _ in 0..3 {
        let upstream = upstream([reply(503), reply(200)]);
        let request = request("PUT", URL).carrying(chunks(["ab", "cd"]));
        assert_eq!(client(&wall, &upstream).send(request).await.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_comes_in_one_piece_is_replayed_whatever_its_length() {
    let wall = wall(|all| all.retry.max_body = 2);
    for (body, status) in [(sized("abcdef"), 200), (chunks(["abcdef"]), 503)] {
        let upstream = upstream([reply(503), reply(200)]);
        let response = client(&wall, &upstream).send(request("PUT", URL).carrying(body)).await;
        assert_eq!(response.unwrap().status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_is_still_reading_the_request_hears_that_a_retry_has_taken_it() {
    let readers = Mutex::new(Vec::new());
    let inner = service_fn(|request: Request<Body>| {
        readers.lock().push(tokio::spawn(request.into_body().collect()));
        wait(10).map(|()| Response::builder().status(503).body(Body::empty()))
    });
    let service = RetryLayer::http().attempts(2).layer(inner);
    service.send(request("PUT", URL).carrying(trickle(60_000))).await.unwrap();
    let first = readers.lock().remove(0);
    assert_eq!(first.now_or_never().map(|read| read.unwrap().is_err()), Some(true));
}

#[tokio::test(start_paused = true)]
async fn a_response_that_stalls_while_it_is_being_buffered_times_out() {
    let wall = wall(|all| all.buffer_response = Some(50));
    let stalled = upstream([reply(200).body(|| trickle(100_000))]);
    let result = client(&wall, &stalled).send(get()).await;
    assert_eq!((kind(result), stalled.now()), (Some(ErrorKind::Timeout(TimeLimit::Total)), 30_000));
}

#[tokio::test(start_paused = true)]
async fn reading_ahead_yields_to_other_tasks_if_a_body_gives_only_empty_frames() {
    let mut body = chunks(vec![""; 1000]);
    assert!(body.peek(10).now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_drained_failure_is_whole_when_its_retry_is_refused() {
    let (wall, upstream) = (wall(|_| {}), upstream([reply(503).body(|| chunks(["a", "b", "c"]))]));
    let call = tokio::spawn(client(&wall, &upstream).send(get()));
    wait(10).await;
    wall.dependency("a").quarantine();
    assert_eq!(text(call.await.unwrap().unwrap()).await, "abc");
}

#[tokio::test(start_paused = true)]
async fn a_request_body_that_a_retry_has_taken_over_never_looks_complete() {
    let bodies = Mutex::new(Vec::new());
    let inner = service_fn(|request: Request<Body>| {
        bodies.lock().push(request.into_body());
        async { Response::builder().status(503).body(Body::empty()) }
    });
    let service = RetryLayer::http().attempts(2).layer(inner);
    service.send(request("PUT", URL).carrying(sized("abc"))).await.unwrap();
    let [first, mut second] = <[Body; 2]>::try_from(bodies.into_inner()).unwrap();
    second.frame().await.unwrap().unwrap();
    assert_eq!((first.is_end_stream(), second.is_end_stream()), (false, true));
}

#[tokio::test(start_paused = true)]
async fn an_echo_that_breaks_with_the_callers_own_upload_is_not_the_dependencys_failure() {
    let wall = wall(|all| all.circuit.consecutive_failures = Some(1));
    let echo = service_fn(|request: Request<Body>| async {
        std::io::Result::Ok(Response::new(request.into_body()))
    });
    let response = wall.dependency("a").http().layer(echo).send(post().carrying(broken())).await;
    response.unwrap().into_body().collect().await.unwrap_err();
    assert_eq!(wall.dependency("a").status()[0].circuit, CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_stream_may_pause_its_upload_but_must_be_answered_soon_after_it_ends() {
    let wall = wall(|all| all.deadline.total = ms(1000).into());
    for (upload, cut_at) in [(sized("abc"), 1000), (chunks(["a", "b"]), 300_000)] {
        let inner = service_fn(|request: Request<Body>| async {
            let mut body = request.into_body();
            body.frame().await;
            std::future::pending::<std::io::Result<Response<Body>>>().await
        });
        let (request, began) =
            (post().with(Options::new().streaming()), tokio::time::Instant::now());
        wall.dependency("a").http().layer(inner).send(request.carrying(upload)).await.unwrap_err();
        assert_eq!(began.elapsed(), ms(cut_at));
    }
}
