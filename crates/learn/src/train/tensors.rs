//! A [`Network`] on burn, with its optimiser. This is the only file that makes tensors from numbers
//! or back.

use burn::optim::{AdamConfig, AdamState, AdaptiveMomentumState, Optimizer};
use burn::tensor::activation::{log_softmax, relu};
use burn::tensor::{Device, Tensor, TensorData};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::rollout::Situations;
use crate::network::{Layer, Network, Spaces};

pub(super) type Matrix = Tensor<2>;

/// Added to the score of an illegal action, whose probability is then zero.
const FORBIDDEN: f32 = -1e9;

pub(super) fn matrix(numbers: Vec<f32>, columns: usize) -> Matrix {
    let shape = [numbers.len() / columns, columns];
    Tensor::from_data(TensorData::new(numbers, shape), &Device::flex())
}

pub(super) fn numbers(matrix: Matrix) -> Vec<f32> {
    matrix
        .into_data()
        .try_into_vec()
        .expect("every tensor holds f32")
}

/// A network and what Adam remembers of it, as they are stored.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Weights {
    pub(super) network: Network,
    updates: usize,
    moments: [Network; 2],
}

impl Weights {
    /// The last layers begin near zero, so that every action is about as likely as any other.
    pub(super) fn random(spaces: Spaces, hidden: &[usize], random: &mut ChaCha8Rng) -> Weights {
        let mut layers = |inputs: usize, hidden: &[usize], outputs: usize| {
            let sizes = [&[inputs], hidden, &[outputs]].concat();
            let layer = |(depth, pair): (usize, &[usize])| {
                let reach =
                    (6.0 / pair[0] as f32).sqrt() * if depth == hidden.len() { 0.01 } else { 1.0 };
                Layer {
                    weights: (0..pair[0] * pair[1])
                        .map(|_| random.random_range(-reach..reach))
                        .collect(),
                    biases: vec![0.0; pair[1]],
                }
            };
            sizes.windows(2).enumerate().map(layer).collect()
        };
        // The scorer runs once for each item, so it is half as wide.
        let narrow: Vec<usize> = hidden.iter().map(|width| width.div_ceil(2)).collect();
        let trunk = layers(spaces.features(), hidden, spaces.actions);
        let scorer = if spaces.items > 0 {
            layers(spaces.shared + spaces.per_item, &narrow, 1)
        } else {
            Vec::new()
        };
        Weights {
            network: Network { trunk, scorer },
            updates: 0,
            moments: Default::default(),
        }
    }

    pub(super) fn fits(&self, spaces: Spaces) -> bool {
        let sizes = |network: &Network| {
            Vec::from_iter(
                network
                    .trunk
                    .iter()
                    .chain(&network.scorer)
                    .map(|layer| (layer.weights.len(), layer.biases.len())),
            )
        };
        self.network.fits(spaces)
            && (self.updates == 0
                || self
                    .moments
                    .iter()
                    .all(|moment| sizes(moment) == sizes(&self.network)))
    }
}

#[derive(Clone)]
pub(super) struct Brain {
    spaces: Spaces,
    /// Each layer's weights and then its biases: the trunk's, and after this many the scorer's.
    parameters: Vec<Matrix>,
    in_trunk: usize,
    states: Vec<Option<AdamState<2>>>,
}

impl Brain {
    pub(super) fn new(spaces: Spaces, weights: &Weights) -> Brain {
        let [parameters, firsts, seconds] =
            [&weights.network, &weights.moments[0], &weights.moments[1]].map(|network| {
                let layers = network.trunk.iter().chain(&network.scorer);
                layers
                    .flat_map(|layer| {
                        [&layer.weights, &layer.biases]
                            .map(|part| matrix(part.clone(), layer.biases.len()))
                    })
                    .collect::<Vec<_>>()
            });
        let state = |(first, second)| {
            Some(AdamState::new(AdaptiveMomentumState::new(
                weights.updates,
                first,
                second,
            )))
        };
        let mut states: Vec<_> = firsts.into_iter().zip(seconds).map(state).collect();
        states.resize(parameters.len(), None);
        Brain {
            spaces,
            parameters,
            in_trunk: 2 * weights.network.trunk.len(),
            states,
        }
    }

