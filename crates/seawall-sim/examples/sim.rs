//! Compares Seawall's defaults with no policy and with plain retries.
//!
//! ```sh
//! cargo run --profile sim -p seawall-sim --example sim -- search --draws 300
//! ```

use clap::Parser;
use seawall::BoxError;
use seawall_sim::{
    Bare, Comparison, Conditions, Draw, Named, PlainRetries, Protected, Scenario, Search, scenarios,
};

#[derive(Parser)]
enum Command {
    /// Runs scenarios that are drawn at random, and prints the means and the worst draws
    Search {
        /// The first seed
        #[arg(long, default_value_t = 1)]
        from: u64,
        #[arg(long, default_value_t = 300)]
        draws: usize,
        /// Shortens each draw to about this many calls
        #[arg(long, default_value_t = Draw::USUAL_CALLS)]
        calls: u32,
        /// Keeps only the draws whose description contains this, such as "pool" or "hangs"
        #[arg(long, default_value = "")]
        only: String,
        /// How many of the worst draws to print in each list
        #[arg(long, default_value_t = 10)]
        worst: usize,
        /// Leaves out plain retries, to save time
        #[arg(long)]
        no_plain: bool,
    },
    /// Prints the timeline of one draw, or of a fixed scenario
    Replay {
        /// The draw's seed, or part of the scenario's name
        what: String,
        /// The seconds in each line
        #[arg(long, default_value_t = 1.0)]
        step: f64,
        /// As it was in the search
        #[arg(long, default_value_t = Draw::USUAL_CALLS)]
        calls: u32,
        /// Prints the timelines of no policy and of plain retries too
        #[arg(long)]
        all: bool,
    },
    /// Runs the fixed scenarios, and prints each measure beside its target
    Rows {
        /// Keeps only the scenarios whose name contains this
        #[arg(default_value = "")]
        only: String,
        /// Keeps only one set of scenarios
        #[arg(long, value_parser = ["faults", "healthy", "outcomes"])]
        set: Option<String>,
        /// How many seeds each figure is the mean of
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=1000))]
        seeds: u64,
        /// Leaves out plain retries, to save time
        #[arg(long)]
        no_plain: bool,
    },
}

fn main() -> Result<(), BoxError> {
    let seawall = Protected::default();
    let policies = |no_plain| {
        let policies: [Named<'_>; 2] = [("Plain retries", &PlainRetries), ("Seawall", &seawall)];
        policies[usize::from(no_plain)..].to_vec()
    };
    match Command::parse() {
        Command::Search { from, draws, calls, only, worst, no_plain } => {
            let draws = (from..=u64::MAX).take(draws).map(|seed| Draw::with_calls(seed, calls));
            let draws = draws.filter(|draw| draw.to_string().contains(&only));
            let search = Search::run(draws, &policies(no_plain))?;
            println!("Worst against no policy:\n{}", search.worst_against(0, worst));
            if !no_plain {
                println!("Worst against plain retries:\n{}", search.worst_against(1, worst));
            }
            println!("Most load:\n{}", search.heaviest(worst / 2));
            println!("All draws:\n{}\n", search.summary_table(|_| true));
            println!("Without chains:\n{}", search.summary_table(|draw| !draw.is_chain()));
        }
        Command::Replay { what, step, calls, all } => {
            let (scenario, seed) = if let Ok(seed) = what.parse() {
                let draw = Draw::with_calls(seed, calls);
                println!("{draw}");
                (draw.scenario(), seed)
            } else {
                let scenario = matching(scenarios::all(), &what)?.swap_remove(0);
                println!("{}", scenario.name());
                (scenario, 1)
            };
            if all {
                println!("\nNo policy:\n{}", scenario.replay(&Bare, seed, step)?);
                println!("\nPlain retries:\n{}", scenario.replay(&PlainRetries, seed, step)?);
            }
            println!("\nSeawall:\n{}", scenario.replay(&seawall.watched(), seed, step)?);
        }
        Command::Rows { only, set, seeds, no_plain } => {
            let set = match set.as_deref() {
                Some("faults") => scenarios::faults(),
                Some("healthy") => scenarios::healthy(),
                Some(_) => scenarios::outcomes(),
                None => scenarios::all(),
            };
            let subjects = [vec![("Bare", &Bare as _)], policies(no_plain)].concat();
            let scenarios = matching(set, &only)?;
            let table = Comparison::run(&scenarios, &subjects, Conditions::default(), 1..=seeds)?;
            let met = table.rows.iter().filter(|row| row.is_met).count();
            println!("{table}\n\n{met} of {} targets are met.", table.rows.len());
        }
    }
    Ok(())
}

/// The scenarios whose name contains `text`, of which there is at least one.
fn matching(mut scenarios: Vec<Scenario>, text: &str) -> Result<Vec<Scenario>, BoxError> {
    scenarios.retain(|scenario| scenario.name().to_lowercase().contains(&text.to_lowercase()));
    if scenarios.is_empty() {
        return Err(format!("no scenario's name contains {text:?}").into());
    }
    Ok(scenarios)
}
