use ebbtide_formats::SkipReason;

use crate::{assert_refused, log};

pub(crate) const SAMPLE: &str = r#"03/04/2024 08:00:00;Q;1.head;queue=work
03/04/2024 08:00:00;S;1.head;user=u1 ctime=1709539200 start=1709539200
03/04/2024 08:30:00;R;1.head;user=u1 account="a b" queue=work ctime=1709539200 etime=1709539200 start=1709539200 exec_host=n1/0*4 end=1709541000
03/04/2024 10:00:00;E;1.head;user=u1 account="a b" queue=work ctime=1709539200 etime=1709539200 start=1709542800 exec_host=n1/0*0 exec_vnode=(n1[0]:ncpus=2:ngpus=1:mem=1gb+n1[1]:ncpus=2:ngpus=1:mem=1048576kb) Resource_List.walltime=48:00:00 end=1709546400
03/04/2024 10:00:00;E;2[].head;user=u2 ctime=1709539200 start=1709542800 Resource_List.ncpus=99 end=1709546400
03/04/2024 10:00:00;E;2[0].head;user=u2 group=g jobname=two words ctime=1709539200 start=1709542800 exec_host=n1/0-2,7+n2/0+n2/1 Resource_List.ncpus=1 Resource_List.pmem=1gb end=1709546400
03/04/2024 10:00:00;E;3.head;user=u2 ctime=1709539200 start=1709542800 Resource_List.nodes=2:ppn=8:gpus=2+big:ppn=4 end=1709546400
03/04/2024 10:00:00;E;4.head;user=u2 ctime=1709539200 start=0 Resource_List.ncpus=1 end=1709546400
"#;

#[test]
fn a_size_comes_from_what_was_given_and_else_from_what_was_asked() {
    let log = log(SAMPLE);
    let sizes: Vec<_> = log
        .jobs
        .iter()
        .map(|job| {
            (
                job.id.as_str(),
                job.cores,
                job.nodes,
                job.gpus,
                job.memory >> 30,
            )
        })
        .collect();
    assert_eq!(
        sizes,
        [
            ("1.head", 4, Some(1), 0, 0),
            ("1.head", 4, Some(1), 2, 2),
            ("2[0].head", 6, Some(2), 0, 6),
            ("3.head", 20, Some(3), 4, 0)
        ]
    );
    assert_eq!(
        (log.core_hours(), log.skipped[&SkipReason::NeverStarted]),
        (32.0, 1)
    );
}

#[test]
fn a_select_or_a_crays_width_gives_the_size_too() {
    let size = |keys: &str| {
        let job = log(format!(
            "03/04/2024 10:00:00;E;1;ctime=1709539200 start=1709542800 end=1709546400 {keys}\n"
        ))
        .jobs
        .remove(0);
        (job.cores, job.gpus, job.memory)
    };
    assert_eq!(
        size("Resource_List.select=2:ncpus=4:ngpus=2 Resource_List.mem=1kw"),
        (8, 4, 8192)
    );
    assert_eq!(
        size("exec_vnode=(login:ncpus=1) Resource_List.mppwidth=512"),
        (512, 0, 0)
    );
}

#[test]
fn a_requeued_job_arrives_again_when_its_first_run_ends() {
    let log = log(SAMPLE);
    let again = &log.jobs[1];
    assert_eq!(
        (again.submit.seconds(), again.limit.unwrap().as_hours()),
        (1_709_541_000, 48.0)
    );
    assert_eq!(
        (
            log.accounts.get(again.account),
            log.partitions.get(again.partition)
        ),
        ("a b", "work")
    );
}

#[test]
fn faults_are_named_with_their_line() {
    assert_refused(&SAMPLE[..SAMPLE.len() - 20], 8, "may be cut off");
    assert_refused(SAMPLE.replace("n1/0*4", "n1/0*x"), 3, "exec_host is");
    assert_refused(format!("{SAMPLE}stray\n"), 9, "expected a record");
    assert_refused(SAMPLE.lines().next().unwrap(), 1, "without a single job");
}
