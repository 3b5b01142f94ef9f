//! Learned stages in the controller.

use crate::support::{Lab, NODES};

const BRIEFLY: &str = "--cluster cluster.toml --environments 2 --hidden 4 --steps 300";

#[test]
fn a_learned_placement_runs_real_jobs_and_is_refused_on_another_cluster() {
    let mut lab = Lab::new();
    let rented = "name = 'rented'\n[[nodes]]\nnames = 'n[1-3]'\nresources = { cpu = 4, memory = '12GiB' }\n\
                  price_per_hour = 0.24\nboot = '0s'\n[power]\nidle_timeout = '0s'\n";
    lab.write("cluster.toml", rented);
    lab.sh("ebbtide generate --format executors --count 10 --max-executors 3 --out jobs.csv");
    lab.sh(&format!(
        "ebbtide train placement --jobs jobs.csv --longest-hold 1 --out placer {BRIEFLY}"
    ));

    lab.write("other.toml", &rented.replace("1-3", "1-2"));
    lab.refuses(
        "ebbtide up --cluster other.toml --placement learned:placer",
        "trained on 3 nodes, and the cluster has 2",
    );

    lab.write(
        "cluster.toml",
        &format!("{rented}[controller]\nplacement = 'learned:placer'"),
    );
    lab.start_up("");
    lab.sh("sbatch -W -n3 -t 1 --wrap 'srun hostname' && sbatch -W -N3 -c4 -t 1 --wrap true");
    assert_eq!(
        lab.sh("sacct -nXP -o State,AllocCPUS"),
        "COMPLETED|3\nCOMPLETED|12"
    );
}

#[test]
fn a_learned_policy_switches_real_nodes_and_starves_no_job() {
    let mut lab = Lab::new();
    let power =
        "boot = '0s'\n[power]\noff_command = 'sh switch.sh off'\non_command = 'sh switch.sh on'\n";
    lab.write(
        "cluster.toml",
        &format!("{NODES}{power}[controller]\nprices = 'prices.csv'\nmax_delay = '2s'"),
    );
    lab.write("switch.sh", "echo $* >> switched");
    let hour = jiff::Timestamp::now().as_second() / 3600;
    let prices =
        (-200..60).map(|offset| format!("{},{}\n", (hour + offset) * 3600, 50 + offset % 24));
    lab.write("prices.csv", &String::from_iter(prices));
    lab.sh(&format!(
        "ebbtide train hourly --hours 24 --max-job-nodes 2 --out switcher {BRIEFLY}"
    ));

    lab.start(
        "up",
        "ebbtide up --cluster cluster.toml --policy learned:switcher",
    );
    // With nothing waiting, every level leaves no idle node on, long before the idle timeout would.
    lab.wait_for("sinfo -h -o '%t %N'", "idle~ n[1-3]");
    lab.sh("sbatch -W -N3 -c4 -t 1 --wrap true");
    assert_eq!(
        lab.sh("sacct -nXP -o State; grep -c ^on switched"),
        "COMPLETED\n3"
    );
}
