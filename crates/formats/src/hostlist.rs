//! Slurm's host lists, like `login,rack[1-2]n[01-16,20]`.

use crate::error::quoted;

const MAX_LIST_BYTES: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 255;

/// Every name in `list`, in order, unless there are more than `most`.
pub fn expand(list: &str, most: usize) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    let mut depth = 0;
    let patterns = list.split(|character| {
        depth += i32::from(character == '[') - i32::from(character == ']');
        character == ',' && depth == 0
    });
    for pattern in patterns {
        let expanded = expand_pattern(pattern.trim(), most - names.len());
        names.extend(expanded.map_err(|cause| format!("the host list {} {cause}", quoted(list)))?);
    }
    Ok(names)
}

/// Rising numbers as they stand between brackets, like `1-3,5`.
pub fn spell_runs(numbers: impl Iterator<Item = u32>) -> String {
    let numbers: Vec<u32> = numbers.collect();
    let spell = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers
        .chunk_by(|one, next| one + 1 == *next)
        .map(spell)
        .collect::<Vec<_>>()
        .join(",")
}

/// The list that [expands](expand) to these names, in their order.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    // Each stem with its runs of numbers, as the first and the last are written.
    let mut patterns: Vec<(&str, Vec<(&str, &str)>)> = Vec::new();
    for name in names {
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let (stem, digits) = if name.len() - stem.len() > 9 {
            (name, "")
        } else {
            (stem, &name[stem.len()..])
        };
        match patterns.last_mut() {
            Some((last, runs)) if *last == stem && !digits.is_empty() && !runs[0].0.is_empty() => {
                let follows = |(first, last): &&mut (&str, &str)| {
                    last.parse::<u32>()
                        .is_ok_and(|last| format!("{:01$}", last + 1, first.len()) == digits)
                };
                match runs.last_mut().filter(follows) {
                    Some(run) => run.1 = digits,
                    None => runs.push((digits, digits)),
                }
            }
            _ => patterns.push((stem, vec![(digits, digits)])),
        }
    }
    let run = |&(first, last): &(&str, &str)| {
        if first == last {
            first.into()
        } else {
            format!("{first}-{last}")
        }
    };
    let patterns = patterns.iter().map(|(stem, runs)| match runs[..] {
        [(first, last)] if first == last => format!("{stem}{first}"),
        _ => format!(
            "{stem}[{}]",
            runs.iter().map(run).collect::<Vec<_>>().join(",")
        ),
    });
    patterns.collect::<Vec<_>>().join(",")
}

fn expand_pattern(pattern: &str, most: usize) -> Result<Vec<String>, &'static str> {
    const TOO_MANY: &str = "brings the cluster over the limit of 1,000,000 nodes";
    if pattern.is_empty() {
        return Err("has an empty name");
    }
    if pattern.len() > MAX_LIST_BYTES {
        return Err("has a pattern over the limit of 64 KiB");
    }
    let mut names = vec![String::new()];
    let mut rest = pattern;
    loop {
        let (text, bracket) = rest
            .split_once('[')
            .map_or((rest, None), |(text, bracket)| (text, Some(bracket)));
        if !text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
        {
            return Err("has a name with other characters than letters, digits, `-`, `_` and `.`");
        }
        if names[0].len() + text.len() > MAX_NAME_BYTES {
            return Err("has a name over the limit of 255 characters");
        }
        names.iter_mut().for_each(|name| name.push_str(text));
        let Some(bracket) = bracket else {
            return if names.len() <= most {
                Ok(names)
            } else {
                Err(TOO_MANY)
            };
        };
        let (ranges, after) = bracket.split_once(']').ok_or("has a `[` without a `]`")?;
        let mut suffixes = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let number = |text: &str| {
                if text.len() <= 10 {
                    text.parse::<u32>().ok()
                } else {
                    None
                }
            };
            let (first, last) = number(low)
                .zip(number(high))
                .ok_or("has a range that is not like [1-4,7]")?;
            let count = last
                .checked_sub(first)
                .ok_or("has a range that runs backwards")? as usize
                + 1;
            if (suffixes.len() + count).saturating_mul(names.len()) > most {
                return Err(TOO_MANY);
            }
            suffixes.extend(
                (first..=last).map(|number| format!("{number:0width$}", width = low.len())),
            );
        }
        names = names
            .iter()
            .flat_map(|name| {
                suffixes
                    .iter()
                    .map(move |suffix| [name.as_str(), suffix].concat())
            })
            .collect();
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compressed_list_expands_to_the_same_names() {
        for list in [
            "n[1-3,5,9-10]",
            "login,g[08-11],g",
            "a1,b[1,01],7,n12345678901",
            "r1n[1-2],r2n[1-2]",
        ] {
            assert_eq!(
                compress(expand(list, 100).unwrap().iter().map(String::as_str)),
                list
            );
        }
    }

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        let names = expand("login, r[1-2]n[09-10,15]", 100).unwrap();
        assert_eq!(
            names,
            [
                "login", "r1n09", "r1n10", "r1n15", "r2n09", "r2n10", "r2n15"
            ]
        );
    }

    #[test]
    fn malformed_lists_are_refused() {
        for list in [
            "", "a,,b", "n[1-", "n[]", "n[3-1]", "n[a-b]", "n]", "n[[1]]", "a b",
        ] {
            assert!(expand(list, 100).is_err(), "{list}");
        }
    }

    #[test]
    fn a_huge_list_is_refused_before_it_is_built() {
        assert!(
            expand("n[1-4000000000]", 100)
                .unwrap_err()
                .contains("limit")
        );
        assert!(expand("r[1-11]n[1-10]", 100).unwrap_err().contains("limit"));
    }
}
