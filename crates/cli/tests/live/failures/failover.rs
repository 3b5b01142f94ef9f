//! Several controllers on PostgreSQL, and copies of a cluster's state.

use super::postgres::Postgres;
use crate::support::{Lab, NODES, WAIT, free_address};

/// The controllers `a` and `b`, three nodes, and a login node whose directory is the lab's.
struct Site {
    postgres: Postgres,
    lab: Lab,
    addresses: [String; 2],
}

impl Site {
    fn new() -> Site {
        let lab = Lab::new();
        lab.write("cluster.toml", NODES);
        let mut site = Site {
            postgres: Postgres::start(&lab),
            lab,
            addresses: [free_address(), free_address()],
        };
        site.start("a");
        site.start("b");
        site.leader();
        for (name, state, flags) in [
            ("n1", "n1", ""),
            ("n2", "n2", ""),
            ("n3", "n3", ""),
            ("login", "state", "--login"),
        ] {
            let join = format!(
                "--controller {} --token $(EBBTIDE_STATE=b ebbtide token)",
                site.addresses.join(",")
            );
            site.lab.start(
                &format!("agent-{name}"),
                &format!("ebbtide agent --state {state} --name {name} {flags} {join}"),
            );
        }
        site.lab.wait_for("sinfo -h -o '%t %N'", "idle n[1-3]");
        site
    }

    fn start(&mut self, name: &str) {
        let address = &self.addresses[usize::from(name == "b")];
        let url = &self.postgres.url;
        self.lab.start(
            name,
            &format!(
                "ebbtide controller --state {name} --cluster cluster.toml --listen {address} --database {url}"
            ),
        );
    }

