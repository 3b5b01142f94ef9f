//! How many tasks of a queued shape would fit now.
//!
//! Counting takes a look at every kind of node, and keeping a count true takes a look at every
//! change. So a count is kept only for as long as it is asked for.

use std::cell::RefCell;

use super::by_shape::ByShape;
use crate::model::allocation::ShapeId;

/// A count is dropped once it has followed this many changes without being asked for.
const CHANGES_FOLLOWED: u32 = 24;

#[derive(Debug, Default)]
pub(super) struct Rooms(RefCell<ByShape<Count>>);

#[derive(Debug)]
struct Count {
    room: u64,
    changes_followed: u32,
}

impl Rooms {
    #[inline]
    pub(super) fn of(&self, shape: ShapeId, count: impl FnOnce() -> u64) -> u64 {
        let mut counts = self.0.borrow_mut();
        let kept = counts.get_or_insert_with(shape, || Count {
            room: count(),
            changes_followed: 0,
        });
        kept.changes_followed = 0;
        kept.room
    }

    /// The shape's number may come to mean another.
    pub(super) fn forget(&mut self, shape: ShapeId) {
        self.0.get_mut().remove(shape);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.borrow().entries().is_empty()
    }

    /// Has `change` bring each count up to date.
    pub(super) fn follow(&mut self, change: impl Fn(ShapeId, &mut u64)) {
        self.0.get_mut().retain(|shape, count| {
            change(shape, &mut count.room);
            count.changes_followed += 1;
            count.changes_followed < CHANGES_FOLLOWED
        });
    }

    pub(super) fn are_true(&self, count: impl Fn(ShapeId) -> u64) -> bool {
        let counts = self.0.borrow();
        counts
            .entries()
            .iter()
            .all(|(shape, own)| own.room == count(*shape))
    }
}
