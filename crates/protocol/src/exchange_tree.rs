//! The tree along which the parts of a step exchange what their MPI ranks have published.

use std::ops::Range;

const WIDTH: usize = 32;

/// By their positions among the step's parts. The first has none.
pub fn parent_of(part: usize) -> Option<usize> {
    Some(part.checked_sub(1)? / WIDTH)
}

/// Of these, the step has those that are less than its number of parts.
pub fn children_of(part: usize) -> Range<usize> {
    part * WIDTH + 1..(part + 1) * WIDTH + 1
}
