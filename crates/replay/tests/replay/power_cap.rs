//! No start and no boot takes a site past its cap.

use ebbtide_core::{Backfill, Decision};
use ebbtide_energy::Time;
use ebbtide_formats::Policy;
use ebbtide_replay::Replay;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{ORIGIN, hourly, only, replay, scenario, swf, watched};

const HOUR: i64 = 3600;

/// Ten one-core nodes of a kilowatt each.
fn run(power: &str, jobs: &[(i64, i64, u32)]) -> Replay {
    let cluster = format!(
        "name = 'c'\ntimezone = 'Europe/Berlin'\n[[nodes]]\nnames = 'n[1-10]'\nresources = {{ cpu = 1 }}\nboot = '0s'\n\
         watts = {{ busy = 1000, idle = 500 }}\n[power]\nidle_timeout = '30m'\n{power}"
    );
    replay(scenario(
        &swf(jobs),
        &cluster,
        None,
        only(Policy::PowerDown),
    ))
}

fn starts(power: &str, jobs: &[(i64, i64, u32)]) -> Vec<i64> {
    run(power, jobs).runs[0]
        .jobs
        .iter()
        .map(|job| job.start.seconds() - ORIGIN)
        .collect()
}

#[test]
fn jobs_wait_for_watts_and_idle_nodes_give_theirs_up() {
    assert_eq!(
        starts("cap_kw = 6", &[(0, 100, 4), (0, 100, 3), (0, 50, 2)]),
        [0, 100, 0]
    );
}

#[test]
fn the_cap_is_on_the_sites_meter() {
    let jobs = [(0, 100, 3), (0, 100, 3)];
    assert_eq!(
        [
            starts("cap_kw = 6", &jobs),
            starts("cap_kw = 6\n[tariff]\npue = 1.5", &jobs)
        ],
        [[0, 0], [0, 100]]
    );
}

#[test]
fn small_jobs_cannot_starve_a_large_one_of_watts() {
    let mut jobs = vec![(0, 100, 2), (1, 100, 5)];
    jobs.extend((1..50).map(|index| (index * 40, 100, 1)));
    assert_eq!(starts("cap_kw = 5", &jobs)[1], 100);
}

#[test]
fn a_job_does_not_start_if_it_would_run_into_a_window_that_it_breaks() {
    // The log begins at 01:00 by local clocks.
    let window = "caps = [{ days = 'mon', hours = '3-5', kw = 2 }]";
    assert_eq!(
        starts(
            window,
            &[(0, 2 * HOUR, 3), (0, 3 * HOUR, 3), (0, 3 * HOUR, 2)]
        ),
        [0, 4 * HOUR, 0]
    );
}

#[test]
fn a_job_that_no_time_of_the_week_could_power_is_left_out() {
    let replay = run(
        "cap_kw = 8\ncaps = [{ hours = '8-20', kw = 4 }]",
        &[(0, 60, 9), (0, 13 * HOUR, 5), (0, 12 * HOUR, 5)],
    );
    assert_eq!(
        replay.scenario.workload.skipped["that would break the power cap even alone"],
        2
    );
    assert_eq!(replay.runs[0].jobs[0].start.seconds() - ORIGIN, 19 * HOUR);
}

