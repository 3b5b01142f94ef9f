//! Slurm's jobs, as `squeue` lists them.

use anyhow::Result;
use ebbtide_core::{Resources, Slot, TaskGroup};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{parse_time_limit, parse_tres};

use crate::commands::{self, time};
use crate::note::{Comment, Nice};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Pending,
    Running {
        since: Time,
    },
    /// With its start and its end, if it ran.
    Over(Option<(Time, Time)>),
}

#[derive(Clone, Debug)]
pub(crate) struct Listed {
    /// Like `12`, or `12_3` for a task of an array.
    pub(crate) id: String,
    /// Each task of an array has one of its own. In a command, the array's own means all its tasks.
    pub(crate) number: u64,
    pub(crate) stage: Stage,
    /// Slurm's word, like `RUNNING` or `SUSPENDED`.
    pub(crate) state: String,
    /// Those that it has been given.
    pub(crate) nodes: String,
    /// How long it has run, without its suspensions.
    pub(crate) used: Duration,
    /// By `scontrol hold` or the like.
    pub(crate) is_held: bool,
    pub(crate) user: String,
    /// With commas, if it may run in any of several.
    pub(crate) partitions: String,
    pub(crate) qos: String,
    pub(crate) account: String,
    pub(crate) submitted: Time,
    /// When it may start. That may be unknown while it is held, or depends on another job.
    pub(crate) eligible: Option<Time>,
    /// From when Slurm counts its age.
    pub(crate) accrues_from: Option<Time>,
    pub(crate) nice: Nice,
    pub(crate) limit: Option<Duration>,
    pub(crate) tasks: TaskGroup,
    /// These three are empty if it asks for none.
    pub(crate) required_nodes: String,
    pub(crate) features: String,
    pub(crate) licenses: String,
    /// Whether nobody waits for it at a terminal, and it is tied to no time, no other job and no
    /// other cluster.
    pub(crate) is_movable: bool,
    pub(crate) comment: Comment,
}

/// Every job that the controller still knows, in one question.
pub(crate) async fn ask() -> Result<Vec<Listed>> {
    let fields = [
        "JobArrayID",
        "State",
        "Reason",
        "UserName",
        "Partition",
        "QOS",
        "Account",
        "SubmitTime",
        "EligibleTime",
        "StartTime",
        "EndTime",
        "TimeLimit",
        "tres-alloc",
        "tres-per-node",
        "BatchFlag",
        "Deadline",
        "Reservation",
        "HetJobID",
        "Comment",
        "AccrueTime",
        "Nice",
        "SiblingsViable",
        "ReqNodes",
        "Feature",
        "Licenses",
        "JobID",
        "NodeList",
        "TimeUsed",
    ];
    let rows = commands::table("squeue", &["--all", "--array", "--states=all"], fields).await?;
    let mut jobs: Vec<Listed> = rows.into_iter().filter_map(read).collect();
    // squeue's own order changes with start times, and a restart should arrive at the same plan.
    jobs.sort_by_cached_key(|job| {
        job.id
            .split(['_', '+'])
            .map(|part| part.parse().unwrap_or(0))
            .collect::<Vec<u32>>()
    });
    Ok(jobs)
}

fn read(row: [String; 28]) -> Option<Listed> {
    let [
        id,
        state,
        reason,
        user,
        partitions,
        qos,
        account,
        submitted,
        eligible,
        start,
        end,
        rest @ ..,
    ] = row;
    let [
        limit,
        tres,
        tres_per_node,
        batch,
        deadline,
        reservation,
        het_job,
        comment,
        rest @ ..,
    ] = rest;
    let [
        accrue,
        nice,
        siblings,
        required_nodes,
        features,
        licenses,
        number,
        nodes,
        used,
    ] = rest.map(|text| {
        if text == "(null)" {
            String::new()
        } else {
            text
        }
    });
    let stage = match state.as_str() {
        "PENDING" => Stage::Pending,
        "RUNNING" | "CONFIGURING" | "SUSPENDED" | "STOPPED" | "SIGNALING" | "RESIZING" => {
            Stage::Running {
                since: time(&start)?,
            }
        }
        _ => Stage::Over(
            time(&start)
                .zip(time(&end))
                .filter(|(start, end)| start < end),
        ),
    };
    let (node_count, mut each) = parse_tres(&tres).unwrap_or((1, Resources::cores(1)));
    // GPUs are among the totals only where the site accounts for them.
    each[Slot::GPU] = each[Slot::GPU].max(commands::gpus(&tres_per_node) * Resources::WHOLE);
    let is_unset = |text: &String| ["", "0", "N/A", "(null)"].contains(&text.as_str());
    let comment = Comment::read(&comment);
    let nice = nice.parse().unwrap_or(0);
    Some(Listed {
        number: number.parse().unwrap_or(0),
        used: parse_time_limit(&used).unwrap_or_default(),
        nodes,
        state,
        accrues_from: time(&accrue),
        // A value that someone else has set since the note is the job's own.
        nice: comment
            .nice
            .filter(|noted| noted.set == nice)
            .unwrap_or(Nice {
                set: nice,
                own: nice,
            }),
        required_nodes,
        features,
        licenses,
        is_held: reason.starts_with("JobHeld") || reason.contains("requeued held"),
        submitted: time(&submitted)?,
        eligible: time(&eligible),
        limit: parse_time_limit(&limit).filter(|&limit| limit > Duration::ZERO),
        tasks: TaskGroup::one_per_node(node_count, each),
        is_movable: !is_unset(&batch)
            && [deadline, reservation, het_job].iter().all(is_unset)
            && !siblings.contains(','),
        comment,
        id,
        stage,
        user,
        partitions,
        qos,
        account,
    })
}
