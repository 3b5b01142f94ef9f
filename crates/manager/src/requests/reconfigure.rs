//! Another cluster file takes the place of the present one, and jobs and links stay as they are.

use ebbtide_core::NodeId;
use ebbtide_energy::KnownPrices;
use rustc_hash::FxHashMap;

use crate::alarms::Alarm;
use crate::dispatcher::Dispatcher;
use crate::model::NodeRecord;
use crate::nodes::Power;
use crate::refusal::{ChangeFault, Refusal};
use crate::runner::Runner;
use crate::site::Site;

/// Changes nothing if it is refused. `stored` has the record of every node that there has been.
pub(crate) fn reconfigure(
    dispatcher: &mut Dispatcher,
    mut site: Site,
    stored: Vec<NodeRecord>,
    prices: KnownPrices,
) -> Result<(), Refusal> {
    let runner = &mut dispatcher.runner;
    site.add_unlisted_nodes(&stored);
    check(runner, &site)?;

    site.accounts = runner.site.accounts.under(&site.file);
    site.make_queues_of_accounts();
    site.arrangements = std::mem::take(&mut runner.site.arrangements);
    let named = stored.into_iter().map(|own| (own.name.clone(), own));
    let mut stored: FxHashMap<String, NodeRecord> = named.collect();
    let added = runner.nodes.renumber(runner.now, &site, |name| {
        stored.remove(name).unwrap_or_else(|| NodeRecord {
            name: name.into(),
            ..NodeRecord::default()
        })
    });
    runner.alarms.cancel_those_of_nodes();
    for (id, node) in runner.nodes.iter() {
        site.set_anatomy(id, node.record.anatomy);
        runner.alarms.set(node.spared_until, Alarm::Node(id));
    }
    runner.jobs.next_id = runner
        .jobs
        .next_id
        .max(site.file.operation.first_job_id.into());
    runner.site = site;

    dispatcher.follow_configuration(prices);
    for id in added {
        dispatcher.fleet().introduce(id);
    }
    let runner = &mut dispatcher.runner;
    runner.nodes.to_set.extend(runner.site.node_ids());
    Ok(())
}

/// A change must not cost any job its run, or leave a node off for good.
fn check(runner: &Runner, new: &Site) -> Result<(), ChangeFault> {
    let old = &runner.site;
    if new.file.name != old.file.name {
        return Err(ChangeFault::Name(old.file.name.clone()));
    }
    for (id, node) in runner.nodes.iter() {
        let name = &node.record.name;
        let new_id = new.node(name);
        if node.power != Power::On && new_id.is_some() && !new.stages.switches_nodes {
            return Err(ChangeFault::StaysOff(name.clone()));
        }
        let Some(&job) = node.jobs.first().or(node.strays.first()) else {
            continue;
        };
        let change = match new_id {
            None => "removes",
            Some(own) if !new.is_in_a_partition(own) => "leaves no partition to",
            Some(own) if is_smaller(new, own, old, id) => "shrinks",
            Some(_) => continue,
        };
        return Err(ChangeFault::InUse {
            change,
            node: name.clone(),
            job,
        });
    }
    Ok(())
}

fn is_smaller(new: &Site, new_id: NodeId, old: &Site, old_id: NodeId) -> bool {
    let amounts = |site: &Site, id| {
        let own = site.hardware(id);
        let memory = if own.memory == 0 {
            u64::MAX
        } else {
            own.memory
        };
        [own.cpus.into(), own.gpus.into(), memory]
    };
    let mut pairs = amounts(new, new_id).into_iter().zip(amounts(old, old_id));
    pairs.any(|(new, old)| new < old)
}
