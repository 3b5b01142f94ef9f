//! PPO, DQN and REINFORCE. Each update plays one episode in every environment, and learns from
//! them.

use rand::seq::{IteratorRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::games::{Figures, Game};
use super::rollout::{Experience, Situations, play};
use super::tensors::{Brain, Matrix, Weights, matrix, numbers};
use crate::network::{Spaces, best};
use crate::{Algorithm, Training};

/// DQN begins by acting at random, and comes down to its epsilon over this share of the steps.
const EXPLORING: f64 = 0.2;

/// All of a learner but DQN's replay memory, which fills again.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Memory {
    pub(super) policy: Weights,
    /// PPO's critic, or DQN's target.
    second: Weights,
    pub(super) steps: u64,
    updates: u64,
    /// Brings the first episodes' returns to a spread of 1, whatever the units of the reward.
    scale: Option<f32>,
}

impl Memory {
    pub(super) fn new(spaces: Spaces, training: &Training) -> Memory {
        let mut random = ChaCha8Rng::seed_from_u64(training.seed);
        let policy = Weights::random(spaces, &training.hidden, &mut random);
        let second = match training.algorithm {
            Algorithm::Dqn => policy.clone(),
            _ => Weights::random(
                second_spaces(spaces, training),
                &training.hidden,
                &mut random,
            ),
        };
        Memory {
            policy,
            second,
            steps: 0,
            updates: 0,
            scale: None,
        }
    }

    pub(super) fn fits(&self, spaces: Spaces, training: &Training) -> bool {
        self.policy.fits(spaces) && self.second.fits(second_spaces(spaces, training))
    }
}

fn second_spaces(spaces: Spaces, training: &Training) -> Spaces {
    if training.algorithm == Algorithm::Dqn {
        spaces
    } else {
        Spaces {
            shared: spaces.features(),
            items: 0,
            per_item: 0,
            actions: 1,
        }
    }
}

pub(super) struct Learner {
    spaces: Spaces,
    training: Training,
    games: Vec<Box<dyn Game>>,
    policy: Brain,
    second: Brain,
    replay: Experience,
    pub(super) steps: u64,
    updates: u64,
    scale: Option<f32>,
}

impl Learner {
    pub(super) fn new(
        spaces: Spaces,
        training: &Training,
        games: Vec<Box<dyn Game>>,
        memory: &Memory,
    ) -> Learner {
        let policy = Brain::new(spaces, &memory.policy);
        let second = Brain::new(second_spaces(spaces, training), &memory.second);
        let Memory {
            steps,
            updates,
            scale,
            ..
        } = *memory;
        Learner {
            spaces,
            training: training.clone(),
            games,
            policy,
            second,
            replay: Experience::default(),
            steps,
            updates,
            scale,
        }
    }

    pub(super) fn memory(&self) -> Memory {
        Memory {
            policy: self.policy.weights(),
            second: self.second.weights(),
            steps: self.steps,
            updates: self.updates,
            scale: self.scale,
        }
    }

    /// Returns the figures of the episodes, and of the learning.
    pub(super) fn update(&mut self) -> [Figures; 2] {
        let spaces = self.spaces;
        let Training {
            algorithm,
            seed,
            epsilon,
            discount,
            ..
        } = self.training.clone();
        self.updates += 1;
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(self.updates);
        let left = 1.0 - (self.steps as f64 / self.training.steps as f64).min(1.0);
        let mut rollout = play(
            &mut self.games,
            spaces,
            &mut random,
            |situations, random| match algorithm {
                Algorithm::Dqn => explore(
                    &self.policy,
                    spaces,
                    situations,
                    epsilon.max(1.0 - (1.0 - left) / EXPLORING),
                    random,
                ),
                _ => sample(&self.policy, spaces, situations, random),
            },
        );
        self.steps += rollout.steps;
        let experience = &mut rollout.experience;
        self.scale = self
            .scale
            .or(Some(spread(&experience.advantages(&[], discount, 1.0)).1)
                .filter(|&spread| spread > 0.0)
                .map(f32::recip));
        let scale = match self.scale {
            Some(scale) if !experience.moves.is_empty() => scale,
            _ => return [rollout.figures, Vec::new()],
        };
        experience
            .moves
            .iter_mut()
            .for_each(|step| step.signal *= scale);
        // Both fall to zero, so that the last policy is a settled one and its best action is the
        // one that it has practised.
        let rate = self.training.learning_rate * left;
        let entropy = self.training.entropy * left as f32;
        let losses = match algorithm {
            Algorithm::Ppo => self.ppo(experience, rate, entropy, &mut random),
            Algorithm::Dqn => self.dqn(experience, rate, &mut random),
            Algorithm::Reinforce => self.reinforce(experience, rate, entropy),
        };
        [
            rollout.figures,
            losses
                .into_iter()
                .chain([("learning_rate", rate)])
                .collect(),
        ]
    }

