//! Places an increment of several parts, or one with a locality or a cap on GPU models.

use std::borrow::Cow;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::offer::Offer;
use super::packing::Rule;
use super::{Packer, Supply, Survey};
use crate::state::gang::{Increment, Part};
use crate::state::sketch::Sketch;
use crate::{Allocation, DomainId, Level, Resources, Slot, Span};

/// The places found so far.
pub(super) struct Draft<'a> {
    packer: Packer<'a>,
    increment: &'a Increment,
    /// The supply, less what earlier parts have taken.
    sketch: Cow<'a, Sketch>,
    sketch_is_all: bool,
    spans: Vec<Span>,
    model_room: Option<Resources>,
}

/// The nodes that a scope has been given.
#[derive(Clone, Copy, Default)]
struct Area<'a> {
    /// `None` for all, even those outside the topology.
    within: Option<DomainId>,
    /// The turn of each domain of a preferred level, when no one of them holds the scope.
    turns: Option<(Level, &'a FxHashMap<DomainId, u32>)>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        packer: Packer<'a>,
        increment: &'a Increment,
        supply: Supply<'a>,
        model_room: Option<Resources>,
    ) -> Draft<'a> {
        let sketch = match supply {
            Supply::Present => Cow::default(),
            Supply::Sketched(sketch) | Supply::Only(sketch) => Cow::Borrowed(sketch),
        };
        Draft {
            packer,
            increment,
            sketch,
            sketch_is_all: matches!(supply, Supply::Only(_)),
            spans: Vec::new(),
            model_room,
        }
    }

    pub(super) fn finish(mut self) -> Option<Allocation> {
        self.place_scope(0, Area::default())
            .then(|| Allocation::new(self.spans))
    }

    fn supply(&self) -> Supply<'_> {
        if self.sketch_is_all {
            Supply::Only(&self.sketch)
        } else {
            Supply::Sketched(&self.sketch)
        }
    }

    /// Tries each domain that the scope's locality allows, and keeps the first in which it places.
    fn place_scope(&mut self, index: u16, area: Area) -> bool {
        let scope = self
            .increment
            .scopes
            .get(usize::from(index))
            .filter(|(scope, _)| !scope.locality.is_free());
        let Some(&(scope, anchor)) = scope else {
            return self.place_contents(index, area);
        };
        let topology = &self.packer.nodes.layout.topology;
        let outer = area.within.unwrap_or(DomainId::ROOT);
        let survey = Survey::new(self.packer, self.increment, index, self.supply(), outer);
        let spans_before = self.spans.len();
        let allowance_before = self.model_room;
        for candidate in survey.candidates(scope.locality, anchor) {
            let within = if topology.contains(outer, candidate) {
                candidate
            } else {
                outer
            };
            let spills_over = scope
                .locality
                .preferred
                .filter(|&level| topology.level_of(within) < Some(level));
            let turns = spills_over.map(|level| {
                (
                    level,
                    survey
                        .roomiest_first(level, within)
                        .into_iter()
                        .zip(0..)
                        .collect(),
                )
            });
            let turns = turns
                .as_ref()
                .map(|(level, turns)| (*level, turns))
                .or(area.turns);
            if self.place_contents(
                index,
                Area {
                    within: Some(within),
                    turns,
                },
            ) {
                return true;
            }
            let undone = self.spans.split_off(spans_before);
            if !undone.is_empty() {
                self.sketch
                    .to_mut()
                    .give_back(self.packer.nodes, self.packer.shapes, &undone);
            }
            self.model_room = allowance_before;
        }
        false
    }

    /// Places the scope's own parts and its subgroups, each where its first part stands in the
    /// increment.
    fn place_contents(&mut self, index: u16, area: Area) -> bool {
        let increment = self.increment;
        let mut entered = Vec::new();
        increment.parts_under(index).all(|part| {
            let parent = |&scope: &u16| {
                increment
                    .scopes
                    .get(usize::from(scope))
                    .map(|(scope, _)| scope.parent)
            };
            let path = std::iter::successors(Some(part.scope), parent);
            let child = if increment.scopes.is_empty() {
                None
            } else {
                path.take_while(|&scope| scope != index).last()
            };
            match child {
                None => self.place_part(part, area),
                Some(child) if entered.contains(&child) => true,
                Some(child) => {
                    entered.push(child);
                    self.place_scope(child, area)
                }
            }
        })
    }

    fn place_part(&mut self, part: &Part, area: Area) -> bool {
        let Packer { nodes, shapes, .. } = self.packer;
        let mut part = Cow::Borrowed(part);
        if self.increment.parts_apart {
            self.spans
                .iter()
                .for_each(|span| part.to_mut().taken.insert(span.nodes));
        }
        let Some(spans) = self.fill_within_allowance(&part, self.offers_in(&part, area)) else {
            return false;
        };
        self.model_room = self
            .model_room
            .map(|left| left - nodes.charge(shapes, &spans));
        let fits =
            self.increment.parts.len() == 1 || self.sketch.to_mut().take(nodes, shapes, &spans);
        if fits {
            self.spans.extend(spans);
        }
        fits
    }

    fn offers_in(&self, part: &Part, area: Area) -> Vec<Offer<'_>> {
        let offers = self.packer.offers(part, self.supply());
        let topology = &self.packer.nodes.layout.topology;
        let Some(within) = area.within else {
            return offers;
        };
        let distance = |leaf| {
            area.turns
                .and_then(|(level, turns)| turns.get(&topology.ancestor(leaf, Some(level))))
        };
        let runs = offers
            .iter()
            .filter(|offer| offer.room > 0)
            .flat_map(|offer| {
                offer
                    .ranges()
                    .flat_map(|range| topology.runs(range))
                    .map(move |(nodes, leaf)| (offer, nodes, leaf))
            });
        runs.filter(|&(.., leaf)| topology.contains(within, leaf))
            .map(|(offer, nodes, leaf)| Offer {
                distance: distance(leaf).copied().unwrap_or(0),
                ..offer.only(nodes)
            })
            .collect()
    }

    /// Where the best places overdraw a GPU model, that model gets what it may and the rest go
    /// elsewhere.
    fn fill_within_allowance(&self, part: &Part, mut offers: Vec<Offer>) -> Option<Vec<Span>> {
        let Packer { nodes, shapes, .. } = self.packer;
        let Some(model_room) = self.model_room else {
            return self.packer.fill(part, part.tasks, offers);
        };
        let mut spans = Vec::new();
        let mut unplaced = part.tasks;
        loop {
            let best = self.packer.fill(part, unplaced, offers.clone())?;
            let charge = nodes.charge(shapes, &best);
            let Some(model) = charge
                .slots()
                .find(|&slot| slot > Slot::GPU && charge[slot] > model_room[slot])
            else {
                spans.extend(best);
                return Some(spans);
            };
            let (own, others): (Vec<Offer>, _) = offers
                .into_iter()
                .partition(|offer| nodes.class(offer.kind).model == Some(model));
            let classes = own
                .iter()
                .map(|offer| offer.kind.class)
                .unique()
                .map(|class| &nodes.layout.classes[class]);
            let dearest = classes
                .map(|class| {
                    nodes
                        .layout
                        .charge_on(class, &shapes[part.shape].request_on(class))[model]
                })
                .max()?;
            let allowed = (model_room[model] / dearest) as u32;
            spans.extend(self.packer.fill(part, allowed, own)?);
            unplaced -= allowed;
            offers = others;
        }
    }
}

