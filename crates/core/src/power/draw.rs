//! What nodes draw by their stated watts, once every task that has a place runs.

use crate::state::nodes::{Kind, Nodes, Power};
use crate::state::shape::Shapes;
use crate::{NodeGroup, Resources, Span};
use ebbtide_energy::Watts;

impl NodeGroup {
    /// What one node draws above idle with this much in use, which is not nothing.
    fn working_watts(&self, used: &Resources) -> Watts {
        self.power.above_idle(self.load(1.0, used))
    }

    fn resting_watts(&self, sleeps: bool) -> Watts {
        if sleeps {
            self.power.off
        } else {
            self.power.idle
        }
    }
}

impl Nodes {
    /// A node with tasks on their way out counts as full.
    pub(crate) fn draw(&self) -> Watts {
        let of = |kind: &Kind| {
            let class = self.class(kind);
            let group = &class.group;
            let all = class.group.capacity;
            match kind.power {
                Power::Off => group.power.off,
                _ if kind.has_leavers => group.power.idle + group.working_watts(&all),
                _ if kind.space == class.vacant => group.power.idle,
                _ => group.power.idle + group.working_watts(&(all - kind.space.total())),
            }
        };
        self.total_watts(of)
    }

    /// The draw without any job.
    pub(super) fn floor(&self, sleeps: bool) -> Watts {
        let classes = self.layout.classes.iter();
        classes
            .map(|class| class.group.resting_watts(sleeps) * f64::from(class.nodes.count()))
            .sum()
    }

    /// What the tasks add to the floor if they have their nodes to themselves.
    pub(super) fn draw_alone(&self, shapes: &Shapes, spans: &[Span], sleeps: bool) -> Watts {
        let of = |span: &Span| {
            let group = &self.class_of(span.nodes.start).group;
            let each = group.power.idle - group.resting_watts(sleeps) + self.work_of(shapes, span);
            each * f64::from(span.nodes.count())
        };
        spans.iter().map(of).sum()
    }

    /// The same if other tasks fill the rest of those nodes.
    pub(super) fn draw_shared(&self, shapes: &Shapes, spans: &[Span], sleeps: bool) -> Watts {
        let of = |span: &Span| {
            let class = self.class_of(span.nodes.start);
            let group = &class.group;
            let used = shapes[span.shape]
                .request_on(class)
                .times(span.task_count());
            let nodes = used.dominant_share(&group.capacity);
            (group.power.idle - group.resting_watts(sleeps)) * nodes
                + group.power.above_idle(group.load(nodes, &used))
        };
        spans.iter().map(of).sum()
    }

    /// What tasks that have just been offered these places would add to the present draw, at most.
    pub(super) fn draw_added(&self, shapes: &Shapes, spans: &[Span]) -> Watts {
        let of = |span: &Span| {
            let kind = self.kind_of(span.nodes.start);
            let class = self.class(kind);
            let work = self.work_of(shapes, span);
            let each = match kind.power {
                Power::Off => work + class.group.power.of_waking(),
                _ if kind.space == class.vacant => work,
                _ => work - class.group.working_watts(&Resources::default()),
            };
            each * f64::from(span.nodes.count())
        };
        spans
            .iter()
            .flat_map(|span| self.runs_of(span))
            .map(|span| of(&span))
            .sum()
    }

    /// The span in parts whose nodes are of one kind.
    fn runs_of(&self, span: &Span) -> impl Iterator<Item = Span> {
        let mut rest = span.nodes;
        std::iter::from_fn(move || {
            let (nodes, _) = (rest.count() > 0).then(|| self.first_run(rest))?;
            rest.start = nodes.end;
            Some(Span { nodes, ..*span })
        })
    }

    /// On each of its nodes.
    fn work_of(&self, shapes: &Shapes, span: &Span) -> Watts {
        let class = self.class_of(span.nodes.start);
        class
            .group
            .working_watts(&shapes[span.shape].request_on(class).times(span.tasks))
    }
}
