//! What is kept apart, and how much is kept.

use seawall_tests::prelude::*;

fn touchy(more: fn(&mut Settings)) -> Seawall {
    wall(move |all| {
        (all.retry.attempts, all.circuit.consecutive_failures, all.circuit.open_for) =
            (1, Some(1), Some(ms(3_600_000)));
        more(all);
    })
}

fn named(operation: impl ToString) -> Request<Body> {
    get().with(Options::new().operation(operation.to_string()))
}

#[tokio::test(start_paused = true)]
async fn origins_operations_and_partitions_each_have_a_circuit() {
    let client = client(&touchy(|_| {}), &upstream([reply(500), reply(200)]));
    client.send(request("GET", "http://a.test/x?q=1")).await.unwrap();
    let others = ["http://b.test/", "http://a.test:8080/", "https://a.test/", "/no-authority"]
        .map(|url| request("GET", url));
    for request in
        others.into_iter().chain([named("other"), get().with(Options::new().partition("eu"))])
    {
        assert_eq!(kind(client.send(request).await), None);
    }
    for url in ["http://A.TEST:80/y?q=2", "http://u:p@a.test/"] {
        assert_eq!(kind(client.send(request("GET", url)).await), Some(ErrorKind::CircuitOpen));
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_names_the_operation_and_brings_its_settings() {
    let policy = Policy::new().operation("a", "search", |search| {
        (search.route, search.read_only) = (Some("post /items/{id}".into()), true);
        search.retry.attempts = 3;
    });
    let client = client(&Seawall::new(policy).unwrap(), &upstream([reset()]));
    let error = client.send(request("POST", "http://a.test/items/7?q=1")).await.unwrap_err();
    assert_eq!((error.operation(), error.attempts()), (Some("search"), 3));
    let error = client.send(request("POST", "http://a.test/other/7")).await.unwrap_err();
    assert_eq!((error.operation(), error.attempts()), (None, 1));
}

#[tokio::test(start_paused = true)]
async fn keys_are_bounded_and_those_that_matter_are_kept() {
    let wall = touchy(|all| {
        (all.max_keys, all.bulkhead.limit, all.bulkhead.queue) = (100, Some(1.into()), 0)
    });
    let (events, upstream) =
        (Events::of(&wall), upstream([reply(500), reply(200).body(|| trickle(1)), reply(200)]));
    let client = client(&wall, &upstream);
    client.send(named("open")).await.unwrap();
    let _holding = client.send(request("GET", "http://busy.test/")).await.unwrap();
    for status in [200, 500] {
        upstream.switch_to([reply(status)]);
        for key in 0..5_000 {
            client.send(named(format!("{status}-{key}"))).await.unwrap();
        }
        assert!(wall.dependency("a").status().len() <= 101);
    }
    assert_eq!(kind(client.send(named("open")).await), Some(ErrorKind::CircuitOpen));
    assert_eq!(
        kind(client.send(request("GET", "http://busy.test/")).await),
        Some(ErrorKind::BulkheadFull)
    );
    assert_eq!(kind(client.send(named("new")).await), None);
    assert!(!events.named("KeysExhausted").is_empty());

    for key in 0..20 {
        wait(11 * 60_000).await;
        client.send(named(key)).await.unwrap();
    }
    assert!(wall.dependency("a").status().len() < 10);
}

#[tokio::test(start_paused = true)]
async fn a_key_of_over_a_kibibyte_is_served_but_not_kept() {
    let wall = wall(|_| {});
    client(&wall, &upstream([reply(200)])).send(named("x".repeat(2000))).await.unwrap();
    assert_eq!(wall.dependency("a").status()[0].operation, None);
}

#[test]
fn dependencies_beyond_ten_thousand_share_a_name() {
    let wall = Seawall::default();
    let names: Vec<_> = (0..10_002)
        .map(|index| wall.dependency(&index.to_string()).name().unwrap().to_owned())
        .collect();
    assert_eq!(names[9_999..], ["9999", "other", "other"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_policy_keeps_circuits_slots_and_budgets() {
    let wall = touchy(|all| all.bulkhead.limit = Some(1.into()));
    let upstream = upstream([reply(500), reply(200).body(|| trickle(1)), reply(200)]);
    let client = client(&wall, &upstream);
    client.send(named("open")).await.unwrap();
    let holding = client.send(get()).await.unwrap();
    let policy = Policy::new().defaults(|all| {
        (all.bulkhead.limit, all.bulkhead.queue, all.deadline.total) =
            (Some(1.into()), 0, ms(700).into())
    });
    wall.set_policy(policy).unwrap();

    assert_eq!(kind(client.send(get()).await), Some(ErrorKind::BulkheadFull));
    assert_eq!(kind(client.send(named("open")).await), Some(ErrorKind::CircuitOpen));
    assert_eq!(wall.dependency("a").status()[0].retry_tokens, 10.13);
    drop(holding);
    client.send(get()).await.unwrap();
    assert_eq!(upstream.seen()[2].budget(), Some(700));
}
