//! Places an increment of several parts, or one with a locality, ties or a cap on GPU models.

use std::borrow::Cow;
use std::cmp::Reverse;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::offer::Offer;
use super::packing::Rule;
use super::{Packer, Supply, Survey};
use crate::state::gang::{Increment, Part};
use crate::state::sketch::Sketch;
use crate::{Allocation, DomainId, Level, NodeRange, Resources, Slot, Span, Ties};

/// Tasks that gather around the first of them try so many domains for it.
const MOST_GATHERINGS: usize = 64;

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
    /// What a scope above has been given in another tree of the topology.
    beside: Option<&'a Area<'a>>,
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
        let level = scope.locality.required.or(scope.locality.preferred);
        let root = topology.root(level.expect("its locality is not free"));
        let (outer, inherited) = match area.within {
            Some(within) if topology.contains(root, within) => (within, area),
            _ => (
                root,
                Area {
                    beside: Some(&area),
                    ..Area::default()
                },
            ),
        };
        let survey = Survey::new(self.packer, self.increment, index, self.supply(), outer);
        let before = (self.spans.len(), self.model_room);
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
                .or(inherited.turns);
            if self.place_contents(
                index,
                Area {
                    within: Some(within),
                    turns,
                    ..inherited
                },
            ) {
                return true;
            }
            self.undo(before);
        }
        false
    }

    /// Goes back to so many spans, and to that room on GPU models.
    fn undo(&mut self, (spans, model_room): (usize, Option<Resources>)) {
        let undone = self.spans.split_off(spans);
        if !undone.is_empty() {
            self.sketch
                .to_mut()
                .give_back(self.packer.nodes, self.packer.shapes, &undone);
        }
        self.model_room = model_room;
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
        let shapes = self.packer.shapes;
        let mut part = Cow::Borrowed(part);
        if self.increment.parts_apart {
            self.spans
                .iter()
                .for_each(|span| part.to_mut().taken.insert(span.nodes));
        }
        if let Some(ties) = shapes[part.shape].binding_ties() {
            return self.place_tied(part.into_owned(), ties, area);
        }
        let Some(spans) = self.fill_within_allowance(&part, self.offers_in(&part, area)) else {
            return false;
        };
        self.keep(spans, self.increment.parts.len() > 1)
    }

    /// `matters` is whether any task is placed after these.
    fn keep(&mut self, spans: Vec<Span>, matters: bool) -> bool {
        let Packer { nodes, shapes, .. } = self.packer;
        self.model_room = self
            .model_room
            .map(|left| left - nodes.charge(shapes, &spans));
        let fits = !matters || self.sketch.to_mut().take(nodes, shapes, &spans);
        if fits {
            self.spans.extend(spans);
        }
        fits
    }

    fn place_tied(&mut self, mut part: Part, ties: &Ties, area: Area) -> bool {
        let before = (self.spans.len(), self.model_room);
        for _ in 0..MOST_GATHERINGS {
            if self.place_each(&part, ties, area) {
                return true;
            }
            // The first task may have drawn the others to a domain that is too small for them.
            let Some((first, domains)) = self.spans.get(before.0).zip(ties.gathering()) else {
                break;
            };
            let tried = domains.of(first.nodes.start);
            for node in (0..self.packer.nodes.count()).filter(|&node| domains.of(node) == tried) {
                part.taken.insert(NodeRange::single(node));
            }
            self.undo(before);
        }
        false
    }

    /// Each task changes what its ties allow the next.
    fn place_each(&mut self, part: &Part, ties: &Ties, area: Area) -> bool {
        let matters = self.increment.tasks() > 1;
        let mut one = Part {
            tasks: 1,
            ..part.clone()
        };
        (0..part.tasks).all(|_| {
            let offers = self.offers_in(&one, area);
            let offers = self
                .packer
                .narrow_by_ties(&offers, ties, &self.sketch.marks);
            let Some(spans) = self.fill_within_allowance(&one, offers) else {
                return false;
            };
            if self.packer.shapes[part.shape].distinct_nodes {
                one.taken.insert(spans[0].nodes);
            }
            self.keep(spans, matters)
        })
    }

    fn offers_in(&self, part: &Part, area: Area) -> Vec<Offer<'_>> {
        let offers = self.packer.offers(part, self.supply());
        let areas = std::iter::successors(Some(&area), |area| area.beside);
        areas.fold(offers, |offers, area| self.narrow_to(offers, area))
    }

    fn narrow_to<'b>(&self, offers: Vec<Offer<'b>>, area: &Area) -> Vec<Offer<'b>> {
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
                    .flat_map(|range| topology.runs(within, range))
                    .map(move |(nodes, leaf)| (offer, nodes, leaf))
            });
        runs.map(|(offer, nodes, leaf)| Offer {
            distance: offer.distance + distance(leaf).unwrap_or(&0),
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
        if let ([part], [], None) = (&increment.parts[..], &increment.scopes[..], model_room)
            && self.shapes[part.shape].binding_ties().is_none()
        {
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
        // The job was admitted because the timeless rule could place it.
        let may_differ = self.rule.fragmentation.is_some() || !self.nodes.are_all_on();
        if found.is_none() && may_differ && !self.rule.is_timeless {
            let rule = &self.rule.timeless();
            return Packer { rule, ..self }.place(increment, supply, model_room);
        }
        found.or_else(|| {
            // An easy task may have taken the only node that suits a hard one.
            if increment.parts.len() <= 1 {
                return None;
            }
            let mut hardest_first = increment.clone();
            hardest_first.parts.sort_by_cached_key(|part| {
                let ties = self.shapes[part.shape].binding_ties();
                // The company that a task seeks must be there first, and the largest part that
                // gathers should choose the domain.
                (
                    ties.and_then(Ties::gathering).map(|_| Reverse(part.tasks)),
                    self.room(part, supply),
                )
            });
            Draft::new(
                Packer {
                    rule: &Rule::default().timeless(),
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
