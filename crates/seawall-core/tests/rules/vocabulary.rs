use seawall_core::Effect::{Applied, NotApplied, Unknown};
use seawall_core::Health::{Failure, Neutral, Success};
use seawall_core::Verdict;
use seawall_core::circuit::State;
use seawall_core::retry::Stop;
use seawall_core::settings::{Level, Limit, Settings};

#[test]
fn each_verdict_means_what_its_name_says() {
    let table = [
        (Verdict::SUCCESS, (Success, Applied, false, false)),
        (Verdict::NEUTRAL, (Neutral, Unknown, false, false)),
        (Verdict::PERMANENT, (Failure, Unknown, false, true)),
        (Verdict::TRANSIENT, (Failure, Unknown, true, true)),
        (Verdict::UNSENT, (Failure, NotApplied, true, true)),
        (Verdict::THROTTLED, (Neutral, NotApplied, true, true)),
        (Verdict::REFUSED, (Neutral, NotApplied, false, true)),
    ];
    for (verdict, meaning) in table {
        assert_eq!(
            (verdict.health, verdict.effect, verdict.transient, verdict.degradable),
            meaning
        );
        assert_eq!(verdict.is_final_answer(), verdict == Verdict::SUCCESS);
        assert_eq!(verdict.with_health(Success).is_final_answer(), !verdict.degradable);
    }
    let mut unfinished = Verdict::SUCCESS;
    unfinished.transient = true;
    assert!(!unfinished.is_final_answer());
}

#[test]
fn names_in_labels_and_on_the_wire_are_stable() {
    assert_eq!(
        format!("{} {} {}", State::HalfOpen, Stop::NotRepeatable, NotApplied.as_str()),
        "half-open not-repeatable not-applied"
    );
}

#[test]
fn only_an_operation_can_declare_itself_safe() {
    let mut settings = Settings::server();
    assert!(
        settings.validate(Level::Whole).is_ok()
            && settings.bulkhead.limit == Some(Limit::Unlimited)
    );
    settings.read_only = true;
    assert_eq!(settings.validate(Level::Operation), Ok(()));
    assert_eq!(settings.validate(Level::Whole).unwrap_err().field(), "read_only");
}
