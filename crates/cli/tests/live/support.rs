//! A directory with daemons in it, and a shell to use them from.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub(crate) const NODES: &str = "name = 'lab'\n[[nodes]]\nnames = 'n[1-3]'\nresources = { cpu = 4, memory = '8GiB', gpu = 2 }\ngpu_model = 'a100'\n";

pub(crate) const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Ends when a file `go` exists.
pub(crate) const WAIT: &str = "--wrap 'until [ -e go ]; do sleep 0.05; done'";

/// What goes before a command to run it as one user, or as another.
pub(crate) const FIRST: &str = "setpriv --reuid=daemon --regid=daemon --init-groups";
pub(crate) const SECOND: &str = "setpriv --reuid=nobody --regid=65534 --clear-groups";

/// Adds the seconds in the file `OFFSET` to the wall clock.
const SHIFTED_CLOCK: &str = r#"
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    FILE *file = clock == CLOCK_REALTIME ? fopen(OFFSET, "re") : NULL;
    long seconds;
    if (file && fscanf(file, "%ld", &seconds) == 1) time->tv_sec += seconds;
    if (file) fclose(file);
    return status;
}
"#;

pub(crate) fn free_address() -> String {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string()
}

/// A price file that is dear until `cheap_from`, in Unix seconds, and has two days on either side.
pub(crate) fn dear_until(cheap_from: i64) -> String {
    let row = |quarter: i64| {
        let time = jiff::Timestamp::from_second(cheap_from + 900 * quarter).unwrap();
        format!("{time},{}\n", if quarter < 0 { 900 } else { 10 })
    };
    (-192..192).map(row).collect()
}

/// The same as a forecast of carbon intensity, with the days before it.
pub(crate) fn dirty_until(clean_from: i64) -> String {
    let row = |hour: i64| {
        format!(
            "{},{}\n",
            clean_from + hour * 3600,
            if hour < 0 { 900 } else { 10 }
        )
    };
    format!(
        "time,carbon (g/kWh)\n{}",
        (-48..48).map(row).collect::<String>()
    )
}

pub(crate) fn unix_seconds() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub(crate) struct Lab {
    directory: TempDir,
    daemons: Vec<(String, Child)>,
    /// What goes before each command, to enter its namespaces.
    entrance: Vec<String>,
    /// Stops a rig.
    farewell: Option<String>,
}

impl Lab {
    /// Any user may work in it, and has the binary there.
    pub(crate) fn new() -> Lab {
        let lab = Lab::without_links();
        lab.sh("ebbtide link bin");
        lab
    }

    fn without_links() -> Lab {
        let lab = Lab {
            directory: TempDir::new().unwrap(),
            daemons: Vec::new(),
            entrance: Vec::new(),
            farewell: None,
        };
        fs::set_permissions(lab.path(""), Permissions::from_mode(0o1777)).unwrap();
        let binary = env!("CARGO_BIN_EXE_ebbtide");
        lab.sh(&format!(
            "mkdir bin && (ln '{binary}' bin/ || cp '{binary}' bin/)"
        ));
        lab
    }

    /// All its commands have a network of their own, and Slurm's names are Slurm's. `farewell` runs
    /// at its end. `EBBTIDE_TEST_SYSTEM` names a folder with another system's programs, for another
    /// version of Slurm.
    pub(crate) fn isolated(farewell: &str) -> Lab {
        let mut lab = Lab::without_links();
        let system = std::env::var("EBBTIDE_TEST_SYSTEM").unwrap_or_default();
        let isolate = format!("env SYSTEM='{system}' {REPOSITORY}/rigs/isolate.sh");
        lab.start(
            "namespaces",
            &format!("{isolate} sh -c 'echo made; exec sleep 3600'"),
        );
        lab.wait_for("cat namespaces.log", "made");
        let target = format!("--target={}", lab.process_id("namespaces"));
        lab.entrance = ["nsenter", "--net", "--uts", "--mount", "--wd", &target]
            .map(String::from)
            .into();
        lab.farewell = Some(farewell.into());
        lab
    }

    pub(crate) fn up(cluster: &str) -> Lab {
        let mut lab = Lab::new();
        lab.write("cluster.toml", cluster);
        lab.start_up("");
        lab
    }

    /// `prefix` goes before the command.
    pub(crate) fn start_up(&mut self, prefix: &str) {
        self.start_up_with(prefix, "");
    }

    pub(crate) fn start_up_with(&mut self, prefix: &str, options: &str) {
        self.write("up.log", "");
        self.start(
            "up",
            &format!("{prefix} ebbtide up --cluster cluster.toml {options}"),
        );
        self.wait_for("grep -c 'the cluster is up' up.log", "1");
    }

    /// Kills the controller and the agents of `up`, and leaves the jobs running.
    pub(crate) fn kill_up(&mut self) {
        self.signal("up", "KILL");
        self.wait_for(
            "for lock in state/*.pid state/nodes/*/*.pid; do flock -n $lock true || echo held; done",
            "",
        );
    }

