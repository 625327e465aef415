//! Readiness.

use seawall::ops::Standing::{self, Degraded, NotReady, Ready};
use seawall_tests::prelude::*;

/// Calls each operation for some seconds, probing as an orchestrator would.
async fn after(
    seconds: u32,
    operations: &[&'static str],
    wall: &Seawall,
    upstream: &Upstream,
) -> Standing {
    let mut status = Ready;
    for _ in 0..seconds * 20 {
        for &name in operations {
            let _ = client(wall, upstream)
                .send(get().and("name", name).with(Options::new().operation(name)))
                .await;
        }
        wait(50).await;
        status = wall.probes().readiness().await.status;
    }
    status
}

fn half_dead() -> Upstream {
    Upstream::by(|seen| reply(if seen.header("name") == Some("dead") { 500 } else { 200 }))
}

#[tokio::test(start_paused = true)]
async fn only_a_critical_dependency_that_is_wholly_down_for_ten_seconds_fails_readiness() {
    let (critical, upstream) = (wall(|all| all.critical = true), half_dead());
    assert_eq!(after(1, &["alive"], &critical, &upstream).await, Ready);
    assert_eq!(after(20, &["alive", "dead"], &critical, &upstream).await, Degraded);
    assert_eq!(after(11, &["dead"], &critical, &upstream).await, NotReady);

    assert_eq!(after(10, &["dead"], &wall(|all| all.critical = true), &upstream).await, Degraded);
    assert_eq!(after(20, &["dead"], &wall(|_| {}), &upstream).await, Degraded);
}

#[tokio::test(start_paused = true)]
async fn a_replica_with_no_traffic_becomes_ready_again() {
    let (wall, upstream) = (wall(|all| all.critical = true), half_dead());
    assert_eq!(after(12, &["dead"], &wall, &upstream).await, NotReady);
    assert_eq!(after(11, &[], &wall, &upstream).await, Degraded);
}

#[tokio::test(start_paused = true)]
async fn checks_run_together_are_cached_and_reveal_nothing() {
    let (slow, hung) = (upstream([reset().after(300)]), upstream([hang()]));
    let check = |upstream: &Upstream| {
        let upstream = upstream.clone();
        move || upstream.send(get()).map(|result| result.map(drop))
    };
    let probes = Seawall::default().probes().check("cache", ms(500), check(&slow)).critical_check(
        "db",
        ms(500),
        check(&hung),
    );
    let readiness = join_all((0..10).map(|_| probes.readiness())).await.remove(9);
    assert_eq!((slow.now(), slow.calls(), hung.calls(), readiness.status), (500, 1, 1, NotReady));
    assert!(
        readiness
            .findings
            .iter()
            .map(|finding| (finding.status, finding.problem))
            .eq([(Degraded, "the check failed"), (NotReady, "the check timed out")])
    );

    hung.switch_to([reply(200)]);
    wait(1000).await;
    assert_eq!(probes.readiness().await.status, Degraded);
}
