//! What steering writes into a job's comment. It tells the owner, and it is all that steering keeps
//! of a job.

use ebbtide_energy::{Duration, Speed, Time};
use ebbtide_formats::parse_duration;
use jiff::tz::TimeZone;
use serde_json::Value;

const OPENING: &str = "[ebbtide: ";
const DEFERRED: &str = "waiting until ";
const PASSED: &str = "passed at ";
const HELD: &str = "held until ";
const RELEASED: &str = "released at ";
const ENDED_EARLY: &str = "hold ended early, left alone";
const NICE: [&str; 3] = ["; nice ", " in place of ", " keeps its age"];
const PAUSED: &str = "paused until ";
const ADDED: &str = " added to its time limit";
const ENOUGH: &str = "enough until ";
/// An owner can write any figure into a note, and none may overflow.
const MOST_ADDED: Duration = Duration::from_seconds(3650 * 86_400);
/// What goes before the note in a JSON object or array, with and without earlier members.
const JSON_JOINTS: [&str; 4] = [
    r#","ebbtide_note":""#,
    r#""ebbtide_note":""#,
    r#",""#,
    r#"""#,
];
/// Slurm takes comments of 1,024 bytes, and the rest is for the note.
const LONGEST_OWN_TEXT: usize = 800;
/// Slurm moves a start time that has passed up to the moment at which it hears of it.
const RELEASE_LAG: Duration = Duration::from_seconds(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Note {
    /// By the submit script.
    DeferredUntil(Time),
    /// That was lifted without any hold.
    PassedAt(Time),
    HeldUntil(Time),
    ReleasedAt(Time),
    /// Someone else has let it start before its hold was over. It is not held again.
    EndedEarly,
    /// Someone else has changed the job's start in another way, or its delay cannot be read.
    /// Likewise.
    LeftAlone,
}

impl Note {
    /// Whether the start time that Slurm has is still the one that steering set.
    pub(crate) fn agrees_with(self, eligible: Time) -> bool {
        match self {
            Note::DeferredUntil(time) | Note::HeldUntil(time) => eligible == time,
            Note::PassedAt(time) | Note::ReleasedAt(time) => {
                (time..time + RELEASE_LAG).contains(&eligible)
            }
            Note::EndedEarly | Note::LeftAlone => false,
        }
    }

    /// The start time of a job that it keeps waiting.
    pub(crate) fn until(self) -> Option<Time> {
        if let Note::DeferredUntil(time) | Note::HeldUntil(time) = self {
            Some(time)
        } else {
            None
        }
    }

    /// Whether the planner has held the job.
    pub(crate) fn tells_of_a_hold(self) -> bool {
        matches!(
            self,
            Note::HeldUntil(_) | Note::ReleasedAt(_) | Note::EndedEarly
        )
    }

    pub(crate) fn words(self, zone: &TimeZone) -> String {
        match self {
            Note::DeferredUntil(time) => format!("{DEFERRED}{}", shown(time, zone)),
            Note::PassedAt(time) => format!("{PASSED}{}", shown(time, zone)),
            Note::HeldUntil(time) => format!("{HELD}{}", shown(time, zone)),
            Note::ReleasedAt(time) => format!("{RELEASED}{}", shown(time, zone)),
            Note::EndedEarly => ENDED_EARLY.into(),
            Note::LeftAlone => "left alone".into(),
        }
    }
}

/// As the cluster's clocks show it, with their offset.
pub(crate) fn shown(time: Time, zone: &TimeZone) -> String {
    match zone.to_offset(time.timestamp()) {
        jiff::tz::Offset::UTC => time.to_string(),
        offset => time.timestamp().display_with_offset(offset).to_string(),
    }
}

/// A job's nice value, beside the one that it would have without steering.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Nice {
    pub(crate) set: i64,
    pub(crate) own: i64,
}

