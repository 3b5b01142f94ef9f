//! Daemons that are killed, and links that are cut.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{Lab, NODES};

#[test]
fn a_running_job_survives_its_controller_and_its_agent() {
    let mut lab = Lab::up(NODES);
    lab.submit("--wrap 'echo once >> ran; until [ -e go ]; do sleep 0.05; done; exit 7'");
    lab.sh("sbatch -d afternotok:1 --wrap true");
    lab.wait_for("cat ran", "once");
    // It ends while nothing else is running.
    lab.kill_up();
    lab.sh("touch go; flock state/nodes/n1/steps/1.0.4294967295 true");
    lab.start_up("");
    lab.wait_for(
        "sacct -nXPD -o State,ExitCode; cat ran",
        "FAILED|7:0\nCOMPLETED|0:0\nonce",
    );
}

/// A controller and three agents, each in a network namespace of its own.
struct Network {
    lab: Lab,
    prefix: String,
}

impl Network {
    fn new(settings: &str) -> Network {
        static NETWORKS: AtomicU32 = AtomicU32::new(0);
        let prefix = format!(
            "ebbtide-{}-{}",
            std::process::id(),
            NETWORKS.fetch_add(1, Ordering::Relaxed)
        );
        let mut network = Network {
            lab: Lab::new(),
            prefix: prefix.clone(),
        };
        network.lab.write(
            "cluster.toml",
            &format!("{NODES}[controller]\nprices = 'prices.csv'\n{settings}"),
        );
        network.lab.sh(
            "for hour in -1 0 1 2; do echo $((($(date +%s) / 3600 + hour) * 3600)),100; done > prices.csv",
        );
        network.lab.sh(&format!(
            "set -e; ip netns add {prefix}-0; hub='ip -n {prefix}-0'; $hub link add hub type bridge; $hub addr add 10.77.0.100/24 dev hub; $hub link set hub up; $hub link set lo up
             for n in 1 2 3; do
                 ip netns add {prefix}-$n; $hub link add n$n type veth peer eth0 netns {prefix}-$n; $hub link set n$n master hub up
                 ip -n {prefix}-$n addr add 10.77.0.$n/24 dev eth0; ip -n {prefix}-$n link set eth0 up
             done"
        ));
        network.start(0, "");
        network.lab.wait_for("scontrol ping | grep -c 'is UP'", "1");
        (1..=3).for_each(|node| network.start(node, "--token $(ebbtide token)"));
        network.lab.wait_for("sinfo -h -o '%t %N'", "idle n[1-3]");
        network
    }

    /// Host 0 is the controller's.
    fn start(&mut self, host: u32, flags: &str) {
        let daemon = match host {
            0 => "controller --cluster cluster.toml --listen 10.77.0.100:7817".into(),
            _ => format!(
                "agent --state n{host} --name n{host} --controller 10.77.0.100:7817 {flags}"
            ),
        };
        self.lab.start(
            &name(host),
            &format!(
                "nsenter --net=/run/netns/{}-{host} ebbtide {daemon}",
                self.prefix
            ),
        );
    }

    fn set_link(&self, node: u32, state: &str) {
        self.lab
            .sh(&format!("ip -n {}-0 link set n{node} {state}", self.prefix));
    }
}

fn name(host: u32) -> String {
    if host == 0 {
        "controller".into()
    } else {
        format!("agent-{host}")
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.lab.run(&format!(
            "for host in 0 1 2 3; do ip netns delete {}-$host; done",
            self.prefix
        ));
    }
}

#[test]
#[ignore = "needs root"]
fn a_step_across_two_namespaces_survives_the_controller_and_is_accounted_for() {
    let mut network = Network::new("");
    let task = "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $(hostname -I); until [ -e go ]; do sleep 0.05; done; seq 100000; touch done$SLURM_PROCID";
    network.lab.write("task.sh", task);
    network
        .lab
        .submit("-N2 --gres=gpu:a100:2 --wrap 'srun -l sh task.sh'");
    network.lab.wait_for(
        "sort slurm-1.out",
        "0: n1 0,1 10.77.0.1\n1: n2 0,1 10.77.0.2",
    );
    network.lab.signal("controller", "KILL");
    network.lab.sh("touch go");
    network.lab.wait_for("ls done*", "done0\ndone1");
    network.start(0, "");
    network.lab.wait_for(
        "sacct -nPD -o JobID,State,NodeList",
        "1|COMPLETED|n[1-2]\n1.batch|COMPLETED|n1\n1.0|COMPLETED|n[1-2]",
    );
    assert_eq!(
        network
            .lab
            .sh("wc -l < slurm-1.out; sort -u slurm-1.out | wc -l"),
        "200002\n200002"
    );
    assert!(network.lab.sh("sacct -nXP -o Cost").parse::<f64>().unwrap() > 0.0);
}

