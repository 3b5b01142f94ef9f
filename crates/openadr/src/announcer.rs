//! Keeps a controller's events in step with the server's, and reports how each went.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ebbtide_energy::{GridEvent, GridRecord, Target, Time};
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Announcement, announcement};
use ebbtide_protocol::{Client, Patience};

use crate::Options;
use crate::server::{self, Event};

pub(crate) struct Announcer {
    client: Client,
    client_id: String,
    /// How the origins of this program's events begin.
    prefix: String,
    /// The records that the server is known to have.
    reported: BTreeSet<u64>,
}

impl Announcer {
    pub(crate) fn new(options: &Options) -> Result<Announcer> {
        Ok(Announcer {
            client: Client::from_environment()?,
            client_id: options.client_id.clone(),
            prefix: format!("OpenADR program {:?}, event ", options.program),
            reported: BTreeSet::new(),
        })
    }

    /// `wanted` are the limits that `events` ask for.
    pub(crate) async fn follow(
        &mut self,
        events: &[Event],
        wanted: &[(&Event, GridEvent)],
        complaints: &mut BTreeSet<String>,
    ) -> Result<()> {
        let (now, mut records) = self.ask(Kind::Events(0)).await?;
        records.retain(|record| record.origin.starts_with(&self.prefix));
        let is_for = |record: &GridRecord, (event, limit): &(&Event, GridEvent)| {
            record.origin == self.origin(event)
                && !record.is_cancelled
                && asks_the_same(record, limit)
        };
        // A changed limit is in force before the old one goes.
        for wish in wanted
            .iter()
            .filter(|wish| !records.iter().any(|own| is_for(own, wish)))
        {
            if let Err(error) = self.announce(wish.0, &wish.1, &records).await {
                complaints.insert(format!("event {} is not answered: {error:#}", wish.0.id()));
            }
        }
        for record in records.iter().filter(|own| own.is_open(now)) {
            if !wanted.iter().any(|wish| is_for(record, wish)) {
                self.ask(Kind::CancelEvent(record.id)).await?;
                tracing::info!("event {} is called off", record.id);
            }
        }
        for record in records
            .iter()
            .filter(|own| !own.is_open(now) && !own.is_void())
        {
            let event = events
                .iter()
                .find(|event| self.origin(event) == record.origin);
            if let Some(event) = event.filter(|own| asks_for_reports(own))
                && let Err(error) = self.report(event, record.id).await
            {
                complaints.insert(format!("event {} cannot be reported: {error:#}", record.id));
            }
        }
        Ok(())
    }

    /// One that an operator has called off has the same nonce, and so stays off until the server
    /// changes it.
    async fn announce(&self, event: &Event, limit: &GridEvent, known: &[GridRecord]) -> Result<()> {
        let origin = self.origin(event);
        let version = format!("{} {limit:?}", event.modification_date_time());
        let [high, low] =
            [&origin, &version].map(|text| u64::from(crc32c::crc32c(text.as_bytes())));
        let nonce = high << 32 | low;
        if known.iter().any(|own| own.nonce == Some(nonce)) {
            return Ok(());
        }
        let announcement = Announcement {
            nonce,
            start: limit.during.start.milliseconds(),
            end: limit.during.end.milliseconds(),
            target: Some(match limit.target {
                Target::Limit(watts) => announcement::Target::Limit(watts.0),
                Target::Cut(share) => announcement::Target::Cut(share),
            }),
            origin,
        };
        let (_, records) = self.ask(Kind::Announce(announcement)).await?;
        for GridRecord {
            id,
            start,
            end,
            limit,
            ..
        } in records
        {
            tracing::info!(
                "event {id} is announced: {:.2} kW from {start} to {end}",
                limit.0 / 1000.0
            );
        }
        Ok(())
    }

    async fn report(&mut self, event: &Event, id: u64) -> Result<()> {
        if !self.reported.contains(&id) {
            let (_, records) = self.ask(Kind::Events(id)).await?;
            server::report(
                event,
                records.first().context("its record is gone")?,
                &self.client_id,
            )
            .await?;
            self.reported.insert(id);
        }
        Ok(())
    }

    /// The controller's time, and the records of its reply.
    async fn ask(&self, request: Kind) -> Result<(Time, Vec<GridRecord>)> {
        let reply = self.client.call(request, Patience::Brief).await?;
        let records = reply.events.into_iter().map(GridRecord::from).collect();
        Ok((Time::from_milliseconds(reply.events_as_of), records))
    }

    fn origin(&self, event: &Event) -> String {
        format!("{}{}", self.prefix, event.id())
    }
}

fn asks_the_same(record: &GridRecord, limit: &GridEvent) -> bool {
    let target = record.cut.map_or(Target::Limit(record.limit), Target::Cut);
    (record.start..record.end, target)
        == (
            limit.during.start.max(record.announced)..limit.during.end,
            limit.target,
        )
}

fn asks_for_reports(event: &Event) -> bool {
    event
        .content()
        .report_descriptors
        .as_ref()
        .is_some_and(|own| !own.is_empty())
}
