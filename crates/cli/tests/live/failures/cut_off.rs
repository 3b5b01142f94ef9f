//! A job on a node that is out of reach may still be running, and must not be started beside
//! itself.

use crate::support::Lab;

const CLUSTER: &str = "name = 'lab'\n[[nodes]]\nnames = 'n[1-2]'\nresources = { cpu = 1 }\nboot = '0s'\n[controller]\nnode_timeout = '1s'\n";
/// Each run says where it is. One that finds the lock taken is the second at once.
const JOB: &str = "#!/bin/sh
exec 9> lock; flock -n 9 || echo overlap >> runs
echo $SLURMD_NODENAME >> runs
[ $SLURM_RESTART_COUNT ] || until [ -e go ]; do sleep 0.05; done";
const REASON: &str = "MayStillRun on n1; once it is stopped there, an operator can: scontrol update NodeName=n1 State=DOWN Reason=off";

/// Job 1 runs on n1, whose agent has been killed.
fn cut_off(settings: &str, options: &str) -> Lab {
    let mut lab = Lab::new();
    lab.write("job.sh", JOB);
    let address = lab.start_controller(&format!("{CLUSTER}{settings}"));
    for node in ["n1", "n2"] {
        let agent = format!("ebbtide agent --state {node} --name {node} --controller {address}");
        // Only a node on another host is ever switched off.
        let elsewhere = if settings.contains("echo off") {
            format!("unshare --uts sh -c 'hostname {node}; exec \"$@\"' -")
        } else {
            String::new()
        };
        lab.start(
            &format!("agent-{node}"),
            &format!("{elsewhere} {agent} --token $(ebbtide token)"),
        );
    }
    lab.wait_for("sinfo -h -o '%t %N'", "idle n[1-2]");
    lab.submit(&format!("{options} job.sh"));
    lab.wait_for("cat runs", "n1");
    lab.signal("agent-n1", "KILL");
    lab
}

/// `meanwhile` runs while it is down.
fn restart_controller(lab: &mut Lab, meanwhile: &str) {
    let command = lab.sh(&format!(
        "xargs -0 < /proc/{}/cmdline",
        lab.process_id("controller")
    ));
    lab.signal("controller", "KILL");
    lab.sh(meanwhile);
    lab.start("controller", &command);
}

#[track_caller]
fn assert_waits(lab: &Lab) {
    lab.wait_for("squeue -h -o '%t %r'", &format!("PD {REASON}"));
    // A later job has its turn, so the first was passed over and not just slow.
    lab.sh("sbatch -W --wrap true");
    assert_eq!(lab.sh("cat runs"), "n1");
}

#[test]
fn it_runs_again_once_the_agent_has_stopped_the_first_run_even_over_a_restart() {
    let mut lab = cut_off("", "");
    assert_waits(&lab);
    restart_controller(&mut lab, "true");
    assert_waits(&lab);
    lab.start("agent-n1", "ebbtide agent --state n1");
    lab.wait_for_job(1, "State", "NODE_FAIL\nCOMPLETED");
    assert_eq!(lab.sh("grep -c ^n runs; grep overlap runs || true"), "2");
}

#[test]
fn a_run_that_finished_out_of_reach_is_not_done_again() {
    let mut lab = cut_off("", "");
    assert_waits(&lab);
    lab.sh("touch go; flock n1/steps/1.0.4294967295 true");
    lab.start("agent-n1", "ebbtide agent --state n1");
    lab.wait_for_job(1, "State", "COMPLETED");
    assert_eq!(lab.sh("cat runs"), "n1");
}

#[test]
fn an_operator_can_say_that_the_run_is_over() {
    let lab = cut_off("", "");
    assert_waits(&lab);
    lab.sh(&format!(
        "touch go; flock lock true; {}",
        REASON.rsplit_once(": ").unwrap().1
    ));
    lab.wait_for_job(1, "State", "NODE_FAIL\nCOMPLETED");
    assert_eq!(lab.sh("xargs < runs"), "n1 n2");
}

#[test]
fn it_runs_again_once_its_time_limit_has_passed() {
    let lab = cut_off("kill_wait = '1s'", "-t 0:10");
    lab.wait_for_job(1, "State", "NODE_FAIL\nCOMPLETED");
    assert_eq!(lab.sh("xargs < runs"), "n1 n2");
}

#[test]
#[ignore = "needs root"]
fn it_runs_again_once_the_sites_command_has_switched_the_node_off() {
    let off = "sh -c 'touch go; flock lock true; echo off $0 >> runs'";
    let lab = cut_off(
        &format!("[power]\nidle_timeout = '1h'\non_command = 'true'\noff_command = \"{off}\""),
        "",
    );
    lab.wait_for_job(1, "State", "NODE_FAIL\nCOMPLETED");
    assert_eq!(lab.sh("xargs < runs"), "n1 off n1 n2");
}

#[test]
fn a_site_may_choose_to_requeue_at_the_timeout_as_slurm_does() {
    let lab = cut_off("requeue_on_timeout = true", "");
    lab.wait_for("xargs < runs", "n1 overlap n2");
    lab.sh("touch go; flock lock true");
}

#[test]
fn the_controllers_own_host_is_not_switched_off_to_end_a_run_even_after_a_restart() {
    let mut lab = cut_off(
        "[power]\nidle_timeout = '1h'\non_command = 'true'\noff_command = 'touch switched'",
        "",
    );
    assert_waits(&lab);
    restart_controller(&mut lab, "true");
    assert_waits(&lab);
    lab.sh("test ! -e switched; touch go; flock lock true");
}

#[test]
fn an_agent_that_has_lost_track_of_a_run_cannot_say_that_it_is_over() {
    let mut lab = cut_off("", "");
    let address = lab.sh(&format!(
        "xargs -0 -n 1 < /proc/{}/cmdline | tail -n 1",
        lab.process_id("controller")
    ));
    lab.start(
        "agent-new",
        &format!(
            "ebbtide agent --state new --name n1 --controller {address} --token $(ebbtide token n1)"
        ),
    );
    lab.wait_for("sinfo -h -o '%t %N'", "idle n[1-2]");
    lab.run("scontrol requeue 1");
    assert_waits(&lab);
    lab.sh("touch go; flock lock true");
}

#[test]
fn after_a_restore_a_job_waits_even_for_a_node_that_was_down_in_the_backup() {
    let mut lab = cut_off("", "");
    assert_waits(&lab);
    lab.sh("scontrol hold 1; scontrol update NodeName=n1 State=DOWN Reason=repair; ebbtide backup copy.db");
    restart_controller(&mut lab, "rm -r state/controller; ebbtide restore copy.db");
    lab.wait_for("sinfo -h -n n2 -o %t", "idle");
    lab.sh("scontrol release 1");
    assert_waits(&lab);
    lab.sh(&format!(
        "touch go; flock lock true; {}",
        REASON.rsplit_once(": ").unwrap().1
    ));
    lab.wait_for("xargs < runs", "n1 n2");
}
