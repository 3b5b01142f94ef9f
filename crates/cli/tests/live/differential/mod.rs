//! Runs one script against a real Slurm and against ebbtide, whose cluster is imported from that
//! Slurm's file.
//!
//! Standard output and the exit status must be the same once ids and times are masked. Of an error,
//! the last clause of Slurm's message must be in ebbtide's, which may say more.

use std::fs;
use std::process::Command;

use regex_lite::Regex;

use crate::support::{Lab, REPOSITORY};

const SCRIPT: &str = include_str!("script.sh");
const SETTINGS: &str = "FirstJobId=70001
Licenses=solver:2
PartitionName=debug Nodes=n[3-4] MaxTime=30 DefaultTime=10 DefMemPerCPU=100
AccountingStorageEnforce=associations,limits,qos
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
PriorityType=priority/multifactor
PriorityFlags=NO_FAIR_TREE
PriorityWeightQOS=1000
PreemptType=preempt/qos
PreemptMode=REQUEUE";

/// Each line but a comment or one that begins with `+` is compared, and leaves its results in
/// `DIR/LINE.*`.
const RUNNER: &str = r#"
user() { setpriv --reuid=daemon --regid=daemon --clear-groups "$@"; }
stranger() { setpriv --reuid=nobody --regid=65534 --clear-groups "$@"; }
await() { for _ in $(seq 300); do [ "$(eval "$2")" = "$1" ] && return; sleep 0.2; done; echo "timed out: $2" >&2; exit 1; }
pick() { python3 -c 'import json, sys; all = json.load(sys.stdin); [print(eval(each)) for each in sys.argv[1:]]' "$@"; }
set -o pipefail; mkdir "$1"; rm -rf work; mkdir -m 777 work; cd work; number=0
while IFS= read -r -u 3 line; do
    number=$((number + 1))
    case $line in
    '' | '#'*) ;;
    +*) eval "${line#+}" >/dev/null || { echo "failed: $line" >&2; exit 1; } ;;
    *) (eval "$line") >"../$1/$number.out" 2>"../$1/$number.err"; echo "exit $?" >>"../$1/$number.out" ;;
    esac
done 3<../script.sh
"#;

fn masked(text: &str) -> String {
    let masks = [
        (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "YYYY-MM-DDThh:mm:ss"),
        (r"(?m)^\w{3} \w{3} \d\d \d\d:\d\d:\d\d \d{4}$", "DATE"),
        (r"\b7\d{4}(\D)", "JOBID$1"),
        // The time that a job has run. Every limit in the script is longer.
        (r"(?m)(^|[ |=]|00:0)[0-4]:\d\d\b($|[^:])", "${1}m:ss$2"),
    ];
    masks.iter().fold(text.into(), |text, (pattern, mask)| {
        Regex::new(pattern)
            .unwrap()
            .replace_all(&text, *mask)
            .into()
    })
}

#[test]
#[ignore = "needs root, and Slurm with its accounting"]
fn commands_print_what_slurms_do() {
    let mut lab = Lab::new();
    lab.write("script.sh", SCRIPT);
    lab.write("runner.sh", RUNNER);
    let rigs = format!("{REPOSITORY}/rigs");
    let on_slurm = format!(
        "trap '{rigs}/slurm/down.sh rig' EXIT; {rigs}/slurm/up.sh rig >/dev/null && . rig/env.sh && bash runner.sh slurm"
    );
    let mut slurm = Command::new(format!("{rigs}/isolate.sh"));
    slurm
        .args(["bash", "-c", &on_slurm])
        .current_dir(lab.path(""))
        .env_clear();
    let outcome = slurm
        .envs([
            ("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"),
            ("TZ", "UTC"),
            ("EXTRA", SETTINGS),
        ])
        .output()
        .unwrap();
    assert!(
        outcome.status.success(),
        "{}",
        String::from_utf8_lossy(&outcome.stderr)
    );

    lab.sh("ebbtide import rig/etc/slurm.conf --out cluster.toml");
    lab.start_up("");
    lab.sh("bash runner.sh ebbtide");
    let mut compared = 0;
    let mut differences = String::new();
    for (number, line) in (1..)
        .zip(SCRIPT.lines())
        .filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', '+']))
    {
        let read = |side: &str| {
            ["out", "err"].map(|stream| {
                masked(&fs::read_to_string(lab.path(&format!("{side}/{number}.{stream}"))).unwrap())
            })
        };
        let [theirs, their_errors] = read("slurm");
        let [ours, our_errors] = read("ebbtide");
        let cause = their_errors
            .lines()
            .rfind(|line| line.contains("error"))
            .or(their_errors.lines().next())
            .unwrap_or_default();
        let cause = cause
            .rsplit("error: ")
            .next()
            .unwrap()
            .rsplit(": ")
            .next()
            .unwrap();
        if theirs != ours
            || !our_errors.contains(cause)
            || their_errors.is_empty() != our_errors.is_empty()
        {
            differences += &format!(
                "\n$ {line}\n--- Slurm\n{theirs}{their_errors}--- ebbtide\n{ours}{our_errors}"
            );
        }
        compared += 1;
    }
    assert!(compared >= 60 && differences.is_empty(), "{differences}");
}