/// The most by which the draw exceeds `cap` at any instant, worked out afresh from the decisions.
fn worst_excess(
    replay: &Replay,
    decisions: &[(Time, Decision)],
    is_linear: bool,
    cap: impl Fn(i64) -> f64,
) -> f64 {
    let jobs = replay.scenario.workload.jobs();
    let outcomes = &replay.runs[0].jobs;
    let mut is_on = [true; 6];
    let mut running = Vec::new();
    let mut worst = f64::MIN;
    let hours = (0..(replay.runs[0].end.seconds() - ORIGIN) / HOUR)
        .map(|hour| Time::from_seconds(ORIGIN + hour * HOUR));
    let mut times: Vec<Time> = decisions.iter().map(|(now, _)| *now).chain(hours).collect();
    times.sort();
    times.dedup();
    let mut decisions = decisions.iter().peekable();
    for now in times {
        while let Some((_, decision)) = decisions.next_if(|(time, _)| *time == now) {
            match decision {
                Decision::Start {
                    job, allocation, ..
                } => running.push((job.0 as usize, allocation)),
                Decision::Evict { job, .. } => {
                    running.retain(|&(other, _)| other != job.0 as usize)
                }
                Decision::PowerOn(nodes) => is_on[nodes.indices()].fill(true),
                Decision::PowerOff(nodes) => is_on[nodes.indices()].fill(false),
                _ => {}
            }
        }
        running.retain(|&(job, _)| outcomes[job].end(&jobs[job]) > now);
        let mut cores = [0; 6];
        for span in running
            .iter()
            .flat_map(|(_, allocation)| allocation.spans())
        {
            cores[span.nodes.indices()]
                .iter_mut()
                .for_each(|cores| *cores += span.tasks);
        }
        let busy = |cores: u32| f64::from(if is_linear { cores } else { 4 * cores.min(1) }) / 4.0;
        let node = |(&is_on, cores)| if is_on { 0.2 + 0.8 * busy(cores) } else { 0.05 };
        worst =
            worst.max(is_on.iter().zip(cores).map(node).sum::<f64>() - cap(now.seconds() - ORIGIN));
    }
    worst
}

#[test]
fn random_logs_never_break_a_cap_and_all_finish() {
    let mut closest = f64::MIN;
    for seed in 0..144 {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut pick = |count: usize| dice.random_range(0..count);
        let draw = ["step", "linear"][pick(2)];
        let timeout = ["0s", "2h", "auto"][pick(3)];
        let queues = [
            "",
            "[[queues]]\nname = 'a'\nusers = ['1']\n[[queues]]\nname = 'b'\ndefault = true",
        ][pick(2)];
        let cluster = format!(
            "name = 'c'\n[[nodes]]\nnames = 'n[1-6]'\nresources = {{ cpu = 4 }}\ndraw = '{draw}'\n\
             watts = {{ busy = 1000, idle = 200, off = 50 }}\n\
             [power]\nidle_timeout = '{timeout}'\ncap_kw = 4.5\ncaps = [{{ hours = '6-9', kw = 2.5 }}]\n{queues}"
        );
        let mut settings = only([Policy::AlwaysOn, Policy::PowerDown, Policy::Planner][pick(3)]);
        let backfill = [
            Backfill::None,
            Backfill::Greedy,
            Backfill::Easy,
            Backfill::Conservative,
        ][pick(4)];
        settings.backfill = Some(backfill);
        let jobs: Vec<_> = (0..40)
            .map(|_| {
                (
                    pick(1500) as i64 * 60,
                    pick(20_000) as i64 + 1,
                    pick(14) as u32 + 1,
                )
            })
            .collect();
        let of_two_users = |(index, line): (usize, &str)| {
            line.replacen("-1 1 1 1", ["-1 1 1 1", "-1 1 2 1"][index % 2], 1)
        };
        let log: String = swf(&jobs)
            .split_inclusive('\n')
            .enumerate()
            .map(of_two_users)
            .collect();
        let prices = hourly((0..400).map(|hour| f64::from(hour % 7 * 30)));
        let (replay, decisions) = watched(scenario(&log, &cluster, Some(&prices), settings));
        let cap = |second: i64| {
            if (6..9).contains(&(second / HOUR % 24)) {
                2.5
            } else {
                4.5
            }
        };
        let excess = worst_excess(&replay, &decisions, draw == "linear", cap);
        assert!(
            excess < 1e-9 && replay.runs[0].jobs.len() > 30,
            "seed {seed}: {excess} kW over"
        );
        closest = closest.max(excess);
    }
    assert!(closest > -0.01, "the cap never binds");
}