    fn leader(&self) -> &'static str {
        let query = format!(
            "psql {} -Atc \"SELECT address FROM leader WHERE seen > now() - interval '1 second'\"",
            self.postgres.url
        );
        self.lab.wait_for(&format!("{query} | grep -c 127"), "1");
        if self.lab.sh(&query) == self.addresses[0] {
            "a"
        } else {
            "b"
        }
    }

    /// Until twenty more jobs have run.
    fn await_progress(&self) {
        let goal = self.lab.sh("cat ran | wc -l").parse::<u32>().unwrap() + 20;
        self.lab.wait_for(
            &format!("[ $(cat ran | wc -l) -ge {goal} ] && echo done"),
            "done",
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_job_is_lost_or_run_twice_as_leaders_die_and_freeze_and_the_database_crashes() {
    let mut site = Site::new();
    site.lab.sh("touch ran acknowledged");
    let long = site
        .lab
        .submit("--wrap 'echo $SLURM_JOB_ID >> ran; until [ -e go ]; do sleep 0.05; done'");
    let submit = "until [ -e go ]; do sbatch --parsable -o /dev/null --wrap 'echo $SLURM_JOB_ID >> ran; sleep 0.1' >> acknowledged; sleep 0.02; done; echo finished";
    site.lab.write("load.sh", submit);
    (0..3).for_each(|index| site.lab.start(&format!("load-{index}"), "sh load.sh"));
    for _ in 0..2 {
        site.await_progress();
        let killed = site.leader();
        site.lab.signal(killed, "KILL");
        site.await_progress();
        site.start(killed);
        site.lab.wait_for(
            &format!("tail -n 1 {killed}.log | grep -c 'stands by'"),
            "1",
        );

        let frozen = site.leader();
        let process = site.lab.process_id(frozen);
        site.lab.sh(&format!("kill -STOP {process}"));
        (0..2).for_each(|_| site.await_progress());
        assert_ne!(site.leader(), frozen);
        site.lab.sh(&format!("kill -CONT {process}"));
        // It finds that it has been replaced, and passes commands on.
        site.lab.sh(&format!("EBBTIDE_STATE={frozen} sbatch -W --parsable -o /dev/null --wrap 'echo $SLURM_JOB_ID >> ran' >> acknowledged"));
        assert_ne!(site.leader(), frozen);

        site.lab
            .sh(&format!("{0} crash; sleep 1; {0} start", site.postgres.rig));
    }
    site.await_progress();
    site.lab
        .sh(&format!("touch go; echo {long} >> acknowledged"));
    site.lab
        .wait_for("cat load-*.log | grep -c finished; squeue -h", "3");
    assert_eq!(site.lab.sh("sort ran | uniq -d; sort ran > all; sort acknowledged | comm -23 - all; sacct -nXPD -o State | uniq"), "COMPLETED");
    assert_eq!(
        site.lab
            .sh("sacct -nXP -o JobID | sort | cmp - all && echo same"),
        "same"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_runs_though_the_database_crashes_between_its_start_and_the_reading_of_its_script() {
    let mut site = Site::new();
    let job = site.lab.submit("-H --wrap 'echo once >> ran'");
    let psql = format!("psql {} -Atc", site.postgres.url);
    let locks = |condition: &str| {
        format!(
            "{psql} \"SELECT count(*) FROM pg_locks WHERE relation = 'payloads'::regclass AND {condition}\""
        )
    };
    site.lab.start(
        "lock",
        &format!("{psql} 'BEGIN; LOCK payloads; SELECT pg_sleep(60)'"),
    );
    site.lab
        .wait_for(&locks("granted AND mode = 'AccessExclusiveLock'"), "1");
    site.lab
        .start("release", &format!("scontrol release {job}"));
    site.lab
        .wait_for(&locks("NOT granted AND mode = 'AccessShareLock'"), "1");
    site.lab
        .sh(&format!("{0} crash; {0} start", site.postgres.rig));
    site.lab.wait_for("squeue -h", "");
    assert_eq!(
        site.lab.sh("sacct -nXPD -o State; cat ran || true"),
        "COMPLETED\nonce"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_cluster_moves_to_postgresql_while_its_jobs_run_and_is_backed_up_from_there() {
    let mut lab = Lab::up(NODES);
    let postgres = Postgres::start(&lab);
    lab.sh("sacctmgr -i add account physics && sbatch -W -J old --wrap true");
    let running = lab.submit(WAIT);
    let migrate = format!("ebbtide migrate --database {}", postgres.url);
    lab.refuses(&migrate, "stop the controller first");
    lab.kill_up();
    lab.refuses(
        &format!(
            "ebbtide controller --cluster cluster.toml --database {}",
            postgres.url
        ),
        "ebbtide migrate",
    );
    lab.sh(&migrate);
    lab.start_up("");
    lab.sh("touch go; scontrol show config | grep -q 'StateSaveLocation.*the database postgres'");
    lab.wait_for_job(running, "State", "COMPLETED");
    assert_restorable(lab, "old|COMPLETED\nwrap|COMPLETED");
}

#[test]
fn a_backup_of_a_running_cluster_can_be_restored() {
    let lab = Lab::up(NODES);
    lab.sh("sacctmgr -i add account physics && sbatch -W -J old --wrap true");
    assert_restorable(lab, "old|COMPLETED");
}

/// The agents keep their certificates, so the authority must have been restored too.
fn assert_restorable(mut lab: Lab, history: &str) {
    let held = lab.submit("-H -J held --wrap 'echo restored > out'");
    assert_eq!(
        lab.sh("ebbtide backup copy.db; stat -c %a copy.db; ls copy*"),
        "600\ncopy.db"
    );
    lab.refuses("ebbtide backup copy.db", "exists");
    lab.signal("up", "TERM");
    lab.refuses("ebbtide restore copy.db", "already holds a cluster");
    lab.refuses(
        "rm -r state/controller; ebbtide restore cluster.toml",
        "not a database",
    );
    lab.sh("ebbtide restore copy.db");
    lab.start_up("");
    lab.wait_for(&format!("scontrol release {held} 2>/dev/null; sacct -nXP -o JobName,State; cat out; sacctmgr -nP list account format=account"), &format!("{history}\nheld|COMPLETED\nrestored\nphysics\nroot"));
}
