//! A trained network, as plain numbers.
//!
//! The trunk sees the whole observation and scores every action. Where the last actions each stand
//! for an item, such as a node, one small scorer also judges each item by its own features and the
//! shared ones. What it learns of one node thus holds for all.

use serde::{Deserialize, Serialize};

/// How observations and actions are laid out. An observation has the shared features, and then each
/// item's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spaces {
    pub(crate) shared: usize,
    pub(crate) items: usize,
    pub(crate) per_item: usize,
    pub(crate) actions: usize,
}

impl Spaces {
    pub(crate) fn features(self) -> usize {
        self.shared + self.items * self.per_item
    }

    /// Appends the scorer's input for each item.
    pub(crate) fn add_item_rows(self, observation: &[f32], rows: &mut Vec<f32>) {
        let (shared, items) = observation.split_at(self.shared);
        for item in items.chunks(self.per_item.max(1)) {
            rows.extend_from_slice(shared);
            rows.extend_from_slice(item);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layer {
    /// A row for each input.
    pub(crate) weights: Vec<f32>,
    pub(crate) biases: Vec<f32>,
}

/// Between layers, what is negative becomes zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Network {
    pub(crate) trunk: Vec<Layer>,
    /// Empty without items.
    pub(crate) scorer: Vec<Layer>,
}

impl Network {
    pub(crate) fn fits(&self, spaces: Spaces) -> bool {
        let outputs = |layers: &[Layer], inputs| {
            let next = |inputs: usize, layer: &Layer| {
                Some(layer.biases.len())
                    .filter(|&outputs| outputs > 0 && inputs * outputs == layer.weights.len())
            };
            if !layers.is_empty() {
                layers.iter().try_fold(inputs, next)
            } else {
                None
            }
        };
        outputs(&self.trunk, spaces.features()) == Some(spaces.actions)
            && (spaces.items == 0
                || outputs(&self.scorer, spaces.shared + spaces.per_item) == Some(1))
    }

    pub(crate) fn scores(&self, spaces: Spaces, observation: &[f32]) -> Vec<f32> {
        let mut scores = forward(&self.trunk, observation);
        let mut rows = Vec::new();
        spaces.add_item_rows(observation, &mut rows);
        let own = scores[spaces.actions - spaces.items..].iter_mut();
        own.zip(rows.chunks(spaces.shared + spaces.per_item))
            .for_each(|(score, row)| *score += forward(&self.scorer, row)[0]);
        scores
    }
}

/// The first of the legal actions with the highest score.
pub(crate) fn best(scores: &[f32], legal: &[bool]) -> usize {
    let candidates = (0..scores.len()).filter(|&action| legal[action]);
    candidates
        .rev()
        .max_by(|&one, &other| scores[one].total_cmp(&scores[other]))
        .unwrap_or(0)
}

fn forward(layers: &[Layer], input: &[f32]) -> Vec<f32> {
    layers
        .iter()
        .enumerate()
        .fold(input.to_vec(), |inputs, (depth, layer)| {
            let mut outputs = layer.biases.clone();
            let rows = inputs.into_iter().zip(layer.weights.chunks(outputs.len()));
            for (input, row) in rows.filter(|&(input, _)| depth == 0 || input > 0.0) {
                outputs
                    .iter_mut()
                    .zip(row)
                    .for_each(|(output, weight)| *output += input * weight);
            }
            outputs
        })
}
