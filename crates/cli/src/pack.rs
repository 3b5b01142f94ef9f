//! `ebbtide pack`

use anyhow::Result;
use ebbtide_formats::{Source, read_cluster, read_pods};
use ebbtide_report::PackingReport;
use ebbtide_sim::Packing;

use crate::{arguments, output};

pub(crate) fn run(arguments: &arguments::Pack) -> Result<()> {
    let list = read_pods(Source::open(&arguments.pods)?)?;
    let cluster = read_cluster(Source::open(&arguments.cluster)?)?.cluster;
    let seeds: Vec<u64> = (u64::from(arguments.first_seed)..)
        .take(arguments.seeds.into())
        .collect();
    let packings = arguments
        .placements
        .iter()
        .map(|&placement| Packing::measure(&cluster, &list, placement, &seeds));
    let report = PackingReport {
        cluster: &cluster,
        list: &list,
        packings: &packings.collect::<Result<Vec<_>, _>>()?,
    };
    output::print(&if arguments.json {
        report.json()
    } else {
        report.text()
    })
}
