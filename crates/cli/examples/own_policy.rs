//! Evaluates a policy of one's own beside the baselines:
//! `cargo run --release --example own_policy [PRICES]`

use ebbtide_core::Switch;
use ebbtide_report::EvaluationReport;
use ebbtide_sim::hourly::{HourlyEvaluation, HourlyLens, HourlySettings, HourlySetup, Period};
use ebbtide_sim::{Agent, Evaluation};

/// Switches nodes on for the queue only while power is cheaper than usual.
struct Thrifty(HourlyLens);

impl Agent<Switch> for Thrifty {
    fn act(&mut self, observation: &[f32], _legal: &[bool]) -> Switch {
        let is_cheap = observation[HourlyLens::PRESENT_PRICE] < 0.0;
        self.0.switch_for(observation, if is_cheap { 3 } else { 0 })
    }
}

fn main() -> anyhow::Result<()> {
    let settings = HourlySettings {
        prices: std::env::args_os().nth(1).map(Into::into),
        ..HourlySettings::default()
    };
    let setup = HourlySetup::new(&settings)?.during(Period::All);
    let evaluation = HourlyEvaluation::run(
        &setup,
        &mut Thrifty(setup.lens().clone()),
        &[0, 1, 2],
        &[],
        None,
    );
    print!(
        "{}",
        EvaluationReport::new("thrifty", &Evaluation::Hourly(evaluation)).text()
    );
    Ok(())
}