    /// Returns its address.
    pub(crate) fn start_controller(&mut self, cluster: &str) -> String {
        let address = free_address();
        self.write("cluster.toml", cluster);
        self.start(
            "controller",
            &format!("ebbtide controller --cluster cluster.toml --listen {address}"),
        );
        self.wait_for("scontrol ping | grep -c 'is UP'", "1");
        address
    }

    /// A cluster of this machine alone, with its real cores.
    pub(crate) fn of_this_machine() -> Lab {
        let mut lab = Lab::new();
        let cores = std::thread::available_parallelism().unwrap();
        let address = lab.start_controller(&format!("name = 'lab'\n[[nodes]]\nnames = 'here'\nresources = {{ cpu = {cores}, memory = '1GiB' }}\n"));
        lab.start("agent", &format!("ebbtide agent --state here --name here --controller {address} --token $(ebbtide token)"));
        lab.wait_for("sinfo -h -o %t", "idle");
        lab
    }

    /// With `LD_PRELOAD=$PWD/clock.so`, a program's clock is ahead by the seconds in the file `offset`.
    pub(crate) fn make_shifted_clock(&self) {
        self.write("clock.c", SHIFTED_CLOCK);
        self.sh("cc -shared -fPIC -DOFFSET=\\\"$PWD/offset\\\" -o clock.so clock.c");
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: &str) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("env");
        command
            .args(&self.entrance)
            .args(["sh", "-c", line])
            .current_dir(self.path(""))
            .stdin(Stdio::null())
            .env_clear();
        command.env(
            "PATH",
            format!(
                "{}:/usr/sbin:/usr/bin:/sbin:/bin",
                self.path("bin").display()
            ),
        );
        command
            .env("EBBTIDE_STATE", self.path("state"))
            .env("TZ", "UTC");
        command
            .env("SLURM_CONF", self.path("rig/etc/slurm.conf"))
            .env("KUBECONFIG", self.path("rig/admin"));
        command.env("HOME", self.path(""));
        command
    }

    /// Its output goes to `NAME.log`.
    pub(crate) fn start(&mut self, name: &str, line: &str) {
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.path(&format!("{name}.log")))
            .unwrap();
        let child = self
            .shell(&format!("exec {line}"))
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        self.daemons.push((name.into(), child));
    }

    pub(crate) fn process_id(&self, name: &str) -> u32 {
        self.daemons
            .iter()
            .find(|(own, _)| own == name)
            .unwrap()
            .1
            .id()
    }

    /// Returns whether it then ended well.
    pub(crate) fn signal(&mut self, name: &str, signal: &str) -> bool {
        let (_, mut child) = self.daemons.remove(
            self.daemons
                .iter()
                .position(|(own, _)| own == name)
                .unwrap(),
        );
        self.run(&format!("kill -{signal} {}", child.id()));
        child.wait().unwrap().success()
    }

    /// The status, and both streams without their last line break.
    pub(crate) fn run(&self, line: &str) -> (i32, String) {
        let output = self
            .shell("exec timeout -s KILL 120 sh -c \"$0\" 2>&1")
            .arg(line)
            .output()
            .unwrap();
        (
            output.status.code().unwrap_or(-1),
            String::from_utf8_lossy(&output.stdout).trim_end().into(),
        )
    }

    #[track_caller]
    pub(crate) fn sh(&self, line: &str) -> String {
        let (status, output) = self.run(line);
        assert_eq!(status, 0, "{line}\n{output}");
        output
    }

    #[track_caller]
    pub(crate) fn refuses(&self, line: &str, cause: &str) {
        let (status, output) = self.run(line);
        assert!(
            status == 1 && output.contains(cause),
            "{line}\nexpected {cause:?}, got {status}: {output}"
        );
    }

    #[track_caller]
    pub(crate) fn submit(&self, arguments: &str) -> u64 {
        // What the owner is told comes before the id.
        let output = self.sh(&format!("sbatch --parsable {arguments}"));
        output.lines().last().unwrap().parse().unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, line: &str, expected: &str) {
        let begun = Instant::now();
        while let (_, output) = self.run(line)
            && output != expected
        {
            assert!(
                begun.elapsed().as_secs() < 60,
                "{line}\nexpected {expected:?}, got {output:?}\n{}",
                self.run("tail -n 20 *.log").1
            );
            std::thread::sleep(Duration::from_millis(40));
        }
    }

    /// `fields` are those of `sacct`.
    #[track_caller]
    pub(crate) fn wait_for_job(&self, job: impl std::fmt::Display, fields: &str, expected: &str) {
        self.wait_for(&format!("sacct -nXPD -j {job} -o {fields}"), expected);
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if let Some(farewell) = self.farewell.take() {
            self.run(&farewell);
            self.entrance.clear();
        }
        while let Some(name) = self.daemons.first().map(|(name, _)| name.clone()) {
            self.signal(
                &name,
                if name.starts_with("agent") {
                    "USR1"
                } else {
                    "TERM"
                },
            );
        }
    }
}
