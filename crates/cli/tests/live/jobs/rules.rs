//! A site's rules by partition, and the accounts that it brings from Slurm.

use crate::support::{Lab, NODES, WAIT};

const PARTITIONS: &str =
    "[[partitions]]\nname = 'open'\nnodes = 'n[1-3]'\nmax_nodes = 2\ndeny_qos = ['long']
[[partitions]]\nname = 'owned'\nnodes = 'n[1-3]'\nallow_accounts = ['physics']\nqos = 'single'\n";

#[test]
fn a_partition_takes_only_the_accounts_qos_and_sizes_that_it_names() {
    let lab = Lab::up(&format!("{NODES}{PARTITIONS}"));
    lab.sh("sacctmgr -i add qos long && sacctmgr -i add qos single GrpJobs=1 && sacctmgr -i add account physics,art qos=normal,long
            sacctmgr -i add account optics parent=physics && sacctmgr -i add user $(id -un) account=optics,art");
    lab.refuses(
        "sbatch -A art -p owned --wrap true",
        "may not use the partition owned",
    );
    lab.refuses(
        "sbatch -A art -p open -q long --wrap true",
        "does not take the QoS `long`",
    );
    lab.refuses(
        "sbatch -A art -p open -N3 --wrap true",
        "has at most 2 nodes",
    );
    lab.submit(&format!("-A optics -p owned -a 1-2 {WAIT}"));
    lab.submit(&format!("-A optics -p open {WAIT}"));
    lab.wait_for("squeue -h -S i -o %r | xargs", "None QOSGrpJobsLimit None");
}

#[test]
fn a_dump_of_slurms_accounts_is_taken_with_its_partitions_and_shares() {
    let lab = Lab::up(&format!(
        "{NODES}{PARTITIONS}[priority]\nfair_share = 1000\nfair_tree = true\n"
    ));
    let me = lab.sh("id -un");
    lab.write(
        "site.cfg",
        &format!(
            "# From sacctmgr dump
QOS - 'cheap':Priority=5:UsageFactor=0.500000:GraceTime=60
Cluster - 'old':Fairshare=1:QOS='normal'
Parent - 'root'
Account - 'physics':Description='physics':Fairshare=30:GrpTRES=cpu=8,billing=4:QOS='+cheap'
Parent - 'physics'
User - 'ann':DefaultAccount='physics':Fairshare=2147483647
User - '{me}':Partition='owned':DefaultAccount='physics':MaxJobs=1\n"
        ),
    );
    let told = lab.sh("ebbtide import site.cfg");
    assert!(
        told.contains("left out: GraceTime\n left out: GrpTRES=billing"),
        "{told}"
    );
    assert_eq!(lab.sh("ebbtide import site.cfg"), told);
    assert_eq!(
        lab.sh("sacctmgr -nP list assoc account=physics format=user,partition,share,grptres,maxjobs,qos"),
        format!("||30|cpu=8||cheap,normal\nann||parent|||cheap,normal\n{me}|owned|1||1|cheap,normal")
    );
    assert_eq!(lab.sh("sacctmgr -nP list qos cheap format=usagefactor; sshare -nPU -u ann -o rawshares,levelfs"), "0.500000\nparent|inf");
    lab.refuses(
        "sbatch -p open --wrap true",
        "may not use the partition open",
    );
    lab.submit(&format!("-p owned -a 1-2 {WAIT}"));
    lab.wait_for("squeue -h -S i -o %r | xargs", "None AssocMaxJobsLimit");
}

#[test]
fn a_usage_factor_multiplies_what_a_job_draws_from_a_budget() {
    let lab = Lab::up(NODES);
    lab.sh("set -e; sacctmgr -i add qos dear UsageFactor=4
        sacctmgr -i add account team GrpTRESMins=cpu=100 QOS=normal,dear
        sacctmgr -i add user $(id -un) Account=team");
    lab.submit(&format!("-A team -q dear -t 20 {WAIT}"));
    lab.submit(&format!("-A team -q dear -t 10 {WAIT}"));
    lab.submit(&format!("-A team -q normal -t 10 {WAIT}"));
    lab.wait_for("squeue -h -S i -o %t | xargs", "R PD R");
}
