//! The values of `--cpu-freq`, `--gpu-freq` and `--max-slowdown`.

use ebbtide_protocol::messages::Frequency;

const GOVERNORS: [&str; 6] = [
    "conservative",
    "ondemand",
    "performance",
    "powersave",
    "schedutil",
    "userspace",
];
const HIGHEST: Frequency = Frequency {
    kilohertz: 0,
    percent: 100,
};

/// Like `2000000`, `medium` or `low-high:ondemand`. Only the top of a range counts, and the node
/// keeps its governor.
pub(crate) fn of_cpus(text: &str) -> Result<Frequency, String> {
    let text = text.to_lowercase();
    let (range, governor) = text.split_once(':').unwrap_or((&text, GOVERNORS[0]));
    if !GOVERNORS.contains(&governor) {
        return Err(format!("the governors are {}", GOVERNORS.join(", ")));
    }
    match range.split_once('-') {
        Some((lowest, highest)) => level(lowest, 1).and(level(highest, 1)),
        None if range == "powersave" => level("low", 1),
        None if GOVERNORS.contains(&range) => Ok(HIGHEST),
        None => level(range, 1),
    }
}

/// Like `1200` or `medium,memory=high,verbose`. The memory keeps its clock.
pub(crate) fn of_gpus(text: &str) -> Result<Frequency, String> {
    let mut graphics = HIGHEST;
    for entry in text
        .to_lowercase()
        .split(',')
        .filter(|&own| own != "verbose")
    {
        match entry.split_once('=').unwrap_or(("graphics", entry)) {
            ("graphics", value) => graphics = level(value, 1000)?,
            ("memory", value) => _ = level(value, 1000)?,
            _ => return Err("the types are graphics and memory".into()),
        }
    }
    Ok(graphics)
}

/// In thousandths.
pub(crate) fn slowdown(text: &str) -> Result<u32, String> {
    ebbtide_formats::parse_slowdown(text).map(u32::from)
}

/// A number counts in units of so many kHz.
fn level(text: &str, unit: u32) -> Result<Frequency, String> {
    let percent = match text {
        "low" => 0,
        "medium" => 50,
        "highm1" => 95,
        "high" => 100,
        _ => {
            let kilohertz = text.parse().ok().and_then(|own: u32| own.checked_mul(unit));
            let kilohertz = kilohertz
                .filter(|&own| own > 0)
                .ok_or("a frequency is a number, low, medium, highm1 or high")?;
            return Ok(Frequency {
                kilohertz,
                percent: 0,
            });
        }
    };
    Ok(Frequency {
        kilohertz: 0,
        percent,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_slurms_forms_gives_its_highest_frequency() {
        let parts =
            |own: Result<Frequency, String>| own.ok().map(|own| (own.kilohertz, own.percent));
        let cpus = [
            "2000000",
            "Low-Medium:OnDemand",
            "PowerSave",
            "Performance",
            "fast",
            "low:odd",
        ];
        let expected = [
            Some((2_000_000, 0)),
            Some((0, 50)),
            Some((0, 0)),
            Some((0, 100)),
            None,
            None,
        ];
        assert_eq!(cpus.map(of_cpus).map(parts), expected);
        let gpus = [
            "1200",
            "medium,memory=high,verbose",
            "memory=low",
            "video=1",
        ];
        let expected = [Some((1_200_000, 0)), Some((0, 50)), Some((0, 100)), None];
        assert_eq!(gpus.map(of_gpus).map(parts), expected);
    }
}
