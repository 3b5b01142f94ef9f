//! The options that change the jobs, or which of them may be held. The comments on fields are
//! their help text.

use clap::Args;
use ebbtide_energy::Duration;

use super::values::{factor, limit, share};
use crate::{OptIn, Settings};

#[derive(Args)]
#[command(next_help_heading = "What if")]
pub(crate) struct WhatIf {
    /// The jobs in these partitions opt in to being held [default: all jobs do]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    partition: Vec<String>,
    /// Those with these QoS do
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    qos: Vec<String>,
    /// Those of these accounts do
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    account: Vec<String>,
    /// Those of this share of the users do, like 30%
    #[arg(long, value_name = "SHARE", value_parser = share)]
    user_share: Option<f64>,
    /// This many jobs are submitted for each one of the log, like 1.2
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = factor)]
    demand: f64,
    /// Run times and limits are this many times as long
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = factor)]
    run_scale: f64,
    /// A job that runs longer than this is split into a chain of jobs with this limit
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    split_at: Option<Duration>,
}

impl WhatIf {
    pub(crate) fn apply(&self, settings: &mut Settings) {
        settings.opt_in = OptIn {
            partitions: self.partition.clone(),
            qos: self.qos.clone(),
            accounts: self.account.clone(),
            user_share: self.user_share,
        };
        settings.what_if = crate::WhatIf {
            demand: self.demand,
            run_scale: self.run_scale,
            split_at: self.split_at,
        };
    }
}
