//! A record of the machine's clocks, from which the next controller tells what became of them
//! while none ran.

use anyhow::Result;
use ebbtide_energy::Duration;
use ebbtide_manager::Outage;
use ebbtide_protocol::messages::Clocks;

use crate::store::{Kind, Store};

const RECORD: &str = "clocks";

fn read() -> Clocks {
    Clocks {
        wall: ebbtide_host::now(),
        uptime: ebbtide_host::uptime(),
        boot: ebbtide_host::boot_id().unwrap_or_default(),
    }
}

pub(super) fn save(store: &mut Store) {
    store.put(Kind::Cluster, RECORD, &read());
}

pub(super) fn outage(store: &Store) -> Result<Outage> {
    let Some(then) = store.get::<Clocks>(Kind::Cluster, RECORD)? else {
        return Ok(Outage::Timed);
    };
    let now = read();
    let by_wall = Duration::from_milliseconds(now.wall - then.wall);
    let step = by_wall - Duration::from_milliseconds(now.uptime - then.uptime);
    Ok(if then.boot != now.boot {
        Outage::Doubtful(by_wall)
    } else if step.as_seconds().abs() > 1.0 {
        Outage::Stepped(step)
    } else {
        Outage::Timed
    })
}
