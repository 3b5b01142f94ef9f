//! Divides one resource among sibling queues.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::Resources;

/// Offers are floats, and one that should be a whole unit may fall just short of it.
const SLACK: f64 = 1e-9;

pub(super) struct Bidder {
    pub(super) quota: u64,
    pub(super) demand: u64,
    pub(super) weight: f64,
    pub(super) priority: i32,
    /// The share of the cluster that it has used.
    pub(super) usage: f64,
}

/// Quotas come first, even if they add up to more than `total`. The rest goes by priority, and
/// within one priority by weight, in whole `unit`s. Bidders are oldest first.
pub(super) fn divide(total: u64, unit: u64, history_weight: f64, bidders: &[Bidder]) -> Vec<u64> {
    let guarantee = |bidder: &Bidder| {
        if bidder.quota == Resources::UNLIMITED {
            total
        } else {
            bidder.quota
        }
    };
    let shares: Vec<u64> = bidders
        .iter()
        .map(|bidder| guarantee(bidder).min(bidder.demand))
        .collect();
    let left = shares
        .iter()
        .fold(total, |left, &share| left.saturating_sub(share));
    let mut division = Division {
        bidders,
        shares,
        left,
        unit,
        history_weight,
    };
    let by_priority = (0..bidders.len()).sorted_by_key(|&index| Reverse(bidders[index].priority));
    for (_, tier) in &by_priority.chunk_by(|&index| bidders[index].priority) {
        division.serve(tier.filter(|&index| bidders[index].weight > 0.0).collect());
    }
    division.shares
}

struct Division<'a> {
    bidders: &'a [Bidder],
    shares: Vec<u64>,
    left: u64,
    unit: u64,
    history_weight: f64,
}

impl Division<'_> {
    /// Serves one tier in full before any lower one, its rounding included.
    fn serve(&mut self, mut tier: Vec<usize>) {
        let mut remainders = vec![0.0; self.bidders.len()];
        loop {
            tier.retain(|&index| self.need(index) > 0);
            let strengths = self.strengths(&tier);
            let all = strengths.iter().sum::<f64>();
            let at_start = self.left;
            if at_start == 0 || all == 0.0 {
                return;
            }
            let mut some_were_sated = false;
            for (&index, strength) in tier.iter().zip(&strengths) {
                let units = at_start as f64 / self.unit as f64 * strength / all;
                let needed_units = self.need(index) as f64 / self.unit as f64;
                if needed_units <= units + SLACK {
                    some_were_sated |= needed_units < units - SLACK;
                    self.grant(index, u64::MAX);
                } else {
                    let whole = (units + SLACK).floor();
                    remainders[index] = if units - whole > SLACK {
                        units - whole
                    } else {
                        remainders[index]
                    };
                    self.grant(index, (whole as u64).saturating_mul(self.unit));
                }
            }
            if !some_were_sated {
                // The sort is stable, so the oldest wins a tie.
                let rounded_down = tier.iter().filter(|&&index| remainders[index] > 0.0);
                for &index in rounded_down
                    .sorted_by_key(|&&index| Reverse((remainders[index] / SLACK).round() as u64))
                {
                    self.grant(index, self.unit);
                }
                remainders.fill(0.0);
                if self.left == at_start {
                    return;
                }
            }
        }
    }

    /// A queue that has used more than its weight's worth gets less, and one that has used less
    /// gets more.
    fn strengths(&self, tier: &[usize]) -> Vec<f64> {
        let all: f64 = tier.iter().map(|&index| self.bidders[index].weight).sum();
        let strength = |&index: &usize| {
            let Bidder { weight, usage, .. } = self.bidders[index];
            (weight / all + self.history_weight * (weight / all - usage)).max(0.0)
        };
        tier.iter().map(strength).collect()
    }

    fn need(&self, index: usize) -> u64 {
        self.bidders[index].demand - self.shares[index]
    }

    fn grant(&mut self, index: usize, most: u64) {
        let amount = most.min(self.need(index)).min(self.left);
        self.shares[index] += amount;
        self.left -= amount;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wants(demand: u64) -> Bidder {
        Bidder {
            quota: 0,
            demand,
            weight: 1.0,
            priority: 100,
            usage: 0.0,
        }
    }

    fn gpus(total: u64, bidders: &[Bidder]) -> Vec<u64> {
        divide(total, 1000, 1.0, bidders)
    }

    #[test]
    fn what_one_queue_does_not_need_goes_to_the_others_by_weight() {
        assert_eq!(
            gpus(
                9000,
                &[
                    wants(1000),
                    wants(9000),
                    Bidder {
                        weight: 3.0,
                        ..wants(9000)
                    }
                ]
            ),
            [1000, 2000, 6000]
        );
    }

    #[test]
    fn an_odd_gpu_goes_to_the_largest_remainder_and_then_to_the_oldest() {
        assert_eq!(gpus(5000, &[wants(9000), wants(9000)]), [3000, 2000]);
        assert_eq!(
            gpus(
                4000,
                &[
                    wants(9000),
                    Bidder {
                        weight: 2.0,
                        ..wants(9000)
                    }
                ]
            ),
            [1000, 3000]
        );
    }

    #[test]
    fn a_higher_priority_keeps_what_its_rounding_leaves() {
        assert_eq!(
            gpus(
                3000,
                &[
                    Bidder {
                        priority: 1,
                        ..wants(9000)
                    },
                    wants(9000),
                    wants(9000)
                ]
            ),
            [0, 2000, 1000]
        );
    }

    #[test]
    fn rounding_never_gives_more_than_is_asked_for() {
        assert_eq!(gpus(1000, &[wants(600), wants(900)]), [600, 400]);
    }

    #[test]
    fn quotas_are_kept_even_when_they_add_up_to_too_much() {
        assert_eq!(
            gpus(
                4000,
                &[3000, 3000].map(|quota| Bidder {
                    quota,
                    ..wants(9000)
                })
            ),
            [3000, 3000]
        );
    }

    #[test]
    fn past_usage_moves_the_surplus_and_not_the_quota() {
        let heavy = Bidder {
            quota: 2000,
            usage: 0.75,
            ..wants(20_000)
        };
        assert_eq!(
            gpus(
                10_000,
                &[
                    heavy,
                    Bidder {
                        usage: 0.25,
                        ..wants(20_000)
                    }
                ]
            ),
            [4000, 6000]
        );
    }
}
