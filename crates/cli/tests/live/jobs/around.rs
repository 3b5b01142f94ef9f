//! What users expect around a job: its use, its output, its files, its mail and its recurrence.

use crate::support::{Lab, NODES, WAIT, unix_seconds};

#[test]
fn sstat_shows_a_running_step_and_seff_and_sreport_an_ended_one() {
    let lab = Lab::up(&format!("{NODES}watts = {{ busy = 400, idle = 100 }}\n"));
    lab.write("task.sh", "held=$(head -c 20000000 /dev/zero | tr '\\0' x); touch full$SLURM_PROCID; until [ -e go ]; do sleep 0.05; done");
    let job = lab.submit("-N2 --mem=1G --wrap 'srun sh task.sh; sleep 1'");
    lab.wait_for("ls full*| wc -l", "2");
    let line = lab.sh(&format!(
        "sstat -nP --noconvert -j {job} -o JobID,NTasks,NodeList,AveRSS"
    ));
    let (front, rss) = line.rsplit_once('|').unwrap();
    assert_eq!(front, "1.0|2|n[1-2]");
    assert!(
        (20e6..100e6).contains(&rss.parse::<f64>().unwrap()),
        "{line}"
    );
    assert_eq!(lab.sh("sstat -anP -j 1 -o JobID"), "1.batch\n1.0");
    lab.sh("touch go");
    lab.wait_for_job(job, "State", "COMPLETED");
    let report = lab.sh("seff 1");
    for part in [
        "State: COMPLETED (exit code 0)",
        "Nodes: 2",
        "% of 2.00 GB",
        "kWh (estimated)",
        "Cost: ",
    ] {
        assert!(report.contains(part), "{report}");
    }
    let seconds: f64 = lab.sh("sacct -nXP -o CPUTimeRAW").parse().unwrap();
    let used = lab.sh("sreport -nP -t seconds user top start=now-1hour end=now format=used");
    assert!(
        (seconds..=seconds + 2.0).contains(&used.parse().unwrap()),
        "{used}"
    );
    assert_eq!(lab.sh("sreport -nP cluster utilization start=now-2hour end=now-1hour format=allocated,reported"), "0|720");
}

#[test]
fn sattach_follows_a_step_and_takes_nothing_from_its_srun() {
    let mut lab = Lab::up(NODES);
    lab.write("task.sh", "echo before; read word; echo got $word");
    lab.sh("mkfifo input");
    lab.start("srun", "srun -Q sh task.sh <> input");
    lab.wait_for("cat srun.log", "before");
    assert_eq!(
        lab.sh("echo hello | sattach -l 1.0"),
        "0: before\n0: got hello"
    );
    lab.wait_for("cat srun.log", "before\ngot hello");
}

#[test]
fn a_job_has_a_tmpdir_that_sbcast_can_fill_and_that_goes_with_it() {
    let lab = Lab::up(NODES);
    lab.sh("head -c 300000 /dev/urandom > data");
    lab.write("job.sh", "#!/bin/sh -e\necho $TMPDIR > name\nsbcast data $TMPDIR/\nsrun cmp data $TMPDIR/data\nstat -c %a $TMPDIR\nsbcast name $TMPDIR/data 2> refusal || sbcast -f name $TMPDIR/data\nsrun --bcast=$TMPDIR/ cmp name $TMPDIR/data");
    assert_eq!(lab.sh("sbatch -QW -N2 -o out job.sh; cat out"), "700");
    lab.sh("grep -q 'File exists' refusal");
    lab.wait_for("test -e $(cat name) || echo gone", "gone");
    assert_eq!(lab.sh("TMPDIR=$PWD srun -Q printenv TMPDIR"), lab.sh("pwd"));
}

#[test]
fn mail_goes_through_the_hosts_program_with_the_name_as_text() {
    let mut lab = Lab::new();
    lab.write("mail.sh", "cd $(dirname $0); (printf '%s|' \"$@\"; echo) | sed 's/[0-9:]\\{8\\}/T/' >> sent; cat >> texts");
    lab.write(
        "cluster.toml",
        &format!(
            "{NODES}[hooks]\nmail = 'sh {}'\n",
            lab.path("mail.sh").display()
        ),
    );
    lab.start_up("");
    lab.run("sbatch -QW --mail-type=begin --mail-type=fail --mail-user=a@example.org -J '$(touch x)\n~!id' --wrap 'exit 3'");
    lab.sh("sbatch -QW --mail-type=END --mail-user=b -a 1-3 --wrap true");
    lab.sh("sbatch -Q --mail-type=TIME_LIMIT_50 --mail-user=c -t 0:04 --wrap 'sleep 3'");
    lab.wait_for(
        "cat sent",
        "-s|Slurm Job_id=1 Name=$(touch x)?~!id Began, Queued time T|a@example.org|
-s|Slurm Job_id=1 Name=$(touch x)?~!id Failed, Run time T, FAILED, ExitCode 3|a@example.org|
-s|Slurm Array Summary Job_id=2_* (2) Name=wrap Ended, Run time T, COMPLETED, ExitCode 0|b|
-s|Slurm Job_id=6 Name=wrap Reached 50% of time limit, Run time T|c|",
    );
    lab.sh("test ! -e x && ! grep -q '^~' texts");
    let warned = lab.sh("sbatch -QW --mail-type=ALL '--mail-user=|touch x' --wrap true");
    assert!(warned.contains("is not a mail address"), "{warned}");
}

