//! Reservations and partitions, through `scontrol`. The manager's own tests have the rules.

use crate::support::{Lab, NODES};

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
fn a_reservation_is_made_used_and_deleted() {
    let lab = Lab::up(NODES);
    lab.sh("scontrol update NodeName=n1 State=DRAIN Reason=away");
    let create = "scontrol create reservation StartTime=now Duration=30 Accounts=course NodeCnt=2";
    assert_eq!(
        lab.sh(&format!("{create}; sinfo -h -t resv -o %N")),
        "Reservation created: course_1\nn[2-3]"
    );
    assert_eq!(
        lab.sh("srun -Q -N2 -A course --reservation course_1 printenv SLURMD_NODENAME | sort"),
        "n2\nn3"
    );
    lab.wait_for(
        "scontrol delete ReservationName=course_1; sinfo -h -t idle -o %N",
        "n[2-3]",
    );
}

#[test]
fn a_partition_is_taken_out_of_service_and_put_back() {
    let lab = Lab::up(NODES);
    let job =
        lab.sh("scontrol update PartitionName=all State=DOWN && sbatch --parsable --wrap true");
    lab.wait_for("squeue -h -o %r", "PartitionDown");
    lab.sh("scontrol update PartitionName=all State=UP");
    lab.wait_for_job(job, "State", "COMPLETED");
}
