//! Reservations, and partitions that are out of service.

use crate::support::{Lab, NODES, WAIT};

#[test]
fn only_jobs_that_end_in_time_start_before_maintenance() {
    let lab = Lab::up(NODES);
    lab.sh("scontrol create reservation ReservationName=fix StartTime=now+10minutes Duration=30 Users=$(id -un) Nodes=ALL Flags=maint");
    let long = lab.submit("-t 11 --wrap true");
    lab.sh("sbatch -W -t 9 --wrap true");
    lab.wait_for(
        "squeue -h -o %R",
        "(ReqNodeNotAvail, Reserved for maintenance)",
    );
    lab.sh("scontrol update ReservationName=fix StartTime=now+12minutes");
    lab.wait_for_job(long, "State", "COMPLETED");
}

#[test]
fn a_reservation_keeps_its_nodes_for_its_own_jobs_until_it_ends() {
    let lab = Lab::up(NODES);
    lab.submit(&format!("-w n1 {WAIT}"));
    let create = "scontrol create reservation StartTime=now Duration=30";
    lab.refuses(
        &format!("{create} Users=nobody Nodes=n1"),
        "Requested nodes are busy",
    );
    assert_eq!(
        lab.sh(&format!(
            "{create} Accounts=course NodeCnt=2; sinfo -h -t resv -o %N"
        )),
        "Reservation created: course_1\nn[2-3]"
    );
    lab.refuses("sbatch --reservation course_1 --wrap true", "Access denied");
    let outsider = lab.submit("-N2 --wrap true");
    let held = lab.submit("-H -A course --reservation course_1 --wrap true");
    assert_eq!(
        lab.sh("srun -Q -N2 -A course --reservation course_1 printenv SLURMD_NODENAME | sort"),
        "n2\nn3"
    );
    lab.refuses("scontrol delete ReservationName=course_1", "in use");
    lab.sh("scontrol update ReservationName=course_1 EndTime=now+3; touch go");
    lab.wait_for_job(outsider, "State", "COMPLETED");
    lab.wait_for(
        &format!("scontrol release {held}; squeue -h -j {held} -o %r"),
        "ReservationDeleted",
    );
}

#[test]
fn a_partition_that_is_down_starts_nothing_and_a_drained_one_takes_nothing() {
    let lab = Lab::up(&format!(
        "{NODES}[[partitions]]\nname = 'a'\nnodes = 'n1'\n[[partitions]]\nname = 'b'\nnodes = 'n[2-3]'"
    ));
    let job = lab.sh("scontrol update PartitionName=a State=DOWN && sbatch --parsable --wrap true");
    lab.wait_for("squeue -h -o %r", "PartitionDown");
    lab.refuses(
        "scontrol update PartitionName=a State=DRAIN && sbatch --wrap true",
        "not available",
    );
    lab.wait_for_job(job, "State", "COMPLETED");
    assert_eq!(lab.sh("srun -Q -p a,b printenv SLURM_JOB_PARTITION"), "b");
}
