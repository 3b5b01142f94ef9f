//! `ebbtide steer kubernetes`. The comments on its arguments are their help text.

use anyhow::Result;
use clap::Args;
use ebbtide_energy::Duration;

use super::{Dashboard, PriceArgs, interval};
use crate::logging::Logging;

#[derive(Args)]
pub(crate) struct Kubernetes {
    /// Bind no pod. Only let go of the Jobs, gated pods and Kueue workloads that wait for cheaper hours
    #[arg(long)]
    planner_only: bool,
    /// Let go of all of those now, and end
    #[arg(long, conflicts_with = "planner_only")]
    release_all: bool,
    /// The schedulerName of its pods, and the name of its Lease
    #[arg(long, value_name = "NAME", default_value = "ebbtide")]
    scheduler_name: String,
    /// Where the Lease is, and the pods that reserve shared GPUs [default: the service account's or the context's namespace]
    #[arg(long, value_name = "NAME")]
    lease_namespace: Option<String>,
    /// How long after a leader's death another replica takes over
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = interval)]
    lease_duration: Duration,
    /// The image of the pods that reserve shared GPUs. It needs a shell
    #[arg(long, value_name = "IMAGE", default_value = "busybox:glibc")]
    reservation_image: String,
    #[command(flatten)]
    dashboard: Dashboard,
    #[command(flatten)]
    price_args: PriceArgs,
    #[command(flatten)]
    pub(super) logging: Logging,
}

#[cfg(feature = "kube")]
pub(super) fn run(arguments: Kubernetes) -> Result<()> {
    if arguments.release_all {
        let released = ebbtide_host::block_on(ebbtide_steer_kube::release_all())?;
        return crate::output::print(&format!("Released {released}.\n"));
    }
    let site = arguments.price_args.read()?;
    anyhow::ensure!(
        site.has_prices() || !arguments.planner_only,
        "the planner needs prices; give --prices FILE, or a cluster file that names some"
    );
    let (status, seen) = tokio::sync::watch::channel(Default::default());
    let options = ebbtide_steer_kube::Options {
        scheduler_name: arguments.scheduler_name,
        lease_namespace: arguments.lease_namespace,
        lease_duration: arguments.lease_duration,
        source: site.source(),
        has_prices: site.has_prices(),
        planner_only: arguments.planner_only,
        reservation_image: arguments.reservation_image,
        status,
    };
    ebbtide_host::block_on(async {
        let served = arguments
            .dashboard
            .serve(seen, &site.cache, Some(ebbtide_steer_kube::admit));
        tokio::select! {
            biased;
            outcome = served => outcome,
            outcome = ebbtide_steer_kube::run(options, ebbtide_host::termination()?) => outcome,
        }
    })
}

#[cfg(not(feature = "kube"))]
pub(super) fn run(_: Kubernetes) -> Result<()> {
    anyhow::bail!(
        "this binary was built without Kubernetes; install it again with `--features kube`"
    )
}
