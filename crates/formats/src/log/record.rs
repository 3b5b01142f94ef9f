//! What an accounting record says of a job, whichever scheduler wrote it.

use ebbtide_energy::{Duration, Time};

use super::SkipReason;
use crate::values::LONGEST_DURATION;

/// A job that is cancelled as it starts may be recorded as ending a little earlier.
const CLOCK_SKEW: Duration = Duration::MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Record<'a> {
    /// Empty if the log has none.
    pub(super) id: &'a str,
    pub(super) cluster: &'a str,
    pub(super) user: &'a str,
    pub(super) account: &'a str,
    pub(super) qos: &'a str,
    pub(super) gpu_model: &'a str,
    pub(super) partition: &'a str,
    pub(super) node_list: &'a str,
    pub(super) reservation: &'a str,
    pub(super) submit: Option<Time>,
    pub(super) eligible: Option<Time>,
    pub(super) start: Option<Time>,
    pub(super) has_started: bool,
    pub(super) still_running: bool,
    pub(super) elapsed: Option<Duration>,
    /// It comes on top of `elapsed`.
    pub(super) suspended: Option<Duration>,
    pub(super) limit: Option<Duration>,
    pub(super) size: Size,
}

/// What a job holds, over all its nodes. Zero stands for "not recorded".
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Size {
    pub(super) cores: u32,
    pub(super) nodes: u32,
    pub(super) gpus: u32,
    /// How many of those are MIG slices, and the thousandths of a card that they make together.
    pub(super) slices: (u32, u64),
    pub(super) memory: u64,
    /// What its nodes' counters measured.
    pub(super) joules: u64,
}

impl Size {
    /// Fills what is not recorded from a less certain source.
    pub(super) fn or(self, other: Size) -> Size {
        let either = |own: u32, other: u32| if own > 0 { own } else { other };
        Size {
            cores: either(self.cores, other.cores),
            nodes: either(self.nodes, other.nodes),
            gpus: either(self.gpus, other.gpus),
            slices: if self.gpus > 0 {
                self.slices
            } else {
                other.slices
            },
            memory: if self.memory > 0 {
                self.memory
            } else {
                other.memory
            },
            joules: self.joules.max(other.joules),
        }
    }

    /// Takes note of GPUs that are listed by their model, in case that is a MIG profile.
    pub(super) fn note_model(&mut self, model: &str, count: u32) {
        if let Some(share) = crate::hardware::mig_share(model) {
            self.slices.0 = self.slices.0.saturating_add(count);
            self.slices.1 += u64::from(share) * u64::from(count);
        }
    }

    /// The thousandths of cards on each node, if it has slices. A task has a share of one card or
    /// whole cards, so more than one is rounded to the nearest.
    pub(super) fn share_of_cards(&self) -> Option<u32> {
        let (count @ 1.., thousandths) = self.slices else {
            return None;
        };
        let all = u64::from(self.gpus.saturating_sub(count)) * 1000 + thousandths;
        let each = (all / u64::from(self.nodes.max(1))).max(1);
        (if each < 1000 {
            each
        } else {
            (each + 500) / 1000 * 1000
        })
        .try_into()
        .ok()
    }
}

impl Record<'_> {
    pub(super) fn check(&self) -> Result<(), String> {
        match self.elapsed {
            _ if !self.has_started => Ok(()),
            Some(elapsed) if elapsed + CLOCK_SKEW < Duration::ZERO => Err(
                "the job ends before it starts; if the clocks went back then, give --timezone"
                    .into(),
            ),
            Some(elapsed) if elapsed > LONGEST_DURATION => {
                Err("the job runs for over ten years".into())
            }
            _ => Ok(()),
        }
    }

    /// When it joined the queue, or why it gives no job to replay.
    pub(super) fn arrival(&self) -> Result<Time, SkipReason> {
        let submit = self.submit.ok_or(SkipReason::NoSubmitTime)?;
        match self.elapsed {
            _ if !self.has_started => return Err(SkipReason::NeverStarted),
            Some(elapsed) if elapsed <= Duration::ZERO => return Err(SkipReason::NoRunTime),
            None if self.start.is_none() || !self.still_running => {
                return Err(SkipReason::NoRunTime);
            }
            _ if self.size.cores == 0 => return Err(SkipReason::NoProcessors),
            _ => {}
        }
        // Until it was eligible, the job waited for a dependency or a begin time, not for the
        // cluster.
        let eligible = self
            .eligible
            .filter(|&eligible| self.start.is_none_or(|start| eligible <= start));
        Ok(eligible.map_or(submit, |eligible| eligible.max(submit)))
    }
}