    fn ppo(
        &mut self,
        experience: &Experience,
        rate: f64,
        entropy: f32,
        random: &mut ChaCha8Rng,
    ) -> Figures {
        let Training {
            discount,
            gae_lambda,
            clip,
            epochs,
            batch_size,
            ..
        } = self.training;
        let values = numbers(self.second.scores(&experience.situations.observations));
        let advantages = experience.advantages(&values, discount, gae_lambda);
        let standard = standardised(&advantages);
        let mut order = Vec::from_iter(0..values.len());
        let mut losses = [0.0; 2];
        let batches = order.len().div_ceil(batch_size);
        for _ in 0..epochs {
            order.shuffle(random);
            for rows in order.chunks(order.len().div_ceil(batches)) {
                let situations = experience
                    .situations
                    .select(self.spaces, rows.iter().copied());
                let column = |of: &dyn Fn(usize) -> f32| {
                    matrix(rows.iter().map(|&row| of(row)).collect(), 1)
                };
                losses[0] = self.policy.descend(rate, |policy| {
                    let all = policy.log_probabilities(&situations);
                    let advantage = column(&|row| standard[row]);
                    let own = policy.pick(
                        all.clone(),
                        rows.iter().map(|&row| experience.moves[row].action),
                    );
                    let ratio = (own - column(&|row| experience.moves[row].log_probability)).exp();
                    let gain = (ratio.clone() * advantage.clone())
                        .min_pair(ratio.clamp(1.0 - clip, 1.0 + clip) * advantage);
                    -(gain + entropy_of(all) * entropy)
                });
                let returns = column(&|row| values[row] + advantages[row]);
                losses[1] = self.second.descend(rate, |critic| {
                    (critic.scores(&situations.observations) - returns).square()
                });
            }
        }
        vec![("policy_loss", losses[0]), ("value_loss", losses[1])]
    }

    fn reinforce(&mut self, experience: &Experience, rate: f64, entropy: f32) -> Figures {
        let returns = matrix(
            standardised(&experience.advantages(&[], self.training.discount, 1.0)),
            1,
        );
        let loss = self.policy.descend(rate, |policy| {
            let all = policy.log_probabilities(&experience.situations);
            -(policy.pick(all.clone(), experience.moves.iter().map(|step| step.action)) * returns
                + entropy_of(all) * entropy)
        });
        vec![("policy_loss", loss)]
    }

    fn dqn(&mut self, experience: &Experience, rate: f64, random: &mut ChaCha8Rng) -> Figures {
        let spaces = self.spaces;
        let Training {
            discount,
            epochs,
            batch_size,
            replay_size,
            target_interval,
            ..
        } = self.training.clone();
        self.replay.append(experience);
        self.replay.keep(spaces, replay_size);
        let Experience { situations, moves } = &self.replay;
        let mut loss = 0.0;
        for batch in 0..(epochs * experience.moves.len()).div_ceil(batch_size) {
            if batch % target_interval == 0 {
                self.second = self.policy.clone();
            }
            let rows: Vec<usize> = (0..batch_size)
                .map(|_| random.random_range(0..moves.len()))
                .collect();
            let next = situations.select(
                spaces,
                rows.iter()
                    .map(|&row| row + usize::from(!moves[row].is_last)),
            );
            // The network chooses the next action and the target values it, so that neither's
            // errors add up.
            let [own, target] =
                [&self.policy, &self.second].map(|brain| numbers(brain.scores(&next.observations)));
            let choices = own
                .chunks(spaces.actions)
                .zip(next.legal.chunks(spaces.actions))
                .map(|(scores, legal)| best(scores, legal));
            let later = choices
                .zip(target.chunks(spaces.actions))
                .map(|(action, values)| values[action]);
            let aims = rows
                .iter()
                .zip(later)
                .map(|(&row, later)| moves[row].signal + moves[row].carry(discount) * later);
            let aims = matrix(aims.collect(), 1);
            let present = situations.select(spaces, rows.iter().copied());
            loss = self.policy.descend(rate, |policy| {
                (policy.pick(
                    policy.scores(&present.observations),
                    rows.iter().map(|&row| moves[row].action),
                ) - aims)
                    .square()
            });
        }
        vec![("value_loss", loss)]
    }
}

fn sample(
    policy: &Brain,
    spaces: Spaces,
    situations: &Situations,
    random: &mut ChaCha8Rng,
) -> Vec<(usize, f32)> {
    let draw = |(row, legal): (&[f32], &[bool])| {
        let mut left: f32 = random.random();
        let drawn = (0..spaces.actions)
            .filter(|&action| legal[action])
            .find(|&action| {
                left -= row[action].exp();
                left < 0.0
            });
        // The probabilities may add up to a little under 1.
        let action = drawn.unwrap_or_else(|| best(row, legal));
        (action, row[action])
    };
    numbers(policy.log_probabilities(situations))
        .chunks(spaces.actions)
        .zip(situations.legal.chunks(spaces.actions))
        .map(draw)
        .collect()
}

