//! Prices, the planner and the site's power commands.

use std::time::Duration;

use ebbtide_protocol::messages::Nothing;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::{Client, Patience};

use crate::support::{Lab, NODES};

/// Dear for this hour and the next two, and then as given.
fn prices(later: u32) -> String {
    let hour = jiff::Timestamp::now().as_second() / 3600;
    (-200..60)
        .map(|offset| {
            format!(
                "{},{}\n",
                (hour + offset) * 3600,
                if offset < 3 { 500 } else { later }
            )
        })
        .collect()
}

/// No command shows whether the agent of a node that counts as off is in touch.
#[tokio::main(flavor = "current_thread")]
async fn wait_for_agents(lab: &Lab) {
    let client = Client::new(&lab.path("state"));
    let all_in_touch = async {
        loop {
            let reply = client
                .call(Kind::Cluster(Nothing {}), Patience::Endless)
                .await
                .unwrap();
            if reply
                .cluster
                .unwrap()
                .nodes
                .iter()
                .all(|node| node.is_reachable)
            {
                break;
            }
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), all_in_touch)
        .await
        .unwrap();
}

#[test]
fn a_large_job_waits_for_cheap_power_unless_it_opts_out_or_prices_change() {
    let lab = Lab::up(&format!("{NODES}[controller]\nprices = 'prices.csv'"));
    lab.sh("sbatch -W -N3 -c4 -t 4:00:00 --wrap true && kill -KILL $(cat state/controller.pid)");
    lab.write("prices.csv", &prices(10));
    lab.wait_for("scontrol show config | grep -c 'PricesUntil.*null'", "0");
    let job = lab.submit("-N3 -c4 -t 4:00:00 --wrap true");
    let row = lab.sh("squeue -h -o '%t %r %S %R'");
    let release = row.split(' ').nth(2).unwrap();
    assert_eq!(
        row,
        format!("PD HeldForPrice {release} (HeldForPrice until {release})")
    );
    let wait = format!("{release}Z")
        .parse::<jiff::Timestamp>()
        .unwrap()
        .duration_since(jiff::Timestamp::now());
    assert!((1..3).contains(&wait.as_hours()), "{wait}");

    lab.sh("sbatch -W --max-delay 0 -N3 -c4 -t 3:00:00 --wrap 'sleep 1' && srun -N3 -c4 -t 4:00:00 true");
    let row = lab.sh(&format!(
        "sacct -nXP -j {} -o EnergySource,Currency,ConsumedEnergyRaw,Cost",
        job + 1
    ));
    let [joules, cost] =
        [2, 3].map(|column| row.split('|').nth(column).unwrap().parse::<f64>().unwrap());
    assert!(
        row.starts_with("estimated|EUR|")
            && joules >= 3.0 * 450.0
            && (cost / (joules / 3.6e9 * 500.0) - 1.0).abs() < 0.01,
        "{row}"
    );

    let urgent = lab.submit("-N3 -c4 -t 4:00:00 --wrap true");
    assert_eq!(
        lab.sh(&format!(
            "squeue -h -j {urgent} -o %r; scontrol release {urgent}"
        )),
        "HeldForPrice"
    );
    lab.wait_for_job(urgent, "State", "COMPLETED");

    lab.write("prices.csv", "time,price\nnot,prices\n");
    lab.wait_for("grep -c 'prices.csv, line' up.log | tr 2-9 1", "1");
    lab.write("prices.csv", &prices(500));
    lab.wait_for_job(job, "State", "COMPLETED");
}

#[test]
fn idle_nodes_sleep_and_a_job_whose_node_fails_to_boot_goes_elsewhere() {
    let mut lab = Lab::new();
    let head = "boot = '0s'\n[[nodes]]\nnames = 'head'\nresources = { cpu = 1 }\nkeep_on = true\n";
    let power = "[power]\nidle_timeout = '1s'\noff_command = 'sh switch.sh off'\non_command = 'sh switch.sh on'";
    lab.write("cluster.toml", &format!("{NODES}{head}{power}"));
    lab.write("switch.sh", "echo $* >> switched; [ \"$*\" != 'on n1' ]");
    lab.start_up("");
    lab.wait_for("sinfo -h -o '%t %N'", "idle~ n[1-3]\nidle head");
    lab.sh("kill -KILL $(cat state/controller.pid)");
    // The agents outlive this off_command, and one that came back later would pass for a node that
    // has booted.
    wait_for_agents(&lab);
    lab.sh("sbatch -W -c2 --wrap true");
    assert_eq!(
        lab.sh("sacct -nXPD -o State,NodeList; sinfo -hR -o '%N %t %E'"),
        "COMPLETED|n2\nn1 down~ on_command failed with exit status: 1"
    );
    lab.wait_for(
        "sort switched | xargs",
        "off n1 off n2 off n2 off n3 on n1 on n2",
    );
}