#[test]
#[ignore = "needs root"]
fn every_acknowledged_job_runs_once_or_is_requeued_with_its_reason() {
    const JOBS: usize = 1200;
    let mut network = Network::new("node_timeout = '2s'");
    let mut random = ChaCha8Rng::seed_from_u64(4);
    network.lab.write("job.sh", "#!/bin/sh\necho $SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0} >> ran\n[ $1 ] && [ -z $SLURM_RESTART_COUNT ] && sleep $1\nsleep 0.$((SLURM_JOB_ID % 5))\nexit $((SLURM_JOB_ID % 3))");
    // The other jobs are so short that they may all end during a cut, and then none is requeued.
    network
        .lab
        .sh("sbatch --parsable -o /dev/null -w n3 job.sh 600 >> acknowledged");
    network.lab.wait_for("cat ran", "1 0");
    network.set_link(3, "down");
    network.lab.wait_for("squeue -h -o %T", "PENDING");
    network.set_link(3, "up");
    // A submission that fails may still have been accepted, so it is not tried again.
    for state in ["state", "n1", "n2"] {
        let submit = format!(
            "EBBTIDE_STATE={state} sbatch --parsable -o /dev/null job.sh >> acknowledged; sleep 0.03"
        );
        network.lab.start(state, &format!("sh -c 'while [ $(cat acknowledged | wc -l) -lt {JOBS} ]; do {submit}; done; touch {state}.done'"));
    }
    let mut faults = [0; 3];
    while faults.contains(&0)
        || network
            .lab
            .run("ls *.done 2>/dev/null | wc -l; squeue -h | head -1")
            .1
            != "3"
    {
        assert!(
            faults.iter().sum::<u32>() < 500,
            "the jobs do not finish: {}",
            network.lab.sh("squeue | head; sinfo")
        );
        std::thread::sleep(Duration::from_millis(random.random_range(100..900)));
        let kind = random.random_range(0..3);
        let node = random.random_range(1..=3);
        let length = Duration::from_millis(if kind > 0 && random.random_bool(0.25) {
            5000
        } else {
            random.random_range(0..400)
        });
        if kind == 2 {
            network.set_link(node, "down");
            std::thread::sleep(length);
            network.set_link(node, "up");
        } else {
            let host = kind as u32 * node;
            network.lab.signal(&name(host), "KILL");
            std::thread::sleep(length);
            network.start(host, "");
        }
        faults[kind] += 1;
    }

    let lab = &network.lab;
    let mut runs = BTreeMap::<u64, Vec<Vec<String>>>::new();
    for row in lab
        .sh("sacct -nXPD -S 2020-01-01 -o JobIDRaw,State,ExitCode,Reason")
        .lines()
    {
        let fields: Vec<String> = row.split('|').map(String::from).collect();
        runs.entry(fields[0].parse().unwrap())
            .or_default()
            .push(fields);
    }
    let acknowledged = lab.sh("cat acknowledged");
    let ran = lab.sh("cat ran");
    assert_eq!(
        lab.sh("sort ran | uniq -d; sort acknowledged | uniq -d"),
        "",
        "something ran twice"
    );
    let unanswered = lab
        .sh("cat state.log n1.log n2.log | grep -c 'submission failed' || true")
        .parse::<usize>()
        .unwrap();
    assert!(
        acknowledged.lines().count() >= JOBS
            && runs.len() <= acknowledged.lines().count() + unanswered
    );
    for job in acknowledged.lines().map(|job| job.parse::<u64>().unwrap()) {
        let (last, earlier) = runs[&job].split_last().unwrap();
        assert_eq!(
            last[1..3],
            [
                if job % 3 == 0 { "COMPLETED" } else { "FAILED" }.into(),
                format!("{}:0", job % 3)
            ],
            "job {job}"
        );
        assert!(
            ran.lines()
                .any(|line| line == format!("{job} {}", earlier.len())),
            "job {job} did not run"
        );
        assert!(
            earlier
                .iter()
                .all(|run| run[1] == "NODE_FAIL" && run[3] != "None"),
            "{earlier:?}"
        );
    }
    let requeued = runs.values().filter(|runs| runs.len() > 1).count();
    println!(
        "{} jobs, {requeued} requeued, after {faults:?} kills of the controller, kills of an agent and cuts",
        runs.len()
    );
    assert!(requeued > 0, "no fault outlasted the node timeout");
}
