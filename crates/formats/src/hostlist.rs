//! Slurm's host lists, like `login,rack[1-2]n[01-16,20]`.

use crate::error::quoted;

const MAX_LIST_BYTES: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 255;

/// Every name in `list`, in order, unless there are more than `most`.
pub(crate) fn expand(list: &str, most: usize) -> Result<Vec<String>, String> {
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

fn expand_pattern(pattern: &str, most: usize) -> Result<Vec<String>, &'static str> {
    const TOO_MANY: &str = "brings the cluster over the limit of 1,000,000 nodes";
    if pattern.is_empty() {
        return Err("has an empty name");
    }
    if pattern.len() > MAX_LIST_BYTES {
        return Err("has a pattern over the limit of 64 KiB");
    }
    let (mut names, mut rest) = (vec![String::new()], pattern);
    loop {
        let (text, bracket) =
            rest.split_once('[').map_or((rest, None), |(text, bracket)| (text, Some(bracket)));
        if !text.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character)) {
            return Err("has a name with other characters than letters, digits, `-`, `_` and `.`");
        }
        if names[0].len() + text.len() > MAX_NAME_BYTES {
            return Err("has a name over the limit of 255 characters");
        }
        names.iter_mut().for_each(|name| name.push_str(text));
        let Some(bracket) = bracket else {
            return if names.len() <= most { Ok(names) } else { Err(TOO_MANY) };
        };
        let (ranges, after) = bracket.split_once(']').ok_or("has a `[` without a `]`")?;
        let mut suffixes = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let number = |text: &str| text.parse::<u32>().ok().filter(|_| text.len() <= 10);
            let (first, last) =
                number(low).zip(number(high)).ok_or("has a range that is not like [1-4,7]")?;
            let count = last.checked_sub(first).ok_or("has a range that runs backwards")? as usize + 1;
            if (suffixes.len() + count).saturating_mul(names.len()) > most {
                return Err(TOO_MANY);
            }
            suffixes.extend((first..=last).map(|number| format!("{number:0width$}", width = low.len())));
        }
        names = names
            .iter()
            .flat_map(|name| suffixes.iter().map(move |suffix| [name.as_str(), suffix].concat()))
            .collect();
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        let names = expand("login, r[1-2]n[09-10,15]", 100).unwrap();
        assert_eq!(names, ["login", "r1n09", "r1n10", "r1n15", "r2n09", "r2n10", "r2n15"]);
    }

    #[test]
    fn malformed_lists_are_refused() {
        for list in ["", "a,,b", "n[1-", "n[]", "n[3-1]", "n[a-b]", "n]", "n[[1]]", "a b"] {
            assert!(expand(list, 100).is_err(), "{list}");
        }
    }

    #[test]
    fn a_huge_list_is_refused_before_it_is_built() {
        assert!(expand("n[1-4000000000]", 100).unwrap_err().contains("limit"));
        assert!(expand("r[1-11]n[1-10]", 100).unwrap_err().contains("limit"));
    }
}