#[test]
fn a_command_that_hangs_is_killed_with_its_children_and_its_node_stays_on() {
    let power = "boot = '0s'\n[power]\nidle_timeout = '0s'\nboot_timeout = '1s'\noff_command = 'sh hang.sh'\non_command = 'false'";
    let mut lab = Lab::new();
    lab.write("cluster.toml", &format!("{NODES}{power}"));
    lab.write(
        "hang.sh",
        "(setsid flock -s lock sleep 100 &); flock -s lock sleep 100",
    );
    lab.start_up("");
    lab.sh("sbatch -W --wrap true");
    lab.wait_for(
        "grep -c 'off_command was killed after 1s' up.log; test -e lock && flock -n lock echo free",
        "3\nfree",
    );
}

#[test]
fn a_price_file_that_is_cut_short_takes_back_no_price_even_over_a_restart() {
    let mut lab = Lab::new();
    lab.write(
        "cluster.toml",
        &format!("{NODES}[controller]\nprices = 'prices.csv'"),
    );
    lab.write("prices.csv", &prices(10));
    lab.start_up("");
    lab.submit("-N3 -c4 -t 4:00:00 --wrap true");
    let state = "squeue -h -o %r; scontrol show config | grep PricesUntil";
    let before = lab.sh(state);
    assert!(before.starts_with("HeldForPrice"), "{before}");
    // The controller looks at the file each second.
    lab.sh("sed -i '1d; 203,$d' prices.csv; sleep 3");
    assert_eq!(lab.sh(state), before);
    for change in ["true", "echo broken > prices.csv", "rm prices.csv"] {
        lab.kill_up();
        lab.sh(change);
        lab.start_up("");
        assert_eq!(lab.sh(state), before, "{change}");
    }
}

#[test]
fn a_pausable_job_is_suspended_through_a_peak_even_over_a_restart_and_others_run_on() {
    let lab = Lab::up(&format!("{NODES}[controller]\nprices = 'prices.csv'"));
    let counts = |file: &str| {
        format!("-c4 -t 8:00:00 --wrap 'until [ -e go ]; do echo >> {file}; sleep 0.05; done'")
    };
    let pausable = lab.submit(&format!("--pause-cost 1m {}", counts("paused")));
    let other = lab.submit(&counts("other"));
    lab.wait_for("ls paused other | wc -l", "2");
    lab.write("prices.csv", &prices(10));
    lab.wait_for(
        "squeue -h -o '%t %r' | sort | xargs",
        "R None S PausedForPrice",
    );
    let until = lab.sh(&format!("squeue -h -j {pausable} -o %R"));
    let hour = jiff::Timestamp::now().as_second() / 3600;
    let is_until = |hour: i64| {
        until.contains(
            &jiff::Timestamp::from_second(hour * 3600)
                .unwrap()
                .to_string()[..19],
        )
    };
    assert!(is_until(hour + 3) || is_until(hour + 2), "{until}");

    lab.sh("kill -KILL $(cat state/controller.pid)");
    lab.wait_for(&format!("squeue -h -j {pausable} -o %R"), &until);
    let grows = |file: &str| {
        lab.sh(&format!(
            "a=$(wc -l < {file}); sleep 0.5; echo $(($(wc -l < {file}) > a))"
        ))
    };
    assert_eq!([grows("paused"), grows("other")], ["0", "1"]);
    lab.sh(&format!("touch go; scontrol resume {pausable}"));
    [pausable, other]
        .into_iter()
        .for_each(|job| lab.wait_for_job(job, "State", "COMPLETED"));
}

#[test]
fn a_power_cap_keeps_a_job_waiting_and_refuses_one_that_could_never_run() {
    let lab = Lab::up(&format!("{NODES}[power]\ncap_kw = 1.1"));
    assert!(
        lab.sh("sbatch -N3 --wrap true 2>&1 || true")
            .contains("more than the power cap allows")
    );
    let first = lab.submit("-N2 -c4 --wrap 'until [ -e go ]; do sleep 0.05; done'");
    let second = lab.submit("-c4 --wrap true");
    lab.wait_for(
        "squeue -h -o '%t %r' | sort | xargs",
        "PD PowerNotAvail R None",
    );
    lab.sh("touch go");
    [first, second]
        .into_iter()
        .for_each(|job| lab.wait_for_job(job, "State", "COMPLETED"));
}