fn explore(
    policy: &Brain,
    spaces: Spaces,
    situations: &Situations,
    epsilon: f64,
    random: &mut ChaCha8Rng,
) -> Vec<(usize, f32)> {
    let choose = |(row, legal): (&[f32], &[bool])| {
        let any = random.random_bool(epsilon).then(|| {
            (0..spaces.actions)
                .filter(|&action| legal[action])
                .choose(random)
        });
        (any.flatten().unwrap_or_else(|| best(row, legal)), 0.0)
    };
    numbers(policy.scores(&situations.observations))
        .chunks(spaces.actions)
        .zip(situations.legal.chunks(spaces.actions))
        .map(choose)
        .collect()
}

fn entropy_of(log_probabilities: Matrix) -> Matrix {
    -(log_probabilities.clone().exp() * log_probabilities).sum_dim(1)
}

/// The mean, and the standard deviation.
fn spread(values: &[f32]) -> (f32, f32) {
    let mean = values.iter().sum::<f32>() / values.len() as f32;
    (
        mean,
        (values
            .iter()
            .map(|value| (value - mean).powi(2))
            .sum::<f32>()
            / values.len() as f32)
            .sqrt(),
    )
}

fn standardised(values: &[f32]) -> Vec<f32> {
    let (mean, deviation) = spread(values);
    values
        .iter()
        .map(|value| (value - mean) / (deviation + 1e-8))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Task;
    use crate::train::games::Feedback;

    const SPACES: Spaces = Spaces {
        shared: 2,
        items: 2,
        per_item: 1,
        actions: 3,
    };

    /// Action 0 takes 1 and ends the game. Any other leads on to two doors, of which the marked one
    /// has 3. So the best play gives up a reward for a later one, and reads its observation.
    #[derive(Default)]
    struct Doors {
        stage: u8,
        marked: usize,
        reward: f64,
    }

    impl Game for Doors {
        fn reset(&mut self, seed: u64) {
            *self = Doors {
                marked: 1 + seed as usize % 2,
                ..Doors::default()
            };
        }

        fn observe(&mut self, observation: &mut [f32], legal: &mut [bool]) -> bool {
            let is_inside = self.stage == 1;
            observation.copy_from_slice(
                &[
                    !is_inside,
                    is_inside,
                    is_inside && self.marked == 1,
                    is_inside && self.marked == 2,
                ]
                .map(f32::from),
            );
            legal.copy_from_slice(&[!is_inside, true, is_inside]);
            self.stage < 2
        }

        fn step(&mut self, action: usize) -> Feedback {
            assert_ne!(
                action,
                if self.stage == 0 { 2 } else { 0 },
                "it is not legal"
            );
            (self.stage, self.reward) = match (self.stage, action) {
                (0, 0) => (2, 1.0),
                (0, _) => (1, 0.0),
                _ => (2, if action == self.marked { 3.0 } else { -3.0 }),
            };
            Feedback {
                signal: self.reward,
                is_progress: true,
            }
        }

        fn figures(&self) -> Figures {
            vec![("reward", self.reward)]
        }
    }

    fn train(algorithm: Algorithm) -> Learner {
        let training = Training {
            steps: 12_000,
            hidden: vec![16],
            learning_rate: 0.01,
            batch_size: 32,
            ..Training::new(Task::Placement, algorithm)
        };
        let games = (0..32)
            .map(|_| Box::new(Doors::default()) as Box<dyn Game>)
            .collect();
        let mut learner = Learner::new(SPACES, &training, games, &Memory::new(SPACES, &training));
        while learner.steps < training.steps {
            learner.update();
        }
        learner
    }

    fn assert_solves_the_doors(algorithm: Algorithm) {
        let network = train(algorithm).memory().policy.network;
        let mut game = Doors::default();
        let mut observation = [0.0; 4];
        let mut legal = [false; 3];
        for seed in 0..2 {
            game.reset(seed);
            while game.observe(&mut observation, &mut legal) {
                game.step(best(&network.scores(SPACES, &observation), &legal));
            }
            assert_eq!(game.reward, 3.0);
        }
    }

    #[test]
    fn ppo_solves_the_doors() {
        assert_solves_the_doors(Algorithm::Ppo);
    }

    #[test]
    fn dqn_solves_the_doors() {
        assert_solves_the_doors(Algorithm::Dqn);
    }

    #[test]
    fn reinforce_solves_the_doors() {
        assert_solves_the_doors(Algorithm::Reinforce);
    }

    #[test]
    fn a_stored_network_scores_as_it_did_on_burn() {
        let learner = train(Algorithm::Ppo);
        let observation = [0.3, -0.7, 1.0, 0.2];
        let stored = learner.memory().policy.network.scores(SPACES, &observation);
        let own = numbers(learner.policy.scores(&observation));
        assert!(
            stored
                .iter()
                .zip(&own)
                .all(|(stored, own)| (stored - own).abs() < 1e-4 && own.abs() > 1e-3),
            "{stored:?} {own:?}"
        );
    }
}
