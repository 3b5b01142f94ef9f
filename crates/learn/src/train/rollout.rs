//! Plays a whole episode in each environment, side by side, so that the network judges them in one
//! batch.
//!
//! Whole episodes leave nothing to carry from one update to the next, so a checkpoint needs no
//! environment.

use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::games::{Feedback, Figures, Game};
use crate::network::Spaces;

/// Situations, one after the other.
#[derive(Clone, Default)]
pub(super) struct Situations {
    pub(super) observations: Vec<f32>,
    pub(super) legal: Vec<bool>,
}

impl Situations {
    fn append(&mut self, other: &Situations) {
        self.observations.extend_from_slice(&other.observations);
        self.legal.extend_from_slice(&other.legal);
    }

    pub(super) fn select(
        &self,
        spaces: Spaces,
        rows: impl IntoIterator<Item = usize>,
    ) -> Situations {
        let mut selected = Situations::default();
        for row in rows {
            selected.observations.extend_from_slice(
                &self.observations[row * spaces.features()..][..spaces.features()],
            );
            selected
                .legal
                .extend_from_slice(&self.legal[row * spaces.actions..][..spaces.actions]);
        }
        selected
    }
}

/// What was chosen in a situation, and what followed until the next real choice.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub(super) action: usize,
    pub(super) log_probability: f32,
    pub(super) signal: f32,
    is_progress: bool,
    pub(super) is_last: bool,
}

impl Move {
    fn follow(&mut self, feedback: Feedback) {
        self.signal += feedback.signal as f32;
        self.is_progress |= feedback.is_progress;
    }

    /// How much the next situation counts.
    pub(super) fn carry(&self, discount: f32) -> f32 {
        match (self.is_last, self.is_progress) {
            (true, _) => 0.0,
            (_, true) => discount,
            _ => 1.0,
        }
    }
}

/// Episodes, one after the other, without the steps at which only one action was legal.
#[derive(Clone, Default)]
pub(super) struct Experience {
    pub(super) situations: Situations,
    pub(super) moves: Vec<Move>,
}

impl Experience {
    pub(super) fn append(&mut self, other: &Experience) {
        self.situations.append(&other.situations);
        self.moves.extend_from_slice(&other.moves);
    }

    /// Keeps the latest `count` moves.
    pub(super) fn keep(&mut self, spaces: Spaces, count: usize) {
        let surplus = self.moves.len().saturating_sub(count);
        self.moves.drain(..surplus);
        self.situations
            .observations
            .drain(..surplus * spaces.features());
        self.situations.legal.drain(..surplus * spaces.actions);
    }

    /// Generalised advantage estimates. With no values and `lambda` at 1, they are the discounted
    /// returns.
    pub(super) fn advantages(&self, values: &[f32], discount: f32, lambda: f32) -> Vec<f32> {
        let mut advantages = vec![0.0; self.moves.len() + 1];
        let value = |row: usize| values.get(row).copied().unwrap_or(0.0);
        for (row, step) in self.moves.iter().enumerate().rev() {
            let later = value(row + 1) + lambda * advantages[row + 1];
            advantages[row] = step.signal + step.carry(discount) * later - value(row);
        }
        advantages.pop();
        advantages
    }
}

pub(super) struct Rollout {
    pub(super) experience: Experience,
    /// Of the environments, forced ones included.
    pub(super) steps: u64,
    /// The means over the episodes.
    pub(super) figures: Figures,
}

/// `choose` gives an action and the logarithm of its probability for each situation.
pub(super) fn play(
    games: &mut [Box<dyn Game>],
    spaces: Spaces,
    random: &mut ChaCha8Rng,
    mut choose: impl FnMut(&Situations, &mut ChaCha8Rng) -> Vec<(usize, f32)>,
) -> Rollout {
    games
        .iter_mut()
        .for_each(|game| game.reset(random.next_u64()));
    let mut episodes = vec![Experience::default(); games.len()];
    let mut playing = Vec::from_iter(0..games.len());
    let mut steps = 0;
    let mut one = Situations {
        observations: vec![0.0; spaces.features()],
        legal: vec![false; spaces.actions],
    };
    loop {
        let mut batch = Situations::default();
        playing.retain(|&index| {
            let game = &mut games[index];
            let episode = &mut episodes[index];
            while game.observe(&mut one.observations, &mut one.legal) {
                steps += 1;
                let mut legal = (0..spaces.actions).filter(|&action| one.legal[action]);
                let (Some(forced), None) = (legal.next(), legal.next()) else {
                    batch.append(&one);
                    episode.situations.append(&one);
                    return true;
                };
                let feedback = game.step(forced);
                if let Some(last) = episode.moves.last_mut() {
                    last.follow(feedback);
                }
            }
            episode
                .moves
                .last_mut()
                .into_iter()
                .for_each(|last| last.is_last = true);
            false
        });
        if playing.is_empty() {
            break;
        }
        for (&index, (action, log_probability)) in playing.iter().zip(choose(&batch, random)) {
            let Feedback {
                signal,
                is_progress,
            } = games[index].step(action);
            episodes[index].moves.push(Move {
                action,
                log_probability,
                signal: signal as f32,
                is_progress,
                is_last: false,
            });
        }
    }
    let mut experience = Experience::default();
    let all: Vec<Figures> = games.iter().map(|game| game.figures()).collect();
    episodes
        .iter()
        .for_each(|episode| experience.append(episode));
    let mean = |position: usize| {
        all.iter().map(|figures| figures[position].1).sum::<f64>() / all.len() as f64
    };
    Rollout {
        experience,
        steps,
        figures: all[0]
            .iter()
            .enumerate()
            .map(|(position, &(name, _))| (name, mean(position)))
            .collect(),
    }
}
