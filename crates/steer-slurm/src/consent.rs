//! Which jobs have opted in, and for how long they may be held.

use std::path::Path;

use ebbtide_energy::Duration;
use ebbtide_formats::{Operation, OptIn, parse_duration};
use ebbtide_replay::is_drawn;
use itertools::Itertools;

use crate::queue::Listed;

const JOB_SUBMIT: &str = include_str!("../../../deploy/slurm/job_submit.lua");
/// Slurm stamps a submission and its eligibility a moment apart.
const AT_ONCE: Duration = Duration::from_seconds(2);

/// The jobs that may be held.
#[derive(Clone, Debug, Default)]
pub struct Consent(pub OptIn);

impl std::ops::Deref for Consent {
    type Target = OptIn;

    fn deref(&self) -> &OptIn {
        &self.0
    }
}

/// What a job opts in by.
pub(crate) struct Labels<'a> {
    /// Its owner's part.
    pub(crate) comment: &'a str,
    /// With commas, if it may run in any of several.
    pub(crate) partitions: &'a str,
    pub(crate) qos: &'a str,
    pub(crate) account: &'a str,
}

impl Listed {
    pub(crate) fn labels(&self) -> Labels<'_> {
        Labels {
            comment: &self.comment.own,
            partitions: &self.partitions,
            qos: &self.qos,
            account: &self.account,
        }
    }
}

impl Consent {
    /// The script for Slurm's `JobSubmitPlugins=lua`, which keeps these jobs from starting before
    /// steering has seen them. With a `file`, it reads the choices from there.
    pub fn job_submit(&self, usual_delay: Duration, file: Option<&Path>) -> String {
        let literal = |text: &str| {
            let escaped = text.bytes().map(|byte| {
                match byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
                    true => char::from(byte).to_string(),
                    false => format!("\\{byte:03}"),
                }
            });
            format!("\"{}\"", escaped.collect::<String>())
        };
        let list =
            |names: &[String]| format!("{{{}}}", names.iter().map(|name| literal(name)).join(", "));
        if let Some(file) = file {
            let line = format!("local FILE = {}", literal(&file.to_string_lossy()));
            return JOB_SUBMIT.replacen("local FILE = nil", &line, 1);
        }
        let choices = [
            ("DELAY", "\"1d\"", literal(&usual_delay.to_string())),
            ("ALL", "false", self.all.to_string()),
            ("PARTITIONS", "{}", list(&self.partitions)),
            ("QOS", "{}", list(&self.qos)),
            ("ACCOUNTS", "{}", list(&self.accounts)),
            ("WORD", "\"ebbtide\"", literal(&self.word)),
        ];
        choices
            .iter()
            .fold(JOB_SUBMIT.into(), |script: String, (name, usual, own)| {
                script.replacen(
                    &format!("local {name} = {usual}"),
                    &format!("local {name} = {own}"),
                    1,
                )
            })
    }

    /// What the script reads from its file. It is data, so whoever writes it runs nothing in Slurm's
    /// controller.
    pub(crate) fn listing(&self, usual_delay: Duration) -> String {
        let lists = [
            ("partition", &self.partitions),
            ("qos", &self.qos),
            ("account", &self.accounts),
        ];
        let lines = lists
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |name| format!("{kind} {name}\n")));
        let start = format!(
            "word {}\ndelay {usual_delay}\nall {}\n",
            self.word, self.all
        );
        start + &lines.collect::<String>()
    }

    /// The id alone decides, so that the report can tell the group without any record.
    pub(crate) fn is_control(&self, id: &str) -> bool {
        self.control > 0.0 && is_drawn(id, self.control)
    }

    /// The longest that the job's owner has agreed to wait, which is zero for a job that has not
    /// opted in. `None` if the delay in its comment cannot be read.
    pub(crate) fn delay_of(&self, job: &Labels, usual: Duration) -> Option<Duration> {
        let lists =
            |names: &[String], name: &str| names.iter().any(|each| each.eq_ignore_ascii_case(name));
        match said(job.comment, &self.word) {
            Some(Said::Yes) => Some(usual),
            Some(Said::No) => Some(Duration::ZERO),
            Some(Said::Value(own)) => Some(parse_duration(own).ok()?.min(Operation::LONGEST_DELAY)),
            None if self.all
                || job
                    .partitions
                    .split(',')
                    .all(|partition| lists(&self.partitions, partition))
                || lists(&self.qos, job.qos)
                || lists(&self.accounts, job.account) =>
            {
                Some(usual)
            }
            None => Some(Duration::ZERO),
        }
    }
}

/// What a comment says with a word.
#[derive(Debug, PartialEq)]
pub(crate) enum Said<'a> {
    Yes,
    No,
    Value(&'a str),
}

/// The word may stand alone, have a value after `=`, or be a key in JSON.
pub(crate) fn said<'a>(comment: &'a str, word: &str) -> Option<Said<'a>> {
    const SEPARATORS: [char; 6] = [' ', '\t', '\n', ',', ';', '"'];
    let starts_a_word = |at: usize| at == 0 || comment[..at].ends_with(SEPARATORS);
    let mut places = comment
        .match_indices(word)
        .filter(|&(at, _)| starts_a_word(at));
    places.find_map(|(at, _)| {
        let rest = &comment[at + word.len()..];
        if let Some(json) = rest
            .strip_prefix('"')
            .and_then(|own| own.trim_start().strip_prefix(':'))
        {
            let value = json
                .trim_start()
                .trim_start_matches('"')
                .split(['"', ',', '}'])
                .next()?;
            return Some(match value.trim() {
                "true" => Said::Yes,
                "false" | "null" => Said::No,
                value => Said::Value(value),
            });
        }
        match rest.split(SEPARATORS).next()? {
            "" => Some(Said::Yes),
            rest => rest.strip_prefix('=').map(Said::Value),
        }
    })
}

/// Whether the job's start time is steering's to set: it is the one that steering gave it, or
/// nobody has given it one.
pub(crate) fn has_free_start(job: &Listed) -> bool {
    let is_untouched = |eligible| match job.comment.note {
        Some(note) => note.agrees_with(eligible),
        None => eligible - job.submitted <= AT_ONCE,
    };
    job.is_movable
        && !job.is_held
        && job.comment.has_room()
        && job.eligible.is_some_and(is_untouched)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_read_in_plain_text_and_in_json() {
        for (comment, expected) in [
            ("a,go", Some(Said::Yes)),
            ("go-slow ago go=6h;", Some(Said::Value("6h"))),
            ("gone ago", None),
            (r#"{"tags": ["go"]}"#, Some(Said::Yes)),
            (r#"{"go":true}"#, Some(Said::Yes)),
            (r#"{"go" : false }"#, Some(Said::No)),
            (r#"{"go": "no", "b": 1}"#, Some(Said::Value("no"))),
        ] {
            assert_eq!(said(comment, "go"), expected, "{comment}");
        }
    }
}
