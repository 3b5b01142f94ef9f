//! A policy or a placement as a user names it: one that is built in, or `learned:DIR`.

use std::path::PathBuf;
use std::str::FromStr;

use itertools::Itertools;
use strum::VariantNames;

const LEARNED: &str = "learned";

/// `T` is a [`Policy`](ebbtide_formats::Policy) or a [`Placement`](ebbtide_formats::Placement).
#[derive(Clone, Debug, PartialEq)]
pub enum Choice<T> {
    /// One that is built in.
    Rule(T),
    /// The model in this directory.
    Learned(PathBuf),
}

impl<T: FromStr + VariantNames> FromStr for Choice<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Choice<T>, String> {
        let choice = match text.split_once(':') {
            Some((LEARNED, directory)) if !directory.is_empty() => {
                Some(Choice::Learned(directory.into()))
            }
            _ if text == LEARNED => None,
            _ => text.parse().ok().map(Choice::Rule),
        };
        choice.ok_or_else(|| {
            format!(
                "expected {} or {LEARNED}:DIR",
                T::VARIANTS
                    .iter()
                    .filter(|&&name| name != LEARNED)
                    .join(", ")
            )
        })
    }
}

impl<T: Copy> Choice<T> {
    /// The model's directory, if it has one.
    pub fn directory(&self) -> Option<&PathBuf> {
        if let Choice::Learned(directory) = self {
            Some(directory)
        } else {
            None
        }
    }

    /// `learned` stands for any model.
    pub fn or(&self, learned: T) -> T {
        if let Choice::Rule(rule) = self {
            *rule
        } else {
            learned
        }
    }
}
