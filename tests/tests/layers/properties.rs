//! Seeded properties of the header codecs and of body replay.

use proptest::prelude::*;
use seawall_tests::prelude::*;

fn header_value() -> impl Strategy<Value = Vec<u8>> {
    let plausible = "[-+ ]?[0-9]{0,30}[.,e]?[0-9]{0,3}[HMSmun]? ?".prop_map(String::into_bytes);
    prop_oneof![plausible, prop::collection::vec(prop_oneof![0x20..0x7f_u8, 0x80..=0xff_u8], 0..40)]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn grpc_timeout_is_legal_and_rounds_down_by_little(nanos in (0..60_u32).prop_flat_map(|bits| 1..=1_u64 << bits)) {
        let sent = in_paused_time(async {
            let upstream = upstream([reply(200)]);
            DeadlineLayer::http(Duration::from_nanos(nanos)).layer(upstream.clone()).send(get()).await.unwrap();
            grpc_timeout_nanos(upstream.seen()[0].header("grpc-timeout").unwrap())
        });
        prop_assert!(sent > 0 && sent <= nanos.into() && sent >= u128::from(nanos - nanos / 100_000));
    }

    #[test]
    fn no_header_lengthens_a_servers_deadline(value in header_value(), name in 0..3_usize) {
        in_paused_time(async {
            let (handler, mut request) = (upstream([hang()]), get());
            let name = ["grpc-timeout", "connect-timeout-ms", "x-envoy-expected-rq-timeout-ms"][name];
            request.headers_mut().insert(name, value.try_into().unwrap());
            let response = DeadlineLayer::server(ms(1000)).layer(handler.clone()).send(request).await.unwrap();
            assert!(response.status() == 504 && handler.now() <= 1000);
        });
    }

    #[test]
    fn no_hint_adds_an_attempt_or_shortens_the_backoff(value in header_value(), name in 0..2_usize) {
        in_paused_time(async {
            let upstream = upstream([reply(503).header(["retry-after", "retry-after-ms"][name], value)]);
            client(&wall(|all| all.retry.attempts = 3), &upstream).send(get()).await.unwrap();
            assert!(upstream.calls() <= 3 && upstream.now() < 30_000 && upstream.times().windows(2).all(|pair| pair[1] - pair[0] >= 100));
        });
    }

    #[test]
    fn every_attempt_gets_exactly_the_bytes_however_much_the_last_one_read(
        parts in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 0..12),
        reads in prop::array::uniform2(0..14_usize),
        cap in 1..400_usize,
    ) {
        let whole = parts.concat();
        let mut reads = reads.into_iter();
        let next_reads = Arc::new(Mutex::new(move || reads.next()));
        let inner = service_fn(move |request: Request<Body>| {
            let (reads, mut body) = ((next_reads.lock())(), request.into_body());
            async move {
                let Some(reads) = reads else { return Response::builder().body(body) };
                for _ in 0..reads {
                    body.frame().await;
                }
                Response::builder().status(503).body(Body::empty())
            }
        });
        in_paused_time(async {
            let client = wall(move |all| all.retry.max_body = cap).dependency("a").http().layer(inner);
            let response = client.send(request("PUT", URL).carrying(chunks(parts))).await.unwrap();
            if response.status() == 200 {
                assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), whole);
            } else {
                assert!(whole.len() > cap && report(&response).stop == Some(Stop::NotReplayable));
            }
        });
    }
}
