//! Reads the site's meter again and again, and passes each reading to the engine.

use std::time::Duration;

use ebbtide_energy::Time;
use ebbtide_feeds::Meter;

use crate::shared::{Event, Shared};

const EVERY: Duration = Duration::from_secs(1);

/// It never ends.
pub(crate) async fn follow(shared: &Shared) {
    let mut sources = shared.meter.subscribe();
    loop {
        let source = sources.borrow_and_update().clone();
        let meter = source.and_then(|own| Meter::new(own, &shared.folder).ok());
        tokio::select! {
            () = read(meter, shared) => {}
            _ = sources.changed() => {}
        }
    }
}

async fn read(meter: Option<Meter>, shared: &Shared) {
    let Some(mut meter) = meter else {
        return std::future::pending().await;
    };
    loop {
        let asked = Time::from_milliseconds(ebbtide_host::now());
        if let Some(watts) = meter.read().await {
            let _ = shared.events.send(Event::Metered(asked, watts));
        }
        tokio::time::sleep(EVERY).await;
    }
}