impl<'a> Packer<'a> {
    /// Places all of `increment`, or nothing. `model_room` is what its queues' caps leave of each GPU
    /// model.
    pub(crate) fn place(
        self,
        increment: &Increment,
        supply: Supply,
        model_room: Option<Resources>,
    ) -> Option<Allocation> {
        if let ([part], [], None) = (&increment.parts[..], &increment.scopes[..], model_room) {
            let may_overlap = !self.fills_in_bulk(part);
            return self
                .fill(part, part.tasks, self.offers(part, supply))
                .map(|spans| Allocation::of(spans, may_overlap));
        }
        let found = Draft::new(self, increment, supply, model_room).finish();
        if found.is_none() && self.avoids_leavers && !self.nodes.leavers.is_empty() {
            return Packer {
                avoids_leavers: false,
                ..self
            }
            .place(increment, supply, model_room);
        }
        found.or_else(|| {
            // An easy task may have taken the only node that suits a hard one.
            if increment.parts.len() <= 1 {
                return None;
            }
            let mut hardest_first = increment.clone();
            hardest_first
                .parts
                .sort_by_cached_key(|part| self.room(part, supply));
            Draft::new(
                Packer {
                    rule: &Rule::default(),
                    ..self
                },
                &hardest_first,
                supply,
                model_room,
            )
            .finish()
        })
    }
}
