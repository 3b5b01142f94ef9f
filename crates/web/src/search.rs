//! Finds one page of jobs. Those of any age take a scan of the whole store, which goes on from one
//! request to the next and is then kept for a while.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, Group, State, Survey, Target};

use crate::backend::{Backend, FRESH, Failure, NOBODY};

pub(crate) const PAGE: u64 = 100;
/// Later matches are counted, and cannot be turned to.
pub(crate) const MOST_KEPT: u64 = 100_000;
const MOST_SCANS: usize = 16;
/// For how long one request scans.
const STRETCH: Duration = Duration::from_millis(500);
/// A scan is repeated after so many times what it took, which bounds the load of an open page.
const LASTS: u32 = 20;

pub(crate) struct Page {
    pub(crate) groups: Vec<Group>,
    pub(crate) total: u64,
    /// Whether older jobs have yet to be looked at.
    pub(crate) is_partial: bool,
}

/// The latest first.
#[derive(Default)]
pub(crate) struct Scans(Mutex<VecDeque<(Filter, Arc<tokio::sync::Mutex<Scan>>)>>);

#[derive(Default)]
struct Scan {
    found: Vec<u64>,
    total: u64,
    below: u64,
    spent: Duration,
    finished: Option<Instant>,
}

impl Scans {
    fn of(&self, filter: &Filter) -> Arc<tokio::sync::Mutex<Scan>> {
        let mut scans = self.0.lock().expect("no thread panics");
        let known = scans.iter().position(|(own, _)| own == filter);
        let scan = known.and_then(|position| scans.remove(position));
        scans.push_front(scan.unwrap_or_else(|| (filter.clone(), Arc::default())));
        scans.truncate(MOST_SCANS);
        scans[0].1.clone()
    }
}

/// Jobs that have not ended come in the order of their ids, and others from the newest down. An
/// array that the filter names is unfolded.
pub(crate) async fn page(backend: &Backend, filter: Filter, skipped: u64) -> Result<Page, Failure> {
    let is_live = !filter.states.is_empty() && !filter.states().any(State::is_final);
    if is_live {
        let survey = Survey {
            filter: Some(filter),
            unfolds: true,
            skipped,
            most: PAGE as u32,
        };
        let reply = backend.ask(NOBODY, Kind::Survey(survey)).await?;
        return Ok(Page {
            groups: reply.groups,
            total: reply.total,
            is_partial: false,
        });
    }
    let scan = backend.scans.of(&filter);
    let mut scan = scan.lock().await;
    scan.go_on(backend, &filter).await?;
    let ids = scan.found.iter().skip(skipped as usize).take(PAGE as usize);
    let named = Filter {
        targets: ids.map(|&id| Target::job(id)).collect(),
        ..filter
    };
    Ok(Page {
        groups: groups(backend, named).await?,
        total: scan.total,
        is_partial: scan.finished.is_none(),
    })
}

/// One for each target that has a job that passes.
pub(crate) async fn groups(backend: &Backend, filter: Filter) -> Result<Vec<Group>, Failure> {
    if filter.targets.is_empty() {
        return Ok(Vec::new());
    }
    let mut groups = backend
        .ask(NOBODY, Kind::Recount(filter.clone()))
        .await?
        .groups;
    // Only the controller's memory knows why a job waits.
    let survey = Survey {
        filter: Some(filter),
        most: PAGE as u32,
        ..Survey::default()
    };
    for live in backend.ask(NOBODY, Kind::Survey(survey)).await?.groups {
        let id = live.row().status().id;
        if let Some(stored) = groups.iter_mut().find(|own| own.row().status().id == id) {
            *stored = live;
        }
    }
    Ok(groups)
}

impl Scan {
    async fn go_on(&mut self, backend: &Backend, filter: &Filter) -> Result<(), Failure> {
        if self
            .finished
            .is_some_and(|time| time.elapsed() > FRESH.max(self.spent * LASTS))
        {
            *self = Scan::default();
        }
        let begun = Instant::now();
        while self.finished.is_none() && begun.elapsed() < STRETCH {
            let asked = Instant::now();
            let request = Kind::Search(Filter {
                from: self.below,
                ..filter.clone()
            });
            let reply = backend.ask(NOBODY, request).await?;
            let room = MOST_KEPT as usize - self.found.len();
            self.total += reply.found.len() as u64;
            self.found.extend(reply.found.into_iter().take(room));
            self.below = reply.next;
            self.spent += asked.elapsed();
            self.finished = (reply.next == 0).then(Instant::now);
        }
        Ok(())
    }
}
