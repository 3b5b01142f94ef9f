//! The integer program behind `ilp` and `ilp-aware`. Since all of a job's tasks are alike, it is a
//! knapsack, and a table solves it exactly.

/// Past this many nodes times tasks, nodes are taken by their cost for each task instead.
const LARGEST_TABLE: usize = 1 << 20;
const IMPOSSIBLE: u128 = u128::MAX;

/// Each offer is a node's room, and what using it at all costs. Returns the least cost of room for
/// `tasks`, with a count for each node. Of equally cheap choices, it is the one with most on the
/// lowest nodes.
pub(super) fn cheapest_cover(offers: &[(u32, u128)], tasks: u32) -> Option<(u128, Vec<u32>)> {
    let mut usable: Vec<usize> = (0..offers.len())
        .filter(|&node| offers[node].0 > 0)
        .collect();
    let width = tasks as usize + 1;
    let mut least = Vec::new();
    if usable.len() * width <= LARGEST_TABLE {
        // Row by row from the last node: the least cost of each number of tasks on the nodes from
        // there on.
        least = vec![IMPOSSIBLE; (usable.len() + 1) * width];
        least[usable.len() * width] = 0;
        for (row, &node) in usable.iter().enumerate().rev() {
            let (room, cost) = offers[node];
            let (own, later) = least[row * width..].split_at_mut(width);
            for (left, cell) in own.iter_mut().enumerate() {
                *cell =
                    later[left].min(later[left.saturating_sub(room as usize)].saturating_add(cost));
            }
        }
    } else {
        usable.sort_by_key(|&node| offers[node].1 / u128::from(offers[node].0.min(tasks)));
    }
    let mut counts = vec![0; offers.len()];
    let mut left = tasks;
    let mut total = 0;
    for (row, &node) in usable.iter().enumerate() {
        let count = offers[node].0.min(left);
        let cost = offers[node].1;
        let cell = |row: usize, left: u32| least[row * width + left as usize];
        if count > 0
            && (least.is_empty()
                || cell(row + 1, left - count).saturating_add(cost) == cell(row, left))
        {
            counts[node] = count;
            left -= count;
            total += cost;
        }
    }
    (left == 0).then_some((total, counts))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn it_agrees_with_trying_every_placement() {
        let kinds = [(0, 0), (1, 0), (1, 2), (2, 2), (2, 3), (3, 5)];
        for (offers, tasks) in [kinds; 4]
            .into_iter()
            .multi_cartesian_product()
            .cartesian_product(1..=6)
        {
            let cost = |counts: &Vec<u32>| {
                counts
                    .iter()
                    .zip(&offers)
                    .map(|(&count, offer)| offer.1 * u128::from(count > 0))
                    .sum::<u128>()
            };
            let all = offers
                .iter()
                .map(|&(room, _)| (0..=room).rev())
                .multi_cartesian_product();
            let best = all
                .filter(|counts| counts.iter().sum::<u32>() == tasks)
                .min_by_key(cost);
            assert_eq!(
                cheapest_cover(&offers, tasks),
                best.map(|counts| (cost(&counts), counts)),
                "{offers:?}"
            );
        }
    }

    #[test]
    fn past_the_largest_table_the_cheapest_room_goes_first() {
        let offers: Vec<(u32, u128)> = (0..2000).map(|node| (2, 10 - 2 * (node / 1000))).collect();
        let (cost, counts) = cheapest_cover(&offers, 2001).unwrap();
        assert_eq!((cost, counts[0], counts[1], counts[1000]), (8010, 1, 0, 2));
    }
}
