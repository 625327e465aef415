use seawall_core::hedge::Quantile;
use seawall_core::latency::{UsualLatency, had_full_timeout};

use crate::ms;

#[test]
fn a_quantile_is_found_after_a_warm_up_and_follows_a_change() {
    let quantile = Quantile::default();
    for scale in [1, 10, 1] {
        for call in 0..20_000 {
            quantile.observe(ms(scale * (1 + call * 37 % 100)), 0.9);
        }
        assert!((ms(85 * scale)..ms(95 * scale)).contains(&quantile.get().unwrap()));
    }
    let young = Quantile::default();
    let known: Vec<_> =
        (0..20).map(|_| young.observe(ms(5), 0.9)).map(|()| young.get().is_some()).collect();
    assert_eq!(known.iter().position(|&is_known| is_known), Some(19));
}

#[test]
fn the_usual_latency_rises_at_once_and_falls_slowly_to_a_floor() {
    let usual = UsualLatency::default();
    assert_eq!(usual.well_past(), None);
    usual.observe(ms(256).into());
    assert_eq!(usual.well_past(), Some(ms(1024)));
    usual.observe(ms(1).into());
    assert_eq!(usual.get(), Some(ms(255)));
    (0..2000).for_each(|_| usual.observe(ms(1).into()));
    assert_eq!(usual.get(), Some(ms(10)));
}

#[test]
fn nine_tenths_of_a_timeout_count_as_all_of_it() {
    assert_eq!(
        [899, 900].map(|ran| had_full_timeout(ms(ran).into(), ms(1000).into())),
        [false, true]
    );
}