    pub(super) fn weights(&self) -> Weights {
        let network = |parts: Vec<Matrix>| {
            let layer = |pair: &[Matrix]| Layer {
                weights: numbers(pair[0].clone()),
                biases: numbers(pair[1].clone()),
            };
            let (trunk, scorer) = parts.split_at(self.in_trunk.min(parts.len()));
            Network {
                trunk: trunk.chunks(2).map(layer).collect(),
                scorer: scorer.chunks(2).map(layer).collect(),
            }
        };
        let momenta = self.states.iter().flatten().map(|state| &state.momentum);
        let (firsts, seconds) = momenta
            .clone()
            .map(|momentum| (momentum.moment_1.clone(), momentum.moment_2.clone()))
            .unzip();
        Weights {
            network: network(self.parameters.clone()),
            updates: momenta.map(|momentum| momentum.time).max().unwrap_or(0),
            moments: [firsts, seconds].map(network),
        }
    }

    /// A row for each observation.
    pub(super) fn scores(&self, observations: &[f32]) -> Matrix {
        let spaces = self.spaces;
        let (trunk, scorer) = self.parameters.split_at(self.in_trunk);
        let scores = forward(trunk, matrix(observations.into(), spaces.features()));
        if spaces.items == 0 {
            return scores;
        }
        let count = observations.len() / spaces.features();
        let mut rows = Vec::new();
        observations
            .chunks(spaces.features())
            .for_each(|observation| spaces.add_item_rows(observation, &mut rows));
        let own = forward(scorer, matrix(rows, spaces.shared + spaces.per_item))
            .reshape([count, spaces.items]);
        let others = spaces.actions - spaces.items;
        scores + Tensor::cat(vec![matrix(vec![0.0; count * others], others), own], 1)
    }

    pub(super) fn log_probabilities(&self, situations: &Situations) -> Matrix {
        let mask = situations
            .legal
            .iter()
            .map(|&legal| if legal { 0.0 } else { FORBIDDEN })
            .collect();
        log_softmax(
            self.scores(&situations.observations) + matrix(mask, self.spaces.actions),
            1,
        )
    }

    /// Of each row, the entry of its action.
    pub(super) fn pick(&self, rows: Matrix, actions: impl Iterator<Item = usize>) -> Matrix {
        let chosen = actions.flat_map(|action| {
            (0..self.spaces.actions).map(move |other| f32::from(other == action))
        });
        (rows * matrix(chosen.collect(), self.spaces.actions)).sum_dim(1)
    }

    /// One step of Adam down the mean of `losses`, which it returns.
    pub(super) fn descend(&mut self, rate: f64, losses: impl FnOnce(&Brain) -> Matrix) -> f64 {
        let parameters = self
            .parameters
            .iter()
            .map(|parameter| parameter.clone().autodiff().require_grad())
            .collect();
        let tracked = Brain {
            parameters,
            states: Vec::new(),
            ..*self
        };
        let loss = losses(&tracked).mean_dim(0);
        let mut gradients = loss.backward();
        let adam = AdamConfig::new().build();
        for ((parameter, state), tracked) in self
            .parameters
            .iter_mut()
            .zip(&mut self.states)
            .zip(tracked.parameters)
        {
            let gradient = tracked
                .grad_remove(&mut gradients)
                .expect("the loss depends on every layer");
            (*parameter, *state) = adam.step(rate, parameter.clone(), gradient, state.take());
        }
        numbers(loss)[0].into()
    }
}

fn forward(parameters: &[Matrix], input: Matrix) -> Matrix {
    parameters
        .chunks(2)
        .enumerate()
        .fold(input, |input, (depth, layer)| {
            (if depth == 0 { input } else { relu(input) }).matmul(layer[0].clone())
                + layer[1].clone()
        })
}