impl Nice {
    fn read(words: &str) -> Option<Nice> {
        let (set, own) = words
            .rsplit_once(NICE[0])?
            .1
            .strip_suffix(NICE[2])?
            .split_once(NICE[1])?;
        Some(Nice {
            set: set.parse::<i32>().ok()?.into(),
            own: own.parse::<i32>().ok()?.into(),
        })
    }

    /// The priority that steering has added.
    pub(crate) fn credit(self) -> i64 {
        self.own - self.set
    }
}

/// How a running job is held back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Holdback {
    pub(crate) paused_until: Option<Time>,
    pub(crate) speed: Speed,
    /// To its time limit, for running slowly.
    pub(crate) added: Duration,
    /// When that will be used up at this speed.
    pub(crate) enough_until: Option<Time>,
}

impl Holdback {
    fn read(words: &str) -> Holdback {
        let clauses = || words.split("; ");
        let percent = clauses().find_map(|own| {
            own.strip_prefix("at ")?
                .strip_suffix("% of its speed")?
                .parse::<f64>()
                .ok()
        });
        let time_after = |prefix: &str| {
            let text = clauses().find_map(|own| own.strip_prefix(prefix))?;
            text.parse::<jiff::Timestamp>().ok().map(Time::from)
        };
        let added = clauses().find_map(|own| parse_duration(own.strip_suffix(ADDED)?).ok());
        Holdback {
            paused_until: time_after(PAUSED),
            enough_until: time_after(ENOUGH),
            speed: percent.map_or(Speed::FULL, |percent| Speed::of(percent / 100.0)),
            added: added.unwrap_or_default().min(MOST_ADDED),
        }
    }

    pub(crate) fn clauses(self, zone: &TimeZone) -> Vec<String> {
        let clauses = [
            self.paused_until
                .map(|time| format!("{PAUSED}{}", shown(time, zone))),
            (self.speed != Speed::FULL).then(|| speed_words(self.speed)),
            (self.added > Duration::ZERO).then(|| format!("{}{ADDED}", self.added)),
            self.enough_until
                .map(|time| format!("{ENOUGH}{}", shown(time, zone))),
        ];
        clauses.into_iter().flatten().collect()
    }
}

