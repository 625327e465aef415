//! No policy, the peers and Seawall, on random draws and on the fixed scenarios.
//!
//! With no command it runs the search and the fixed scenarios, and draws the chart.

use std::ops::RangeInclusive;

use clap::{Parser, Subcommand};
use futures_util::future::join_all;
use plotters::prelude::*;
use seawall::BoxError;
use seawall_benches::subjects::{PEERS, REAL_TIME_PEERS};
use seawall_sim::{
    Bare, Comparison, Conditions, Draw, Endpoint, Named, Needs, PlainRetries, Protected, Search,
    Subject, scenarios,
};

/// The defaults were tuned on seeds below these.
const SEEDS: RangeInclusive<u64> = 1001..=1005;

const CHARTED: &str = "Pool at 2x, client alone";
const CHARTED_PEERS: [&str; 3] = ["reqwest-retry", "tower, limit 64", "seatbelt"];

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// The seed of the first draw. Those from three million up are kept for reporting, never for tuning
    #[arg(long, global = true, default_value_t = 3_000_000)]
    from: u64,
    #[arg(long, global = true, default_value_t = 1000)]
    draws: usize,
    /// Keeps only the fixed scenarios whose name contains this
    #[arg(long, global = true, default_value = "")]
    only: String,
    /// `cargo bench` passes this
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Every subject that can run in virtual time, on scenarios drawn at random
    Search,
    /// The same subjects on the fixed scenarios
    Rows,
    /// Draws docs/goodput.svg
    Chart,
    /// The peers that read the system's clock, once on each fault. It takes about four minutes
    RealTime,
    /// Seawall at a tenth and ten times the rate and the time
    Scaled,
}

fn main() -> Result<(), BoxError> {
    let arguments = Arguments::parse();
    match arguments.command {
        Some(Command::Search) => search(&arguments),
        Some(Command::Rows) => rows(&arguments.only),
        Some(Command::Chart) => chart(),
        Some(Command::RealTime) => real_time(&arguments.only),
        Some(Command::Scaled) => scaled(&arguments.only),
        None => {
            search(&arguments)?;
            rows(&arguments.only)?;
            chart()
        }
    }
}

fn search(arguments: &Arguments) -> Result<(), BoxError> {
    let seawall = Protected::default();
    let subjects = [&[("Plain retries", &PlainRetries as _)], &PEERS[..], &[("Seawall", &seawall)]];
    let draws = (arguments.from..=u64::MAX).take(arguments.draws).map(Draw::new);
    let search = Search::run(draws, &subjects.concat())?;
    println!("All draws:\n\n{}\n", search.summary_table(|_| true));
    println!("Without chains:\n\n{}\n", search.summary_table(|draw| !draw.is_chain()));
    println!("Seawall's worst against no policy:\n\n{}", search.worst_against(0, 10));
    println!("Its worst against plain retries:\n\n{}", search.worst_against(1, 10));
    Ok(())
}

fn rows(only: &str) -> Result<(), BoxError> {
    let seawall = Protected::default();
    let sets = [
        (scenarios::outcomes(), &PEERS[..]),
        (scenarios::faults(), &PEERS[..]),
        (scenarios::healthy(), &[][..]),
    ];
    for (mut set, peers) in sets {
        set.retain(|scenario| scenario.name().contains(only));
        let subjects = [&[("Bare", &Bare as _)], peers, &[("Seawall", &seawall)]].concat();
        if !set.is_empty() {
            println!("{}\n", Comparison::run(&set, &subjects, Conditions::default(), SEEDS)?);
        }
    }
    Ok(())
}

fn real_time(only: &str) -> Result<(), BoxError> {
    let (mut faults, usual) = (scenarios::faults(), Conditions::default());
    faults.retain(|scenario| scenario.name().contains(only));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let by_peer = REAL_TIME_PEERS.map(|(_, peer)| {
        runtime
            .block_on(join_all(faults.iter().map(|fault| fault.run(peer, usual, *SEEDS.start()))))
    });
    let peers = REAL_TIME_PEERS.map(|(name, _)| name);
    let mut table = Comparison::new(["Bare"].into_iter().chain(peers).chain(["Seawall"]));
    for (index, scenario) in faults.iter().enumerate() {
        let mut results = vec![scenario.measure(&Bare, usual, SEEDS)?];
        results.extend(by_peer.iter().map(|traces| scenario.figures(&traces[index..=index])));
        results.push(scenario.measure(&Protected::default(), usual, SEEDS)?);
        table.add(scenario, &results);
    }
    println!("{table}");
    Ok(())
}

fn scaled(only: &str) -> Result<(), BoxError> {
    let mut all = [scenarios::faults(), scenarios::healthy()].concat();
    all.retain(|scenario| scenario.name().contains(only));
    let subjects: [Named<'_>; 2] = [("Bare", &Bare), ("Seawall", &Protected::default())];
    for (rate, time) in [(0.1, 1.0), (10.0, 1.0), (1.0, 0.1), (1.0, 10.0)] {
        let table = Comparison::run(&all, &subjects, Conditions { rate, time }, 1001..=1002)?;
        println!("Rate x{rate}, time x{time}\n\n{table}\n");
    }
    Ok(())
}

/// `Seawall::default()`, which is not told how long its callers wait.
struct Unconfigured;

impl Subject for Unconfigured {
    fn client(&self, inner: Endpoint, _: Needs) -> Endpoint {
        Protected::default().client(inner, Needs::default())
    }

    fn server(&self, inner: Endpoint, _: Needs) -> Endpoint {
        Protected::default().server(inner, Needs::default())
    }
}

fn chart() -> Result<(), BoxError> {
    let scenario = scenarios::faults().into_iter().find(|scenario| scenario.name() == CHARTED);
    let scenario = scenario.ok_or("the charted scenario is gone")?;
    let seawall = Protected::default();
    let mut subjects: Vec<Named<'_>> = vec![("No policy", &Bare)];
    subjects.extend(PEERS.into_iter().filter(|(name, _)| CHARTED_PEERS.contains(name)));
    subjects.push(("Seawall, deadline.total = 1s", &seawall));
    subjects.push(("Seawall::default()", &Unconfigured));

    let area =
        SVGBackend::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/goodput.svg"), (760, 320))
            .into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(
            "A server that can do 500 calls/s is sent 1,000/s for 30 s. Callers wait 1 s",
            ("sans-serif", 18),
        )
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
        RGBColor(86, 180, 233),
        RGBColor(0, 114, 178),
    ];
    for ((name, subject), colour) in subjects.into_iter().zip(colours) {
        let trace = scenario.trace(subject, Conditions::default(), *SEEDS.start())?;
        let style = colour.stroke_width(2);
        let series = chart.draw_series(LineSeries::new(trace.replies_by_second(-9..59), style))?;
        series.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    chart.configure_series_labels().position(SeriesLabelPosition::UpperRight).draw()?;
    Ok(area.present()?)
}
