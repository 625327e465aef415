//! Polls a job until it is done, for at most 20 attempts and 5 seconds.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use seawall::settings::{Backoff, Limit};
use seawall::{BoxError, Custom, Policy, Seawall, Verdict};

#[derive(Debug)]
enum Job {
    Running,
    Done,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let wall = Seawall::new(Policy::new().operation("exports", "poll", |poll| {
        poll.read_only = true;
        poll.deadline.total = Duration::from_secs(5).into();
        poll.retry.attempts = 20;
        poll.retry.backoff = Backoff::fixed(Duration::from_millis(50));
        // These repeats are expected, so they must not drain the budget for real failures.
        poll.retry.budget = Limit::Unlimited;
    }))?;
    let until_done = Custom::new().classify(|job| {
        let mut verdict = Verdict::SUCCESS;
        verdict.transient = matches!(job, Job::Running);
        verdict
    });

    let polls = AtomicU32::new(0);
    let ask = || async {
        std::io::Result::Ok(if polls.fetch_add(1, Ordering::Relaxed) < 4 {
            Job::Running
        } else {
            Job::Done
        })
    };
    // If either cap is reached, the last answer is returned, and its report says which.
    let job =
        wall.dependency("exports").operation("poll").with(until_done.reported()).run(ask).await?;
    println!("{:?} after {} polls", job.value, job.report.attempts);
    Ok(())
}
