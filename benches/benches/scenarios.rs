//! The fault scenarios: no policy, the peers' defaults, and Seawall's. It also draws the chart.
//!
//! Seawall and no policy run in virtual time. Two of the peers read the system's clock, so all the
//! peers run once in real time, together, which takes about five minutes. `scaled` runs Seawall at
//! a tenth and ten times the rate and the time instead.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use plotters::prelude::*;
use seawall::BoxError;
use seawall_benches::subjects::PEERS;
use seawall_sim::{Bare, Comparison, Conditions, Protected, Scenario, Trace, scenarios};

/// The defaults were tuned on seeds below these.
const SEEDS: RangeInclusive<u64> = 1001..=1005;

const CHARTED: &str = "Pool at 2x, client alone";

fn main() -> Result<(), BoxError> {
    if std::env::args().any(|word| word == "scaled") {
        for (rate, time) in [(0.1, 1.0), (10.0, 1.0), (1.0, 0.1), (1.0, 10.0)] {
            let all = [scenarios::faults(), scenarios::healthy()].concat();
            println!(
                "Rate x{rate}, time x{time}\n\n{}\n",
                beside_bare(&all, Conditions { rate, time }, 1001..=1002)?
            );
        }
        return Ok(());
    }

    let (faults, usual) = (scenarios::faults(), Conditions::default());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let by_peer = PEERS.map(|(_, peer)| {
        runtime
            .block_on(join_all(faults.iter().map(|fault| fault.run(&peer, usual, *SEEDS.start()))))
    });
    let mut table =
        Comparison::new(["Bare"].into_iter().chain(PEERS.map(|(name, _)| name)).chain(["Seawall"]));
    for (index, scenario) in faults.iter().enumerate() {
        let mut results = vec![scenario.measure(&Bare, usual, SEEDS)?];
        results.extend(by_peer.iter().map(|traces| scenario.figures(&traces[index..=index])));
        results.push(scenario.measure(&Protected::default(), usual, SEEDS)?);
        table.add(scenario, &results);
        if scenario.name() == CHARTED {
            let mut lines = vec![("No policy", scenario.trace(&Bare, usual, *SEEDS.start())?)];
            lines.extend(
                PEERS
                    .iter()
                    .zip(&by_peer)
                    .take(3)
                    .map(|((name, _), traces)| (*name, traces[index].clone())),
            );
            lines.push(("Seawall", scenario.trace(&Protected::default(), usual, *SEEDS.start())?));
            chart(&lines)?;
        }
    }
    println!("{table}\n\n{}", beside_bare(&scenarios::healthy(), usual, SEEDS)?);
    Ok(())
}

fn beside_bare(
    scenarios: &[Scenario],
    conditions: Conditions,
    seeds: RangeInclusive<u64>,
) -> Result<Comparison, BoxError> {
    let mut table = Comparison::new(["Bare", "Seawall"]);
    for scenario in scenarios {
        let bare = scenario.measure(&Bare, conditions, seeds.clone())?;
        table.add(
            scenario,
            &[bare, scenario.measure(&Protected::default(), conditions, seeds.clone())?],
        );
    }
    Ok(table)
}

fn chart(lines: &[(&str, Trace)]) -> Result<(), BoxError> {
    let area =
        SVGBackend::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/goodput.svg"), (760, 320))
            .into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption("A server that can do 500 calls/s is sent 1,000/s for 30 s", ("sans-serif", 18))
        .margin(12)
        .x_label_area_size(36)
        .y_label_area_size(52)
        .build_cartesian_2d(-10..60, 0..600_usize)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .x_desc("seconds")
        .y_desc("replies in time, per second")
        .draw()?;
    let colours = [
        RGBColor(130, 130, 130),
        RGBColor(230, 159, 0),
        RGBColor(204, 121, 167),
        RGBColor(213, 94, 0),
        RGBColor(0, 114, 178),
    ];
    for ((name, trace), colour) in lines.iter().zip(colours) {
        let style = colour.stroke_width(2);
        let series = chart.draw_series(LineSeries::new(trace.replies_by_second(-9..59), style))?;
        series.label(*name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    chart.configure_series_labels().position(SeriesLabelPosition::UpperRight).draw()?;
    Ok(area.present()?)
}
