//! Response bodies under deadlines.

use seawall_tests::prelude::*;

#[tokio::test(start_paused = true)]
async fn a_body_that_outlives_the_deadline_ends_in_an_error_that_names_the_setting() {
    let upstream = upstream([reply(200).after(600).body(|| trickle(100))]);
    let response = client(&wall(|all| all.deadline.total = ms(1000).into()), &upstream)
        .send(get())
        .await
        .unwrap();
    let error = response.into_body().collect().await.unwrap_err().to_string();
    assert!(
        upstream.now() == 1000
            && error.contains("`deadline.total`")
            && error.contains("`streaming`"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_bounded_only_by_its_gaps() {
    let declared = (get().with(Options::new().streaming()), "text/plain", None);
    for (request, content_type, budget) in [declared, (get(), "text/event-stream", Some(30_000))] {
        let upstream =
            upstream([reply(200).header("content-type", content_type).body(|| trickle(299_000))]);
        let mut body = client(&wall(|_| {}), &upstream).send(request).await.unwrap().into_body();
        for _ in 0..20 {
            body.frame().await.unwrap().unwrap();
        }
        assert_eq!(upstream.seen()[0].budget(), budget);
    }
    let silent = upstream([reply(200).body(|| trickle(301_000))]);
    let body =
        client(&wall(|all| all.streaming = true), &silent).send(get()).await.unwrap().into_body();
    assert_eq!(
        (kind(body.collect().await), silent.now()),
        (Some(ErrorKind::Timeout(TimeLimit::Idle)), 300_000)
    );
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_event_streams_are_neither_cut_nor_counted() {
    let wall = Seawall::default();
    let events =
        upstream([reply(200).header("content-type", "text/event-stream").body(|| trickle(60_000))]);
    let client = wall.dependency("a").http().layer(wall.server().layer(events));
    let mut bodies = Vec::new();
    for _ in 0..10_000 {
        bodies.push(client.send(get()).await.unwrap().into_body());
    }
    assert_eq!(
        (load(&wall.dependency("a")), wall.snapshot().server.keys[0].in_flight),
        ((0, 0), 0)
    );
    assert!(
        join_all(bodies.iter_mut().map(BodyExt::frame))
            .await
            .into_iter()
            .all(|frame| frame.unwrap().is_ok())
    );
}

#[tokio::test(start_paused = true)]
async fn three_thousand_calls_at_once_succeed_with_their_bodies_read_afterwards() {
    let client = client(&Seawall::default(), &upstream([reply(200).after(50).text("ok")]));
    for response in join_all((0..3000).map(|_| client.send(get()))).await {
        assert_eq!(text(response.unwrap()).await, "ok");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_upload_or_reader_is_no_fault_of_the_dependency() {
    let wall = wall(|all| {
        (all.circuit.consecutive_failures, all.deadline.total) = (Some(1), ms(1000).into())
    });
    let client = client(&wall, &upstream([reply(200).body(|| trickle(1))]));
    client.send(post().carrying(trickle(300))).await.unwrap_err();
    let response = client.send(get()).await.unwrap();
    wait(2000).await;
    response.into_body().collect().await.unwrap_err();
    assert_eq!(wall.dependency("a").status()[0].circuit, CircuitState::Closed);
}
