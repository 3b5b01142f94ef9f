//! Kubernetes' amounts, like `250m` or `1.5Gi`.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// More is no real amount, and sums of these cannot overflow.
const MOST: f64 = 1e17;

/// As the core counts the resource `name`: memory in bytes, and all else in thousandths. The API
/// server has checked its form.
pub(super) fn amount(name: &str, Quantity(text): &Quantity) -> u64 {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 1e-3,
        suffix => {
            let power = suffix
                .get(..1)
                .and_then(|letter| "KMGTPE".find(&letter.to_uppercase()))
                .map_or(0, |at| at + 1);
            (if suffix.ends_with('i') {
                1024.0_f64
            } else {
                1000.0
            })
            .powi(power as i32)
        }
    };
    let scale = if name == "memory" { 1.0 } else { 1000.0 };
    (number.parse().unwrap_or(MOST) * unit * scale)
        .round()
        .min(MOST) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_suffix_has_its_size() {
        let read = |name, texts: [&str; 4]| texts.map(|text| amount(name, &Quantity(text.into())));
        assert_eq!(
            read("cpu", ["250m", "1.1", "2k", "1e3"]),
            [250, 1100, 2_000_000, 1_000_000]
        );
        assert_eq!(
            read("memory", ["1.5Gi", "64Ki", "129M", "8E"]),
            [3 << 29, 65_536, 129_000_000, MOST as u64]
        );
    }
}
