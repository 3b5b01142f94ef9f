//! What steering writes into a job's comment. It tells the owner, and it is all the state that steering keeps.

use ebbtide_core::{Duration, Time};

const OPENING: &str = "[ebbtide: ";
const DEFERRED: &str = "waiting until ";
const PASSED: &str = "passed at ";
const HELD: &str = "held until ";
const RELEASED: &str = "released at ";
/// Slurm takes comments of 1,024 bytes, and the rest is for the note.
const LONGEST_OWN_TEXT: usize = 800;
/// Slurm moves a start time that has passed up to the moment at which it hears of it.
const RELEASE_LAG: Duration = Duration::from_seconds(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Note {
    /// By the submit script.
    DeferredUntil(Time),
    /// That was lifted without any hold.
    PassedAt(Time),
    HeldUntil(Time),
    ReleasedAt(Time),
    /// Someone else has changed the job's start, so it is not touched again.
    LeftAlone,
}

impl Note {
    /// Whether the start time that Slurm has is still the one that steering set.
    pub(super) fn agrees_with(self, eligible: Time) -> bool {
        match self {
            Note::DeferredUntil(time) | Note::HeldUntil(time) => eligible == time,
            Note::PassedAt(time) | Note::ReleasedAt(time) => (time..time + RELEASE_LAG).contains(&eligible),
            Note::LeftAlone => false,
        }
    }

    /// The start time of a job that it keeps waiting.
    pub(super) fn until(self) -> Option<Time> {
        if let Note::DeferredUntil(time) | Note::HeldUntil(time) = self { Some(time) } else { None }
    }

    /// Whether the planner has held the job.
    pub(super) fn tells_of_a_hold(self) -> bool {
        matches!(self, Note::HeldUntil(_) | Note::ReleasedAt(_))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Comment {
    /// What its owner wrote.
    pub(super) own: String,
    pub(super) note: Option<Note>,
}

impl Comment {
    pub(super) fn read(text: &str) -> Comment {
        let text = if text == "(null)" { "" } else { text };
        let noted =
            text.rsplit_once(OPENING).and_then(|(before, rest)| Some((before, rest.split_once(']')?)));
        let Some((before, (words, after))) = noted else { return Comment { own: text.into(), note: None } };
        let time_after = |prefix: &str| {
            Some(
                words.strip_prefix(prefix)?.split([' ', ';']).next()?.parse::<jiff::Timestamp>().ok()?.into(),
            )
        };
        let note = time_after(HELD).map(Note::HeldUntil).or(time_after(RELEASED).map(Note::ReleasedAt));
        let note =
            note.or(time_after(DEFERRED).map(Note::DeferredUntil)).or(time_after(PASSED).map(Note::PassedAt));
        Comment {
            own: format!("{}{after}", before.strip_suffix(' ').unwrap_or(before)),
            note: note.or(Some(Note::LeftAlone)),
        }
    }

    /// Whether a note can be added without losing any of the owner's text.
    pub(super) fn has_room(&self) -> bool {
        self.own.len() <= LONGEST_OWN_TEXT && !self.own.contains(char::REPLACEMENT_CHARACTER)
    }

    /// `detail` follows the note.
    pub(super) fn with(&self, note: Note, detail: &str) -> String {
        let words = match note {
            Note::DeferredUntil(time) => format!("{DEFERRED}{time}"),
            Note::PassedAt(time) => format!("{PASSED}{time}"),
            Note::HeldUntil(time) => format!("{HELD}{time}"),
            Note::ReleasedAt(time) => format!("{RELEASED}{time}"),
            Note::LeftAlone => "left alone".into(),
        };
        format!("{}{}{OPENING}{words}{detail}]", self.own, if self.own.is_empty() { "" } else { " " })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_comes_back_and_the_owners_text_is_unchanged() {
        let time = Time::from_seconds(1_800_000_000);
        for own in ["", "run [2] \n of 3 ", "[ebbtide: unclosed"] {
            for note in
                [Note::DeferredUntil, Note::PassedAt, Note::HeldUntil, Note::ReleasedAt, |_| Note::LeftAlone]
                    .map(|note| note(time))
            {
                let written = Comment::read(own).with(note, " to save 1 EUR; or not");
                assert_eq!(Comment::read(&written), Comment { own: own.into(), note: Some(note) });
            }
        }
    }

    #[test]
    fn text_that_is_added_after_a_note_is_the_owners() {
        assert_eq!(Comment::read("a [ebbtide: left alone] b").own, "a b");
    }
}
