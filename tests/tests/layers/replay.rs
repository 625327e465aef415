//! Every attempt is the same request.

use http_body::Frame;
use seawall_tests::prelude::*;

fn put(body: Body) -> Request<Body> {
    request("PUT", URL).carrying(body)
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_replayed_up_to_the_cap_and_sent_once_beyond_it() {
    for (length, calls) in [(65_536, 3), (65_537, 1), (10 << 20, 1)] {
        let upstream = upstream([reply(503)]);
        let body = chunks(vec![7; length].chunks(1000).map(<[u8]>::to_vec));
        client(&fail_fast(|all| all.retry.max_body = 65_536), &upstream)
            .send(put(body))
            .await
            .unwrap();
        assert_eq!(
            upstream.seen().iter().map(|seen| seen.body.len()).collect::<Vec<_>>(),
            vec![length; calls]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_in_memory_is_replayed_at_any_size() {
    let upstream = upstream([reply(503)]);
    client(&fail_fast(|_| {}), &upstream).send(put(vec![7; 4 << 20].into())).await.unwrap();
    assert_eq!(
        upstream.seen().iter().map(|seen| seen.body.len()).collect::<Vec<_>>(),
        [4 << 20; 3]
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_carries_everything_and_nothing_from_the_last_attempt() {
    let upstream = upstream([reply(503), reply(503), reply(200)]);
    let signed =
        upstream.clone().map_request(|request: Request<Body>| request.and("signature", "once"));
    let body = frames([
        Ok(Frame::data("a".into())),
        Ok(Frame::data("b".into())),
        trailers("checksum", "9"),
    ]);
    let mut request = request("PUT", "https://me@a.test:8443/x?y=1")
        .carrying(body)
        .and("tag", "1")
        .and("tag", "2")
        .and("secret", "s");
    request.headers_mut().get_mut("secret").unwrap().set_sensitive(true);
    request.extensions_mut().insert(42_u8);
    *request.version_mut() = http::Version::HTTP_2;

    wall(|_| {}).dependency("a").http().layer(signed).send(request).await.unwrap();
    assert_eq!(upstream.calls(), 3);
    for Seen { head, body, trailers, .. } in upstream.seen() {
        assert_eq!(
            (head.uri.to_string(), head.version),
            ("https://me@a.test:8443/x?y=1".into(), http::Version::HTTP_2)
        );
        assert!(
            head.headers.get_all("tag").iter().eq(["1", "2"])
                && head.headers.get_all("signature").iter().eq(["once"])
        );
        assert!(head.headers["secret"].is_sensitive() && head.extensions.get() == Some(&42_u8));
        assert!(body == "ab" && trailers.unwrap()["checksum"] == "9");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_is_not_replayed_or_held_against_the_dependency() {
    let (wall, upstream) =
        (wall(|all| all.circuit.consecutive_failures = Some(1)), upstream([reply(200)]));
    let error = client(&wall, &upstream).send(put(broken())).await.unwrap_err();
    assert_eq!((error.attempts(), upstream.calls()), (1, 0));
    assert_eq!(wall.dependency("a").status()[0].circuit, CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_keeps_the_body_cannot_take_bytes_from_the_next() {
    let kept = Arc::new(Mutex::new(None::<Body>));
    let inner = service_fn(move |request: Request<Body>| {
        let (kept, mut body) = (kept.clone(), request.into_body());
        async move {
            let Some(mut first) = kept.lock().take() else {
                body.frame().await;
                *kept.lock() = Some(body);
                return Response::builder().status(503).body(Body::empty());
            };
            assert!(first.frame().await.unwrap().is_err());
            Response::builder().body(body)
        }
    });
    let response = wall(|_| {})
        .dependency("a")
        .http()
        .layer(inner)
        .send(put(chunks(["a", "b", "c"])))
        .await
        .unwrap();
    assert_eq!(text(response).await, "abc");
}
