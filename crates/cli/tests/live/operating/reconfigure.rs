//! `scontrol reconfigure` and SIGHUP.

use crate::support::{Lab, NODES, SECOND, WAIT, free_address};

const CONTROLLER: &str = "cat state/controller.pid";

#[test]
fn new_nodes_and_partitions_come_into_force_under_running_jobs_and_steps() {
    let mut lab = Lab::up(NODES);
    let before = lab.sh(CONTROLLER);
    lab.submit(&format!("-c4 -w n1 {WAIT}"));
    lab.wait_for_job(1, "State", "RUNNING");
    lab.start(
        "srun",
        "srun -c4 -w n3 sh -c 'until [ -e go ]; do sleep 0.05; done; echo on $SLURMD_NODENAME'",
    );
    lab.wait_for_job(2, "State", "RUNNING");
    lab.submit("-w n1 --wrap true");
    lab.sh("scontrol drain n2 mine");

    // The new nodes come first, so every other gets another number.
    let groups = NODES.replacen(
        "[[nodes]]",
        "[[nodes]]\nnames = 'a[1-2]'\nresources = { cpu = 8 }\n[[nodes]]",
        1,
    );
    lab.write("cluster.toml", &format!("{groups}[[partitions]]\nname = 'all'\nnodes = 'n[1-3]'\ndefault = true\n[[partitions]]\nname = 'wide'\nnodes = 'a[1-2]'"));
    lab.sh("scontrol reconfigure");
    lab.wait_for(
        "sinfo -hN -o '%N %P %t' | sort",
        "a1 wide idle\na2 wide idle\nn1 all* alloc\nn2 all* drain\nn3 all* alloc",
    );
    assert_eq!(
        lab.sh("srun -p wide -w a2 -c8 printenv SLURMD_NODENAME"),
        "a2"
    );
    lab.sh("touch go");
    lab.wait_for(
        "sacct -nXPD -o NodeList,State | xargs",
        "n1|COMPLETED n3|COMPLETED n1|COMPLETED a2|COMPLETED",
    );
    lab.wait_for("cat srun.log", "on n3");

    lab.write("cluster.toml", NODES);
    lab.sh(&format!("kill -HUP {}", lab.process_id("up")));
    lab.wait_for("sinfo -hN -o %N | xargs", "n1 n2 n3");
    lab.wait_for("flock -n state/nodes/a1/agent.pid echo stopped", "stopped");
    lab.sh("srun -w n3 true");
    assert_eq!(lab.sh(CONTROLLER), before);
}

#[test]
fn a_fault_is_named_and_changes_nothing_even_at_the_next_start() {
    let mut lab = Lab::new();
    let address = lab.start_controller(NODES);
    lab.write(
        "cluster.toml",
        &format!("{NODES}[controller]\ndefault_limt = '1h'"),
    );
    lab.refuses(
        "scontrol reconfigure",
        "cluster.toml, line 7: unknown key `default_limt`",
    );
    lab.sh(&format!("kill -HUP $({CONTROLLER})"));
    lab.wait_for("grep -c 'ERROR.*default_limt' controller.log", "2");
    assert!(lab.signal("controller", "TERM"));

    lab.start(
        "controller",
        &format!("ebbtide controller --cluster cluster.toml --listen {address}"),
    );
    lab.wait_for("sinfo -h -o %N", "n[1-3]");
    lab.refuses("ebbtide doctor", "default_limt");
    lab.write(
        "cluster.toml",
        &format!("{NODES}[controller]\ndefault_limit = '1h'"),
    );
    lab.sh(&format!("kill -HUP $({CONTROLLER})"));
    lab.wait_for(
        "sacctmgr -nP show transaction format=Action,Actor",
        "Reconfigure|SIGHUP",
    );
    lab.submit("--wrap true");
    assert_eq!(lab.sh("squeue -h -o %l"), "1:00:00");
}

#[test]
fn a_first_file_with_a_fault_ends_the_controller_with_a_status_of_its_own() {
    let lab = Lab::new();
    lab.write("cluster.toml", "nodes = 3");
    let (status, output) = lab.run(&format!(
        "ebbtide controller --cluster cluster.toml --listen {}",
        free_address()
    ));
    assert!(
        status == 78 && output.contains("cluster.toml, line 1:"),
        "{status}: {output}"
    );
}

#[test]
fn a_change_that_would_cost_a_job_its_run_is_refused() {
    let lab = Lab::up(NODES);
    lab.submit(&format!("-w n3 {WAIT}"));
    lab.wait_for_job(1, "State", "RUNNING");
    for (old, new, cause) in [
        ("n[1-3]", "n[1-2]", "removes the node n3, where job 1 runs"),
        ("cpu = 4", "cpu = 2", "shrinks the node n3"),
        ("'lab'", "'other'", "the cluster is named lab"),
    ] {
        lab.write("cluster.toml", &NODES.replace(old, new));
        lab.refuses("scontrol reconfigure", cause);
    }
    lab.write("cluster.toml", &NODES.replace("cpu = 4", "cpu = 6"));
    lab.sh("scontrol reconfigure && sbatch -W -w n3 -c5 --wrap 'touch go'");
    lab.wait_for_job(1, "State", "COMPLETED");
}

#[test]
fn accounts_reservations_and_waiting_jobs_outlast_a_change_of_hooks_and_tariff() {
    let lab = Lab::up(NODES);
    lab.sh("sacctmgr -i add account team && sacctmgr -i add user $(id -un) account=team MaxJobs=1");
    lab.sh("scontrol create reservation ReservationName=mine Nodes=n1 StartTime=now Duration=60 Users=nobody");
    lab.submit(&format!("-A team {WAIT}"));
    lab.submit("-A team --wrap 'sleep 1'");
    lab.write(
        "cluster.toml",
        &format!(
            "{NODES}[tariff]\nunit = 'EUR/MWh'\nprice = 1e6\n[hooks]\nprolog = 'touch {}'",
            lab.path("hooked").display()
        ),
    );
    lab.sh("scontrol reconfigure");
    lab.wait_for("squeue -h -S i -o '%t %R'", "R n2\nPD (AssocMaxJobsLimit)");
    lab.sh("touch go");
    lab.wait_for_job(2, "State,NodeList", "COMPLETED|n2");
    lab.sh("test -e hooked && sacct -nXP -j 2 -o Cost | grep '[1-9]'");
}

#[test]
#[ignore = "needs root"]
fn only_an_administrator_may_reconfigure() {
    let mut lab = Lab::new();
    lab.start_controller(NODES);
    lab.write("cluster.toml", "secret");
    let (status, output) = lab.run(&format!("{SECOND} scontrol reconfigure"));
    assert!(
        status == 1 && output.contains("administrator") && !output.contains("secret"),
        "{output}"
    );
}
