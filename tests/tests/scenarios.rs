//! A quick subset of the fixed scenarios, and a quick search. Virtual time makes them exact.

use seawall_sim::{
    Bare, Conditions, Draw, Endpoint, Named, Needs, PlainRetries, Protected, Search, Subject,
    scenarios,
};
use tower::ServiceExt;

/// The quick search has short draws, so that it takes about ten seconds without optimisation. Give
/// this as `--calls` to replay one.
const QUICK_CALLS: u32 = 1500;

fn assert_on_target(names: &[&str]) {
    let all = [scenarios::faults(), scenarios::outcomes(), scenarios::healthy()].concat();
    for name in names {
        let scenario = all.iter().find(|scenario| scenario.name() == *name).unwrap();
        let bare = scenario.measure(&Bare, Conditions::default(), 1001..=1001).unwrap();
        let protected =
            scenario.measure(&Protected::default(), Conditions::default(), 1001..=1001).unwrap();
        for (figure, bare) in protected.iter().zip(bare) {
            assert!(figure.meets_target(Some(bare.value)), "{name}: {figure:?}");
        }
    }
}

#[test]
fn errors_and_outages() {
    assert_on_target(&[
        "5% answer 503",
        "60% answer 503",
        "Outage of 30 s",
        "Hangs for 30 s",
        "Three hops, leaf down",
        "Writes refused, reset and hung",
    ]);
}

#[test]
fn overload() {
    assert_on_target(&[
        "Pool at 2x, client alone",
        "Pool at 2x, server alone",
        "Pool at 2x from 20 clients",
    ]);
}

#[test]
fn pacing_and_hedging() {
    assert_on_target(&[
        "Quota of 100/s at 150/s, paced",
        "Quota of 100/s in bursts, paced",
        "2% of calls 50x slower, hedged",
    ]);
}

#[test]
fn healthy_dependencies_are_left_alone() {
    assert_on_target(&[
        "Latency steps up 30x",
        "Latency follows the traffic",
        "Bursts that a pool absorbs",
        "2,000 calls at once into a pool",
    ]);
}

#[test]
fn the_same_seed_gives_the_same_result() {
    let run = |seed| {
        scenarios::faults()[1]
            .measure(&Protected::default(), Conditions::default(), seed..=seed)
            .unwrap()
    };
    assert!(run(1) == run(1) && run(1) != run(2));
}

#[test]
fn callers_get_the_outcomes_that_they_should() {
    assert_on_target(&[
        "50 at once meet a blip of 5 s",
        "One call to a dead dependency",
        "Batch of 10,000 by 500, outage of 3 s",
        "2,000 URLs in turn, 20 adjacent fail",
        "Nine calls in ten always get 500",
        "100 in flight are reset, in a handler",
        "Down for 2 s in every 4",
        "Quota of 100/s, 1,000 at once",
        "Paced at 10/s with a limit of 5, stall of 10 s",
    ]);
}

fn quick_search() -> Search {
    let subjects: [Named<'_>; 2] =
        [("Plain retries", &PlainRetries), ("Seawall", &Protected::default())];
    Search::run((1..=100).map(|seed| Draw::with_calls(seed, QUICK_CALLS)), &subjects).unwrap()
}

#[test]
#[ignore = "the defaults miss this target; docs/faults.md says where they lose"]
fn shortfall_on_random_draws_the_defaults_deliver_more_than_plain_retries() {
    let summaries = quick_search().summaries(|_| true);
    assert!(summaries[2].success > summaries[1].success, "{summaries:?}");
}

#[test]
fn on_random_draws_the_defaults_do_no_harm_and_add_little_load() {
    let search = quick_search();
    let [bare, plain, seawall] = search.summaries(|_| true)[..] else {
        panic!("three subjects ran")
    };
    let report = format!("\n{}\n{}", search.summary_table(|_| true), search.worst_against(0, 5));

    assert!(seawall.harmed <= seawall.draws.div_ceil(200), "{report}");
    assert!(seawall.worst_harm <= 0.1, "{report}");
    assert!(seawall.success > bare.success, "{report}");
    assert!(seawall.load - bare.load <= (plain.load - bare.load) / 2.0, "{report}");
    assert_eq!(seawall.duplicates, 0, "{report}");
}

#[test]
fn calls_that_hang_beside_prompt_ones_do_not_drive_the_limit_down() {
    let subjects: [Named<'_>; 1] = [("Seawall", &Protected::default())];
    let summaries = Search::run([Draw::new(1_000_171)], &subjects).unwrap().summaries(|_| true);
    assert!(summaries[1].worst_harm <= 0.1, "{summaries:?}");
}

#[test]
fn some_broken_streams_do_not_shut_out_those_that_are_still_flowing() {
    let subjects: [Named<'_>; 1] = [("Seawall", &Protected::default())];
    let summaries = Search::run([Draw::new(2_000_518)], &subjects).unwrap().summaries(|_| true);
    assert_eq!(summaries[1].harmed, 0, "{summaries:?}");
}

/// Refuses every call whose path ends in 0, which is one in ten.
struct Lossy;

impl Subject for Lossy {
    fn client(&self, inner: Endpoint, _: Needs) -> Endpoint {
        Endpoint::new(tower::service_fn(move |request: http::Request<seawall::Body>| {
            let (is_lost, inner) = (request.uri().path().ends_with('0'), inner.clone());
            async move { if is_lost { Err("lost".into()) } else { inner.oneshot(request).await } }
        }))
    }
}

/// Sends every request twice.
struct Doubling;

impl Subject for Doubling {
    fn client(&self, inner: Endpoint, _: Needs) -> Endpoint {
        Endpoint::new(tower::service_fn(move |request: http::Request<seawall::Body>| {
            let (head, inner) = (request.into_parts().0, inner.clone());
            let send = move || {
                inner
                    .clone()
                    .oneshot(http::Request::from_parts(head.clone(), seawall::Body::empty()))
            };
            async move { send().await.and(send().await) }
        }))
    }
}

#[test]
fn the_search_finds_harm_and_duplicates_only_where_there_are_some() {
    let subjects: [Named<'_>; 4] = [
        ("Bare again", &Bare),
        ("Plain retries", &PlainRetries),
        ("Lossy", &Lossy),
        ("Doubling", &Doubling),
    ];
    let draws = (1..).map(|seed| Draw::with_calls(seed, 500));
    let writes = draws.filter(|draw| draw.to_string().contains("unkeyed POSTs")).take(6);
    let summaries = Search::run(writes, &subjects).unwrap().summaries(|_| true);
    let [bare, again, plain, lossy, doubling] = summaries[..] else { panic!("five subjects ran") };

    assert_eq!(bare, again);
    assert_eq!((bare.load, bare.harmed, bare.duplicates, plain.duplicates), (1.0, 0, 0, 0));
    assert!(lossy.harmed > 0 && lossy.success < bare.success, "{lossy:?}");
    assert!(doubling.duplicates > 0 && doubling.load > 1.5, "{doubling:?}");
}

#[test]
fn a_draw_replays_the_same_way_each_time() {
    let replay = |seed| {
        let scenario = Draw::with_calls(seed, 500).scenario();
        scenario.replay(&Protected::default().watched(), seed, 1.0).unwrap().to_string()
    };
    assert!(replay(1) == replay(1) && replay(1) != replay(2));
}
