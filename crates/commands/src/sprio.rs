//! `sprio`

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Parser;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, State};

use crate::jobs::{Job, Selection};
use crate::listing::each_job;
use crate::printing::Printer;
use crate::sinfo;
use crate::template::{Field, Template};
use crate::values::{self, Targets};

const DEFAULT: &str = "%.15i %9r %.8u %.10Y %.10A %.10F %.10J %.10P %.10Q %.11N";

type Getter = fn(&Job) -> String;

static FIELDS: &[Field<Getter>] = &[
    ('i', "", "JOBID", |job| job.label()),
    ('r', "", "PARTITION", |job| job.spec.partition.clone()),
    ('u', "", "USER", |job| job.spec.user.clone()),
    ('o', "", "ACCOUNT", |job| job.spec.account.clone()),
    ('Y', "", "PRIORITY", |job| job.priority().to_string()),
    ('A', "", "AGE", |job| part(job, 1)),
    ('J', "", "JOBSIZE", |job| part(job, 2)),
    ('F', "", "FAIRSHARE", |job| part(job, 3)),
    ('P', "", "PARTITION", |job| part(job, 4)),
    ('Q', "", "QOS", |job| part(job, 5)),
    ('N', "", "NICE", |job| job.spec.nice.to_string()),
];

/// Show what each pending job's weighted priority is made of
#[derive(Parser)]
#[command(name = "sprio")]
pub(crate) struct Sprio {
    #[command(flatten)]
    selection: Selection,
    /// Only these jobs
    #[arg(short, long, value_name = "IDS", value_parser = values::targets)]
    jobs: Vec<Targets>,
    /// No header
    #[arg(short = 'h', long)]
    noheader: bool,
    /// All factors, as always
    #[arg(short, long)]
    long: bool,
    /// Columns by letter, like "%i %Y"
    #[arg(short = 'o', long, allow_hyphen_values = true, default_value = DEFAULT)]
    format: String,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Sprio = crate::arguments::parse(words)?;
    let template = Template::of_letters(FIELDS, &given.format)?;
    let is_weighted = sinfo::view()
        .await?
        .settings
        .iter()
        .any(|setting| setting.ends_with("=priority/multifactor"));
    ensure!(
        is_weighted,
        "priorities are not weighted here; [priority] in the cluster file turns that on"
    );
    let targets = given
        .jobs
        .into_iter()
        .flat_map(|targets| targets.0)
        .collect();
    let filter = Filter {
        targets,
        states: vec![State::Pending.into()],
        ..given.selection.filter(None)?
    };
    let mut printer = Printer::default();
    if !given.noheader {
        template.write_header(&mut printer.text);
    }
    let add = |job: &Job| {
        if !job.row.score.is_empty() {
            template.write_line(
                &mut printer.text,
                template.columns.iter().map(|column| column.field.3(job)),
            );
        }
        printer.spill()
    };
    each_job(Kind::Queue, filter, false, add).await?;
    printer.finish()
}

fn part(job: &Job, position: usize) -> String {
    format!("{:.0}", job.row.score.get(position).unwrap_or(&0.0))
}
