//! Answers that take a look at every node, and that many pods share.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

/// Past this many, all are worked out anew.
const MOST: usize = 2000;

pub(super) struct Remembered<T>(RefCell<FxHashMap<String, T>>);

impl<T> Default for Remembered<T> {
    fn default() -> Remembered<T> {
        Remembered(RefCell::default())
    }
}

impl<T: Clone> Remembered<T> {
    pub(super) fn recall(&self, question: String, answer: impl FnOnce() -> T) -> T {
        let mut known = self.0.borrow_mut();
        if known.len() > MOST {
            known.clear();
        }
        known.entry(question).or_insert_with(answer).clone()
    }
}
