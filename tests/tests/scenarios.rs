//! A quick subset of the fault scenarios. Virtual time makes them exact.

use seawall_sim::{Bare, Conditions, Protected, scenarios};

fn assert_on_target(names: &[&str]) {
    let all = [scenarios::faults(), scenarios::healthy()].concat();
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
