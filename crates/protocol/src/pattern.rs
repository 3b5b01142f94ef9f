//! The patterns that name a job's output files, like `slurm-%A_%a.out`.

use std::path::{Path, PathBuf};

use crate::messages::{BATCH_STEP, Spec, Status, StepKey};

/// What the letters of a pattern stand for.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    spec: &'a Spec,
    job: &'a Status,
    step: u32,
    /// The node's name and position, and the task's rank.
    place: (&'a str, usize, u32),
}

impl<'a> Names<'a> {
    /// For the step's first task.
    pub fn new(spec: &'a Spec, job: &'a Status, step: u32) -> Names<'a> {
        Names {
            spec,
            job,
            step,
            place: (job.shares.first().map_or("", |share| &share.node), 0, 0),
        }
    }

    /// The names for one task, whose node is at `position` in the job.
    pub fn for_task(self, node: &'a str, position: usize, rank: u32) -> Names<'a> {
        Names {
            place: (node, position, rank),
            ..self
        }
    }

    /// The file that `pattern` names, from `directory`. A backslash turns all the letters off.
    pub fn path(&self, directory: &str, pattern: &str) -> PathBuf {
        if pattern.contains('\\') {
            return Path::new(directory).join(pattern.replace('\\', ""));
        }
        let mut path = String::new();
        let mut rest = pattern;
        while let Some((text, after)) = rest.split_once('%') {
            let letters = after.trim_start_matches(|letter: char| letter.is_ascii_digit());
            let width = after[..after.len() - letters.len()]
                .parse()
                .unwrap_or(0)
                .min(10);
            let value = letters
                .chars()
                .next()
                .and_then(|letter| self.value(letter, width));
            path.extend([text, value.as_deref().unwrap_or("%")]);
            rest = if value.is_some() {
                &letters[1..]
            } else {
                after
            };
        }
        Path::new(directory).join(path + rest)
    }

    fn value(&self, letter: char, width: usize) -> Option<String> {
        let Names {
            spec,
            job,
            step,
            place: (node, position, rank),
        } = *self;
        let number = |number: u64| format!("{number:0width$}");
        Some(match letter {
            '%' => "%".into(),
            'A' => number(job.submission),
            'a' => number(job.task.unwrap_or(u32::MAX - 1).into()),
            'J' if step != BATCH_STEP => format!("{}.{step}", number(job.id)),
            'j' | 'J' => number(job.id),
            'N' => node.into(),
            'n' => number(position as u64),
            's' => StepKey {
                step,
                ..StepKey::default()
            }
            .step_name(),
            't' => number(rank.into()),
            'u' => spec.user.clone(),
            'x' => spec.name.clone(),
            _ => return None,
        })
    }
}

/// Whether the pattern names other files for other tasks or nodes.
pub fn varies_by_task(pattern: &str) -> bool {
    let spec = Spec::default();
    let job = Status::default();
    let names = Names::new(&spec, &job, 0);
    names.path("", pattern) != names.for_task("other", 1, 1).path("", pattern)
}

/// The descriptor that a path like `/dev/stdout` stands for.
pub fn standard_stream(path: &Path) -> Option<usize> {
    match path.to_str()? {
        "/dev/stdin" | "/dev/fd/0" | "/proc/self/fd/0" => Some(0),
        "/dev/stdout" | "/dev/fd/1" | "/proc/self/fd/1" => Some(1),
        "/dev/stderr" | "/dev/fd/2" | "/proc/self/fd/2" => Some(2),
        _ => None,
    }
}

/// The pattern of a batch script's standard output.
pub fn batch_output(spec: &Spec) -> &str {
    match spec.setting().stdout.as_str() {
        "" if spec.array.is_some() => "slurm-%A_%a.out",
        "" => "slurm-%j.out",
        pattern => pattern,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_are_replaced_once_and_padded() {
        let spec = Spec {
            name: "a %j $(b)".into(),
            ..Spec::default()
        };
        let job = Status {
            id: 9,
            submission: 7,
            task: Some(2),
            ..Status::default()
        };
        let path = |pattern| {
            Names::new(&spec, &job, 1)
                .for_task("n2", 1, 3)
                .path("/w", pattern)
        };
        assert_eq!(
            path("%x-%A_%3a-%J-%N.%t-%%j-%é%"),
            Path::new("/w/a %j $(b)-7_002-9.1-n2.3-%j-%é%")
        );
        assert_eq!(path("/o/\\%j"), Path::new("/o/%j"));
        assert_eq!(
            ["%j", "%%t", "%2t", "%N"].map(varies_by_task),
            [false, false, true, true]
        );
    }
}
