//! What a processor or a GPU gives up in speed for the watts that it saves.

use serde::{Deserialize, Serialize};

/// A share of a job's full speed, in thousandths. It is stored and sent as those that it gives up, so
/// that the default is full speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(from = "u32", into = "u32")]
pub struct Speed(u16);

impl Speed {
    /// Nothing holds it back.
    pub const FULL: Speed = Speed(1000);

    /// The nearest from a thousandth to full speed.
    pub fn of(share: f64) -> Speed {
        Speed(thousandths(share).clamp(1, 1000))
    }

    /// From 0 to 1.
    pub fn share(self) -> f64 {
        f64::from(self.0) / 1000.0
    }

    /// The share of its speed that is given up.
    pub fn slowdown(self) -> f64 {
        f64::from(1000 - self.0) / 1000.0
    }
}

impl From<Speed> for u32 {
    fn from(speed: Speed) -> u32 {
        u32::from(1000 - speed.0)
    }
}

impl From<u32> for Speed {
    fn from(given_up: u32) -> Speed {
        Speed::of(1.0 - f64::from(given_up) / 1000.0)
    }
}

impl Default for Speed {
    fn default() -> Speed {
        Speed::FULL
    }
}

/// What slows a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    /// The frequency of its cores.
    #[default]
    Cpu,
    /// The power limit of its GPUs.
    Gpu,
}

/// Measured points, fastest first, with straight lines between them. Each has three shares of the
/// figures at full speed: the setting, which is a power limit or a frequency, the speed, and the
/// draw.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpeedCurve {
    /// In thousandths. The first is full speed, and the last is repeated to fill the array.
    points: [[u16; 3]; SpeedCurve::MOST_POINTS + 1],
}

const SETTING: usize = 0;
const SPEED: usize = 1;
const DRAW: usize = 2;

impl SpeedCurve {
    /// Beside that of full speed.
    pub const MOST_POINTS: usize = 8;

    /// The mean of six language-model jobs under limits from 400 W down to 100 W. Measured by
    /// Colangelo et al. of Emerald AI, arXiv 2507.00909.
    pub const A100: SpeedCurve = SpeedCurve::of(&[
        [875, 949, 900],
        [750, 903, 790],
        [625, 834, 664],
        [500, 710, 535],
        [250, 208, 274],
    ]);
    /// The mean of six training jobs, each at its largest batch, from 250 W down to 100 W. Measured by
    /// You et al. for Zeus, NSDI 2023.
    pub const V100: SpeedCurve = SpeedCurve::of(&[
        [900, 988, 940],
        [800, 960, 876],
        [700, 929, 810],
        [600, 873, 730],
        [500, 771, 661],
        [400, 649, 575],
    ]);
    /// The same, from 300 W down.
    pub const A40: SpeedCurve = SpeedCurve::of(&[
        [833, 991, 917],
        [750, 979, 889],
        [667, 920, 812],
        [583, 866, 775],
        [500, 681, 686],
        [417, 541, 657],
        [333, 432, 583],
    ]);
    /// The mean of four codes at 2.0 GHz against 2.25 GHz, with the draw of the whole node. Measured by
    /// A. Turner of EPCC.
    pub const ARCHER2: SpeedCurve = SpeedCurve::of(&[[889, 945, 805]]);
    /// Of a device that cannot be slowed.
    pub const NONE: SpeedCurve = SpeedCurve::of(&[]);

    const fn of(given: &[[u16; 3]]) -> SpeedCurve {
        let mut points = [[1000; 3]; SpeedCurve::MOST_POINTS + 1];
        let mut index = 1;
        while index < points.len() {
            points[index] = match index <= given.len() {
                true => given[index - 1],
                false => points[index - 1],
            };
            index += 1;
        }
        SpeedCurve { points }
    }

    /// `None` unless there are few enough, and each has a lower setting, speed and draw than the one
    /// before.
    pub fn new(points: &[[f64; 3]]) -> Option<SpeedCurve> {
        let points: Vec<[u16; 3]> = points.iter().map(|own| own.map(thousandths)).collect();
        let befores = [&[1000; 3]].into_iter().chain(&points);
        let falls = (befores.zip(&points)).all(|(before, own)| {
            (own.iter().zip(before)).all(|(own, before)| (1..*before).contains(own))
        });
        (falls && points.len() <= SpeedCurve::MOST_POINTS).then(|| SpeedCurve::of(&points))
    }

    /// The nearest to a model of GPU that has been measured.
    pub fn of_gpu(model: &str) -> SpeedCurve {
        let model = model.to_lowercase();
        let mut words = model.split(|own: char| !own.is_ascii_alphanumeric());
        let known = words.find_map(|word| match word {
            "v100" | "v100s" => Some(SpeedCurve::V100),
            "a40" => Some(SpeedCurve::A40),
            _ => None,
        });
        known.unwrap_or(SpeedCurve::A100)
    }

    /// The measured speeds from full speed down to `least`, and then that, if the curve reaches it.
    pub fn speeds(&self, least: Speed) -> Vec<Speed> {
        let speeds = self.points.iter().map(|own| Speed(own[SPEED]).max(least));
        let mut speeds: Vec<Speed> = speeds.collect();
        speeds.dedup();
        speeds
    }

    /// The share of its full draw at this speed.
    pub fn draw_at(&self, speed: Speed) -> f64 {
        self.between(SPEED, speed.share(), DRAW)
    }

    /// The share of its full power limit or frequency that gives this speed.
    pub fn setting_for(&self, speed: Speed) -> f64 {
        self.between(SPEED, speed.share(), SETTING)
    }

    /// The other way round.
    pub fn speed_at(&self, setting: f64) -> Speed {
        Speed::of(self.between(SETTING, setting, SPEED))
    }

    /// Below the last point, that one stands.
    fn between(&self, known: usize, value: f64, wanted: usize) -> f64 {
        let points = self
            .points
            .map(|own| own.map(|own| f64::from(own) / 1000.0));
        let around =
            (points.array_windows()).find(|[high, low]| low[known] <= value && low != high);
        around.map_or(points[SpeedCurve::MOST_POINTS][wanted], |[high, low]| {
            let along = ((value - low[known]) / (high[known] - low[known])).min(1.0);
            low[wanted] + along * (high[wanted] - low[wanted])
        })
    }
}

fn thousandths(share: f64) -> u16 {
    (share * 1000.0).round() as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_curve_is_straight_between_its_points_and_ends_at_the_last() {
        let curve = SpeedCurve::new(&[[0.8, 0.9, 0.7], [0.5, 0.5, 0.4]]).unwrap();
        let draws =
            [1.0, 0.95, 0.7, 0.2].map(|speed| (100.0 * curve.draw_at(Speed::of(speed))).round());
        assert_eq!(draws, [100.0, 85.0, 55.0, 40.0]);
        assert_eq!(curve.speed_at(0.9), Speed::of(0.95));
        assert_eq!(curve.speeds(Speed::of(0.8)), [1.0, 0.9, 0.8].map(Speed::of));
        assert_eq!(curve.speeds(Speed::of(0.1)), [1.0, 0.9, 0.5].map(Speed::of));
        assert_eq!(SpeedCurve::new(&[[0.8, 0.9, 0.7], [0.5, 0.95, 0.4]]), None);
    }
}