pub(crate) fn speed_words(speed: Speed) -> String {
    format!("at {:.1}% of its speed", 100.0 * speed.share())
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Comment {
    /// What its owner wrote.
    pub(crate) own: String,
    pub(crate) note: Option<Note>,
    pub(crate) nice: Option<Nice>,
    pub(crate) holdback: Holdback,
}

impl Comment {
    pub(crate) fn read(text: &str) -> Comment {
        let text = if text == "(null)" { "" } else { text };
        let noted = text
            .rsplit_once(OPENING)
            .and_then(|(before, rest)| Some((before, rest.split_once(']')?)));
        let Some((before, (words, after))) = noted else {
            return Comment {
                own: text.into(),
                ..Comment::default()
            };
        };
        let time_after = |prefix: &str| {
            Some(
                words
                    .strip_prefix(prefix)?
                    .split([' ', ';'])
                    .next()?
                    .parse::<jiff::Timestamp>()
                    .ok()?
                    .into(),
            )
        };
        let note = time_after(HELD)
            .map(Note::HeldUntil)
            .or(time_after(RELEASED).map(Note::ReleasedAt));
        let note = note
            .or(time_after(DEFERRED).map(Note::DeferredUntil))
            .or(time_after(PASSED).map(Note::PassedAt))
            .or(words.starts_with(ENDED_EARLY).then_some(Note::EndedEarly));
        let in_json = JSON_JOINTS
            .iter()
            .find_map(|joint| before.strip_suffix(joint))
            .zip(after.strip_prefix('"'));
        let (before, after) =
            in_json.unwrap_or((before.strip_suffix(' ').unwrap_or(before), after));
        Comment {
            own: format!("{before}{after}"),
            note: note.or(Some(Note::LeftAlone)),
            nice: Nice::read(words),
            holdback: Holdback::read(words),
        }
    }

    /// Whether a note can be added without losing any of the owner's text.
    pub(crate) fn has_room(&self) -> bool {
        self.own.len() <= LONGEST_OWN_TEXT && !self.own.contains(char::REPLACEMENT_CHARACTER)
    }

    /// The owner's text with a note of these words. JSON stays JSON, and keeps its own spelling.
    pub(crate) fn with(&self, words: &str, nice: Nice) -> String {
        let mut words = words.replace(
            |letter: char| letter.is_control() || "]\"\\".contains(letter),
            "",
        );
        if nice.credit() != 0 {
            words += &format!("{}{}{}{}{}", NICE[0], nice.set, NICE[1], nice.own, NICE[2]);
        }
        if words.is_empty() {
            return self.own.clone();
        }
        let note = format!("{OPENING}{words}]");
        let member = match serde_json::from_str(&self.own) {
            Ok(Value::Object(members)) => {
                format!("{}{note}\"", JSON_JOINTS[usize::from(members.is_empty())])
            }
            Ok(Value::Array(members)) => {
                format!(
                    "{}{note}\"",
                    JSON_JOINTS[2 + usize::from(members.is_empty())]
                )
            }
            Ok(Value::String(_)) => format!(" {note}"),
            _ if self.own.is_empty() => return note,
            _ => return format!("{} {note}", self.own),
        };
        let (start, closing) = self.own.split_at(self.own.trim_end().len() - 1);
        format!("{start}{member}{closing}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: [&str; 7] = [
        r#"{"a": [1], "b":"x ebbtide y"} "#,
        "{ }",
        "[]",
        r#"["a",2]"#,
        r#""a,""#,
        r#""""#,
        "{\n\"a\":{}\n}",
    ];

    #[test]
    fn a_note_comes_back_and_the_owners_text_is_unchanged() {
        let time = Time::from_seconds(1_800_000_000);
        let zone = TimeZone::get("Asia/Kolkata").unwrap();
        let nice = Nice { set: -70, own: 5 };
        let holdback = Holdback {
            paused_until: Some(time),
            speed: Speed::of(0.905),
            added: Duration::MINUTE * 65,
            enough_until: Some(time + Duration::HOUR),
        };
        let clauses = holdback.clauses(&zone).join("; ");
        for own in [
            "",
            "run [2] \n of 3 ",
            "[ebbtide: unclosed",
            "[a] and [b]",
            "say \"",
        ]
        .into_iter()
        .chain(JSON)
        {
            for note in [
                Note::DeferredUntil,
                Note::PassedAt,
                Note::HeldUntil,
                Note::ReleasedAt,
                |_| Note::EndedEarly,
                |_| Note::LeftAlone,
            ]
            .map(|note| note(time))
            {
                let written = Comment::read(own).with(
                    &(note.words(&zone) + " to save 1 \"]; or not; " + &clauses),
                    nice,
                );
                assert_eq!(
                    Comment::read(&written),
                    Comment {
                        own: own.into(),
                        note: Some(note),
                        nice: Some(nice),
                        holdback,
                    }
                );
                assert_eq!(
                    serde_json::from_str::<Value>(&written).is_ok(),
                    JSON.contains(&own),
                    "{written}"
                );
            }
        }
        assert_eq!(
            Note::HeldUntil(time).words(&zone),
            "held until 2027-01-15T13:30:00+05:30"
        );
    }

    #[test]
    fn a_note_of_the_first_release_is_read() {
        let text = "{} [ebbtide: held until 2027-01-15T08:00:00Z to save about 3.20 EUR; to run it now: scontrol update JobId=1 StartTime=now]";
        let note = Some(Note::HeldUntil(Time::from_seconds(1_800_000_000)));
        assert_eq!(
            Comment::read(text),
            Comment {
                own: "{}".into(),
                note,
                ..Comment::default()
            }
        );
    }

    #[test]
    fn text_that_is_added_after_a_note_is_the_owners() {
        assert_eq!(Comment::read("a [ebbtide: left alone] b").own, "a b");
    }
}