#[test]
fn a_crontab_is_checked_whole_and_its_entry_waits_for_its_time() {
    let lab = Lab::up(NODES);
    lab.refuses("scrontab -l", "no crontab");
    lab.write(
        "table",
        "# nightly\n#SCRON -J backup -t 5\n30 2 * * * ./backup.sh\n",
    );
    assert_eq!(lab.sh("scrontab table; scrontab -l"), lab.sh("cat table"));
    let start: i64 = lab
        .sh("SLURM_TIME_FORMAT=%s squeue -h -n backup -o %S")
        .parse()
        .unwrap();
    assert!(start % 86_400 == 9000 && (0..=86_400).contains(&(start - unix_seconds())));
    lab.refuses(
        "printf '@daily true\\n61 * * * * true' | scrontab -",
        "line 2: ",
    );
    lab.refuses("scancel 1", "without --cron");
    assert_eq!(lab.sh("squeue -h -o '%j %r'"), "backup BeginTime");

    lab.sh("printf \"WORD=ran\\n#SCRON -D $PWD\\n@yearly echo \\$WORD\\n\" | scrontab - && scontrol update job=2 starttime=now");
    lab.wait_for(
        "cat slurm-2.out; sacct -nXPD -j 1,2 -o State",
        "ran\nCANCELLED\nCOMPLETED\nPENDING",
    );
    lab.wait_for("scrontab -r; squeue -h", "");
}

#[test]
fn sruns_own_streams_can_be_named_as_files() {
    let lab = Lab::up(NODES);
    lab.sh("sbatch -QW -o out --wrap 'echo first; srun -o /dev/stdout -e /dev/stderr echo second; echo third'");
    assert_eq!(
        lab.sh("cat out; srun -Q -o /dev/stdout echo piped | cat"),
        "first\nsecond\nthird\npiped"
    );
    let job = lab.submit(WAIT);
    assert_eq!(
        lab.sh(&format!("scontrol write batch_script {job} - | head -1")),
        "#!/bin/sh"
    );
}

#[test]
fn an_entry_that_cannot_start_ends_and_a_table_over_a_limit_changes_nothing() {
    let lab = Lab::up(NODES);
    lab.sh("sacctmgr -i add account team MaxSubmitJobs=3 && sacctmgr -i add user $(id -un) Account=team");
    lab.write("entry", "#SCRON -A team\n@yearly true\n");
    lab.sh("scrontab entry");
    lab.refuses("cat entry entry entry entry | scrontab -", "Submit");
    assert_eq!(
        lab.sh("scrontab -l; squeue -h -o %i"),
        lab.sh("cat entry; echo 1")
    );
    lab.sh("scontrol hold 1; scontrol update job=1 starttime=now deadline=now+2");
    lab.wait_for_job(1, "State", "DEADLINE");
    lab.sh("for round in 1 2; do cat entry entry entry | scrontab -; done");
    lab.wait_for("squeue -h -o %i", "5\n6\n7");
}

#[test]
fn an_entry_that_is_cancelled_during_its_epilog_does_not_come_again() {
    let mut lab = Lab::new();
    lab.write(
        "epilog",
        &format!(
            "cd {}; until [ -e go ]; do sleep 0.05; done",
            lab.path("").display()
        ),
    );
    lab.write(
        "cluster.toml",
        &format!(
            "{NODES}[hooks]\nepilog = 'sh {}'",
            lab.path("epilog").display()
        ),
    );
    lab.start_up("");
    lab.sh("echo '@yearly true' | scrontab - && scontrol update job=1 starttime=now");
    lab.wait_for("squeue -h -o %T", "COMPLETING");
    lab.sh("scancel --cron 1; touch go");
    lab.wait_for("squeue -h", "");
}

#[test]
#[ignore = "needs root"]
fn a_job_runs_on_a_node_whose_tmp_is_full() {
    let mut lab = Lab::new();
    lab.write("cluster.toml", NODES);
    // Its one free inode goes to the agent's own directory.
    lab.start_up("unshare -m sh -c 'mkdir full; mount -t tmpfs -o nr_inodes=2 none full; TMPDIR=$PWD/full exec \"$@\"' sh");
    assert_eq!(lab.sh("srun -Q printenv TMPDIR"), "/tmp");
    lab.sh("grep -q 'cannot create.*No space left' up.log");
}
