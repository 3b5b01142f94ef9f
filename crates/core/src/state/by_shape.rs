//! A map from some of a pool's shapes, which is as quick as an array to look up in and to go through.

use crate::model::allocation::ShapeId;

#[derive(Debug)]
pub(super) struct ByShape<T> {
    /// In no order.
    entries: Vec<(ShapeId, T)>,
    /// For each shape, where among those it is.
    positions: Vec<Option<u32>>,
}

impl<T> Default for ByShape<T> {
    fn default() -> ByShape<T> {
        ByShape {
            entries: Vec::new(),
            positions: Vec::new(),
        }
    }
}

impl<T> ByShape<T> {
    pub(super) fn entries(&self) -> &[(ShapeId, T)] {
        &self.entries
    }

    pub(super) fn get(&self, shape: ShapeId) -> Option<&T> {
        Some(&self.entries[self.position(shape)?].1)
    }

    #[inline]
    pub(super) fn get_or_insert_with(
        &mut self,
        shape: ShapeId,
        make: impl FnOnce() -> T,
    ) -> &mut T {
        let position = self.position(shape).unwrap_or_else(|| {
            let length = self.positions.len().max(shape.index() + 1);
            self.positions.resize(length, None);
            self.positions[shape.index()] = Some(self.entries.len() as u32);
            self.entries.push((shape, make()));
            self.entries.len() - 1
        });
        &mut self.entries[position].1
    }

    pub(super) fn remove(&mut self, shape: ShapeId) {
        let Some(position) = self.position(shape) else {
            return;
        };
        self.entries.swap_remove(position);
        self.positions[shape.index()] = None;
        if let Some((moved, _)) = self.entries.get(position) {
            self.positions[moved.index()] = Some(position as u32);
        }
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(ShapeId, &mut T) -> bool) {
        for position in (0..self.entries.len()).rev() {
            let (shape, value) = &mut self.entries[position];
            let shape = *shape;
            if !keep(shape, value) {
                self.remove(shape);
            }
        }
    }

    fn position(&self, shape: ShapeId) -> Option<usize> {
        let position = (*self.positions.get(shape.index())?)?;
        Some(position as usize)
    }
}
