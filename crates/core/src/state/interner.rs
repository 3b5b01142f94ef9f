//! Small numbers for large values, so that equal values are cheap to store and to compare.

use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;

/// Keeps each value for as long as it has been acquired more often than released.
#[derive(Debug)]
pub(crate) struct Interner<T> {
    ids: FxHashMap<T, u32>,
    /// Each value with its number of holders.
    entries: Vec<(T, u32)>,
    vacant: Vec<u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Interner<T> {
        Interner {
            ids: FxHashMap::default(),
            entries: Vec::new(),
            vacant: Vec::new(),
        }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    /// The value's number, and whether the value is new.
    pub(crate) fn acquire(&mut self, value: T) -> (u32, bool) {
        let id = *self
            .ids
            .entry(value)
            .or_insert_with_key(|value| match self.vacant.pop() {
                Some(id) => {
                    self.entries[id as usize].0 = value.clone();
                    id
                }
                None => {
                    self.entries.push((value.clone(), 0));
                    self.entries.len() as u32 - 1
                }
            });
        self.entries[id as usize].1 += 1;
        (id, self.entries[id as usize].1 == 1)
    }

    pub(crate) fn release(&mut self, id: u32) {
        let (value, holders) = &mut self.entries[id as usize];
        *holders -= 1;
        if *holders == 0 {
            self.ids.remove(value);
            self.vacant.push(id);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.entries[id as usize].0
    }
}
