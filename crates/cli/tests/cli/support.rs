//! A directory to run the binary in, and helpers for what it prints.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Sandbox(TempDir);

pub(crate) struct Output {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Sandbox {
    /// It holds the logs from `tests/fixtures`.
    pub(crate) fn new() -> Sandbox {
        let sandbox = Sandbox(TempDir::new().unwrap());
        for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap() {
            let entry = entry.unwrap();
            fs::copy(entry.path(), sandbox.0.path().join(entry.file_name())).unwrap();
        }
        sandbox
    }

    /// It also holds `demo-prices.csv`, `demo-cluster.toml`, and the first weeks of
    /// `demo-jobs.txt`.
    pub(crate) fn with_demo() -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.succeed("demo --write-inputs . --policy always-on --backfill easy");
        let jobs = sandbox.read("demo-jobs.txt");
        sandbox.write(
            "demo-jobs.txt",
            jobs.split_inclusive('\n').take(2500).collect::<String>(),
        );
        sandbox
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// One-core nodes that boot and sleep at once, as `pool.toml`.
    pub(crate) fn write_pool(&self, nodes: u32) {
        let nodes = format!(
            "names = 'n[1-{nodes}]'\nresources = {{ cpu = 1 }}\nwatts = {{ busy = 450, idle = 150, off = 0 }}"
        );
        self.write("pool.toml", format!("name = 'pool'\ntimezone = 'Europe/Berlin'\n[[nodes]]\n{nodes}\nboot = '0s'\n[power]\nidle_timeout = '0s'"));
    }

    /// `command` is split at spaces, and `$DATA` in it stands for `EBBTIDE_TEST_DATA`.
    pub(crate) fn run(&self, command: &str) -> Output {
        let data = || {
            std::env::var("EBBTIDE_TEST_DATA").expect("EBBTIDE_TEST_DATA names the data directory")
        };
        let arguments = command.split_whitespace().map(|word| {
            word.strip_prefix("$DATA")
                .map_or(word.into(), |rest| data() + rest)
        });
        let output = assert_cmd::cargo_bin_cmd!("ebbtide")
            .args(arguments)
            .current_dir(self.0.path())
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub(crate) fn succeed(&self, command: &str) -> Output {
        let output = self.run(command);
        assert_eq!(output.code, Some(0), "{command}: {}", output.stderr);
        output
    }

    #[track_caller]
    pub(crate) fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.succeed(&format!("{command} --json")).stdout).unwrap()
    }

    /// The submit, start, end and cores of each job of `policy` in `jobs.csv`.
    pub(crate) fn jobs(&self, policy: &str) -> Vec<[i64; 4]> {
        let mut reader = csv::Reader::from_path(self.path("jobs.csv")).unwrap();
        assert_eq!(
            reader.headers().unwrap(),
            vec![
                "policy",
                "placement",
                "job",
                "submit",
                "start",
                "end",
                "nodes",
                "cores"
            ]
        );
        let rows = reader
            .records()
            .map(Result::unwrap)
            .filter(|row| &row[0] == policy);
        rows.map(|row| [3, 4, 5, 7].map(|column| row[column].parse().unwrap()))
            .collect()
    }

    /// Works out each run's cost on a pool from `jobs.csv` and hourly prices, and compares.
    pub(crate) fn assert_costs_follow_from_jobs(&self, result: &Value, prices: &str) {
        let rows: Vec<(&str, &str)> = prices
            .lines()
            .skip(1)
            .map(|row| row.split_once(',').unwrap())
            .collect();
        let origin = rows[0].0.parse::<jiff::Timestamp>().unwrap().as_second();
        let prices: Vec<f64> = rows
            .iter()
            .map(|(_, price)| price.parse().unwrap())
            .collect();
        let cost_of_a_watt = |from: i64, until: i64| -> f64 {
            let seconds_in = |hour: i64| {
                (until - origin).min((hour + 1) * 3600) - (from - origin).max(hour * 3600)
            };
            ((from - origin) / 3600..=(until - origin) / 3600)
                .map(|hour| prices[hour as usize] * seconds_in(hour) as f64 / 3.6e9)
                .sum()
        };
        for run in result["runs"].as_array().unwrap() {
            let jobs = self.jobs(run["policy"].as_str().unwrap());
            let work: f64 = jobs
                .iter()
                .map(|&[_, start, end, cores]| cores as f64 * cost_of_a_watt(start, end))
                .sum();
            let whole_run =
                cost_of_a_watt(jobs[0][0], jobs.iter().map(|job| job[2]).max().unwrap());
            let awake = if run["policy"] == "always-on" {
                number(&result["cluster"]["nodes"]) * whole_run
            } else {
                work
            };
            let expected = 300.0 * work + 150.0 * awake;
            let reported = number(&run["cost"]);
            assert!(
                (reported / expected - 1.0).abs() < 1e-9,
                "{}: {reported} is not {expected}",
                run["policy"]
            );
        }
    }
}

#[track_caller]
pub(crate) fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}
