//! How values are spread. They are sorted, and there is at least one.

const MOST_BINS: f64 = 12.0;

/// The values from `from` up to `to`. The last bin has its upper edge too.
pub(crate) struct Bin {
    pub(crate) from: f64,
    pub(crate) to: f64,
    pub(crate) count: usize,
}

/// Interpolated between the two nearest values.
pub(crate) fn percentile(values: &[f64], rank: u8) -> f64 {
    let position = (values.len() - 1) as f64 * f64::from(rank) / 100.0;
    let below = values[position.floor() as usize];
    let above = values[position.ceil() as usize];
    below + (above - below) * position.fract()
}

/// Bins of one round width cover all but the outer hundredths, so that a few spikes do not flatten
/// the rest. The first and the last bin stretch to take those in.
pub(crate) fn histogram(values: &[f64]) -> Vec<Bin> {
    let low = percentile(values, 1);
    let high = percentile(values, 99);
    let magnitude = 10_f64.powf(((high - low) / MOST_BINS).log10().floor());
    let width = [1.0, 2.0, 5.0, 10.0]
        .map(|step| step * magnitude)
        .into_iter()
        .find(|width| width * MOST_BINS >= high - low);
    let inner = width
        .filter(|&width| width > 0.0)
        .into_iter()
        .flat_map(|width| {
            let first = (low / width).floor();
            (1..=MOST_BINS as u8)
                .map(move |step| (first + f64::from(step)) * width)
                .take_while(move |&edge| edge < high)
        });
    let edges: Vec<f64> = [values[0]]
        .into_iter()
        .chain(inner)
        .chain([values[values.len() - 1]])
        .collect();
    let below = |edge: usize| {
        if edge + 1 == edges.len() {
            values.len()
        } else {
            values.partition_point(|&value| value < edges[edge])
        }
    };
    (1..edges.len())
        .map(|edge| Bin {
            from: edges[edge - 1],
            to: edges[edge],
            count: below(edge) - below(edge - 1),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_goes_in_the_last_bin_and_a_flat_series_has_one() {
        let values: Vec<f64> = (0..1000)
            .map(|step| f64::from(step) / 10.0)
            .chain([5000.0])
            .collect();
        let bins = histogram(&values);
        assert_eq!(
            bins.iter().map(|bin| bin.count).collect::<Vec<_>>(),
            [100, 100, 100, 100, 100, 100, 100, 100, 100, 101]
        );
        assert_eq!(
            (bins[9].from, bins[9].to, percentile(&[1.0, 3.0], 25)),
            (90.0, 5000.0, 1.5)
        );
        assert_eq!(
            histogram(&[7.0; 3])
                .iter()
                .map(|bin| bin.count)
                .collect::<Vec<_>>(),
            [3]
        );
    }
}
