//! `ebbtide steer`. The comments on its arguments are their help text.

mod kubernetes;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use ebbtide_core::{Objective, Patience};
use ebbtide_energy::{Duration, Time};
use ebbtide_feeds::PriceSource;
use ebbtide_formats::{
    ClusterFile, DateOrder, Operation, OptIn, PriceUnit, ReadOptions, Source, parse_duration,
    parse_zone, read_carbon, read_cluster,
};
use ebbtide_replay::options::{Aim, one_of, share};
use ebbtide_report::{HindsightReport, SteeringStatus};
use ebbtide_steer_slurm::{self as steer, Consent};
use jiff::tz::TimeZone;
use serde_json::Value;
use tokio::sync::watch;

use crate::logging::Logging;
use crate::output;
use crate::serving::Serving;
use kubernetes::Kubernetes;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Hold, pause or slow the jobs of an existing Slurm that have opted in, while electricity is dear
    Slurm(Box<Slurm>),
    /// Say how steering stands. It fails if that is not working
    Status(Status),
    /// On a node of a steered Slurm, set the speeds that steering asks for. It needs root
    Node(Node),
    /// Be the scheduler of the Kubernetes pods that name it, or only hold work for cheaper hours
    Kubernetes(Box<Kubernetes>),
}

#[derive(Args)]
pub(crate) struct Slurm {
    /// Really hold and release jobs. Without it, nothing is changed
    #[arg(long)]
    apply: bool,
    /// Also put idle nodes to sleep and wake them, through Slurm's power saving. It needs root
    #[arg(long)]
    power: bool,
    /// Also pause the running jobs that allow it, by ebbtide-pause in their comment or by their
    /// partition's pause_cost. It needs root or Slurm's own user
    #[arg(long)]
    pause: bool,
    /// Also slow those that allow it, by ebbtide-slow=10% or by their partition's max_slowdown. The
    /// speeds go into this file, for `ebbtide steer node`
    #[arg(long, value_name = "FILE")]
    speeds: Option<PathBuf>,
    /// Answer the grid's events in this CSV, which is read again in each cycle
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// How to read its dates like 01/02/2027
    #[arg(long, value_name = "ORDER", requires = "events", value_parser = one_of::<DateOrder>())]
    date_order: Option<DateOrder>,
    /// How often to look at the queue
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval)]
    interval: Duration,
    /// Look once, and end
    #[arg(long, conflicts_with = "interval")]
    once: bool,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    dashboard: Dashboard,
    #[command(flatten)]
    opted_in: OptedIn,
    #[command(flatten)]
    price_args: PriceArgs,
    #[command(flatten)]
    task: Task,
    #[command(flatten)]
    logging: Logging,
}

#[derive(Args)]
struct Dashboard {
    #[command(flatten)]
    serving: Serving,
    /// The token that reading needs beyond loopback is in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Dashboard {
    async fn serve(
        self,
        status: watch::Receiver<SteeringStatus>,
        cache: &Path,
        admit: Option<fn(&Value) -> Value>,
    ) -> Result<()> {
        let token = self.token_file.as_deref().map(read_token).transpose()?;
        let listener = self.serving.bind(ebbtide_web::STEERING_PORT)?;
        ensure!(
            listener.is_on_loopback() || token.is_some(),
            "beyond loopback, --http needs a --token-file"
        );
        tracing::info!("steering's dashboard is {}", listener.url());
        ebbtide_web::serve_steering(
            listener,
            status,
            token.as_deref(),
            &cache.join("steering"),
            admit,
        )
        .await
    }
}

#[derive(Args)]
pub(crate) struct Status {
    /// The address of steering's dashboard
    #[arg(long, default_value_t = format!("http://127.0.0.1:{}", ebbtide_web::STEERING_PORT))]
    url: String,
    /// The token that it needs beyond loopback is in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(crate) struct Node {
    /// The file that `ebbtide steer slurm --speeds` writes, on a shared file system
    #[arg(long, value_name = "FILE")]
    speeds: PathBuf,
    /// Slurm's name for this node [default: the host's]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Where it keeps what to put back after a crash
    #[arg(long, value_name = "DIR", default_value = "/run/ebbtide-speeds")]
    state: PathBuf,
}

#[derive(Args)]
#[command(next_help_heading = "Jobs that opt in, unless the cluster file has [steering]")]
struct OptedIn {
    /// Those in these partitions
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    partition: Vec<String>,
    /// Those with these QoS
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    qos: Vec<String>,
    /// Those of these accounts
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    account: Vec<String>,
    /// Those with this word in their comment. WORD=6h gives a delay of the job's own, and WORD=0
    /// opts out [default: ebbtide]
    #[arg(long, value_name = "WORD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    comment: Option<String>,
    /// Every batch job
    #[arg(long)]
    all: bool,
    /// Never hold this share of them, picked by chance, so that the report has a control group
    #[arg(long, value_name = "SHARE", value_parser = share)]
    control: Option<f64>,
}

#[derive(Args)]
#[command(next_help_heading = "In place of steering")]
struct Task {
    /// End every hold and pause of steering's
    #[arg(long, group = "instead")]
    release_all: bool,
    /// Compare the cost of what really ran with a replay of the same jobs unsteered
    #[arg(long, group = "instead")]
    report: bool,
    /// For the report: the time from this date on, or for this long before now
    #[arg(
        long,
        value_name = "DATE|DURATION",
        default_value = "7d",
        requires = "report"
    )]
    since: String,
    /// For the report: fill gaps in the prices by repeating them
    #[arg(long, requires = "report")]
    repeat_prices: bool,
    /// Print the job_submit.lua that keeps the jobs that opt in from starting before steering has
    /// seen them
    #[arg(long, group = "instead")]
    print_job_submit: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Prices")]
struct PriceArgs {
    /// Electricity prices to follow [default: those of the cluster file]
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// The cluster file, for watts, boot times, the tariff and prices to fetch [default: assumed
    /// watts]
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// A job without a delay of its own is released within this time of its submission [default:
    /// the cluster file's, or 24h]
    #[arg(long, value_name = "DURATION", value_parser = delay)]
    max_delay: Option<Duration>,
    /// How much waiting is traded for a saving, within that time [default: the cluster file's, or
    /// normal]
    #[arg(long, value_name = "LEVEL", value_parser = one_of::<Patience>())]
    patience: Option<Patience>,
    /// The cluster's zone, and that of prices without an offset [default: the cluster file's, or
    /// UTC]
    #[arg(long, value_name = "ZONE", value_parser = parse_zone)]
    timezone: Option<TimeZone>,
    /// The series to read from a file with several. Repeat it to pick a label and a heading
    #[arg(long, value_name = "NAME")]
    column: Vec<String>,
    /// The unit of the prices, like USD/MWh or ct/kWh [default: the heading's, or EUR/MWh]
    #[arg(long, value_name = "UNIT")]
    price_unit: Option<PriceUnit>,
    /// Carbon intensity to follow [default: that of the cluster file]
    #[arg(long, value_name = "FILE")]
    carbon: Option<PathBuf>,
    #[command(flatten)]
    aim: Aim,
}

/// The cluster file with the command line's changes, and the paths that go with it.
struct Described {
    file: ClusterFile,
    folder: PathBuf,
    prices: Option<PathBuf>,
    cache: PathBuf,
}

impl PriceArgs {
    fn read(self) -> Result<Described> {
        let given = self
            .cluster
            .as_ref()
            .map(|path| read_cluster(Source::open(path)?))
            .transpose()?;
        let mut file = given.unwrap_or_else(ClusterFile::assumed);
        file.zone = self.timezone.or(file.zone);
        let operation = &mut file.operation;
        operation.max_delay = self.max_delay.unwrap_or(operation.max_delay);
        operation.patience = self.patience.unwrap_or(operation.patience);
        if !self.column.is_empty() {
            operation.price_columns = self.column;
        }
        operation.objective = self.aim.objective().unwrap_or(operation.objective);
        if let Some(path) = &self.carbon {
            let options = ReadOptions {
                zone: file.zone.clone(),
                columns: operation.carbon_columns.clone(),
                ..ReadOptions::default()
            };
            read_carbon(Source::open(path)?, &options)?;
            operation.carbon = Some(std::path::absolute(path)?.to_string_lossy().into());
        }
        ensure!(
            operation.objective == Objective::Money || operation.carbon.is_some(),
            "to minimise emissions, give --carbon FILE"
        );
        operation.price_unit = self.price_unit.or(operation.price_unit.take());
        let described = Described {
            folder: self
                .cluster
                .map(|path| path.with_file_name(""))
                .unwrap_or_default(),
            cache: crate::prices::usual_cache()
                .unwrap_or_else(|| std::env::temp_dir().join("ebbtide")),
            prices: self.prices,
            file,
        };
        // A slip on the command line should stop it now. Later faults of the file are only
        // warnings.
        if described.prices.is_some() {
            described.source().read()?;
        }
        Ok(described)
    }
}

impl OptedIn {
    /// Two places that say it would soon disagree.
    fn or(self, file: &ClusterFile) -> Result<Consent> {
        let usual = OptIn::default();
        let given = OptIn {
            all: self.all,
            partitions: self.partition,
            qos: self.qos,
            accounts: self.account,
            word: self.comment.unwrap_or(usual.word.clone()),
            control: self.control.unwrap_or_default(),
            file: None,
        };
        let Some(written) = &file.operation.opt_in else {
            return Ok(Consent(given));
        };
        ensure!(
            given == usual,
            "the cluster file's [steering] says who opts in, so leave that off the command line"
        );
        Ok(Consent(written.clone()))
    }
}

impl Described {
    fn source(&self) -> PriceSource<'_> {
        PriceSource {
            site: &self.file,
            folder: &self.folder,
            file: self.prices.as_deref(),
            cache: &self.cache,
        }
    }

    fn has_prices(&self) -> bool {
        let Operation { prices, feed, .. } = &self.file.operation;
        self.prices.is_some()
            || prices.is_some()
            || feed.is_some()
            || !self.file.rates.follows_market()
            || self.file.operation.objective == Objective::Carbon
    }
}

pub(crate) fn run(command: Command) -> Result<()> {
    match &command {
        Command::Slurm(own) => own.logging.start(),
        Command::Kubernetes(own) => own.logging.start(),
        Command::Node(_) | Command::Status(_) => Logging::default().start(),
    }
    match command {
        Command::Slurm(arguments) => ebbtide_host::block_on(slurm(*arguments)),
        Command::Status(arguments) => status(arguments),
        Command::Node(Node {
            speeds,
            name,
            state,
        }) => ebbtide_agent::follow_speeds(
            speeds,
            &name.unwrap_or_else(ebbtide_host::host_name),
            &state,
        ),
        Command::Kubernetes(arguments) => kubernetes::run(*arguments),
    }
}

async fn slurm(
    Slurm {
        apply,
        power,
        pause,
        speeds,
        events,
        date_order,
        interval,
        once,
        json,
        dashboard,
        opted_in,
        price_args,
        task,
        ..
    }: Slurm,
) -> Result<()> {
    if task.release_all {
        // A broken price file or cluster file must not stand in the way of this.
        let file = price_args
            .cluster
            .and_then(|path| read_cluster(Source::open(&path).ok()?).ok());
        let zone = price_args
            .timezone
            .or(file.and_then(|file| file.zone))
            .unwrap_or_else(TimeZone::system);
        return steer::release_all(json, zone).await;
    }
    let site = price_args.read()?;
    let consent = opted_in.or(&site.file)?;
    if task.print_job_submit {
        let file = consent
            .file
            .as_ref()
            .map(|name| std::path::absolute(site.folder.join(name)));
        let delay = site.file.operation.max_delay;
        return output::print(&consent.job_submit(delay, file.transpose()?.as_deref()));
    }
    if task.report {
        let since = since(&task.since, &site.file.zone_or_utc())?;
        let review = steer::report(site.source(), since, &consent, task.repeat_prices).await?;
        let report = HindsightReport {
            hindsight: &review.hindsight,
            held_jobs: review.held_jobs,
            ended_early: review.ended_early,
        };
        return output::print(&if json { report.json() } else { report.text() });
    }
    ensure!(
        site.has_prices() || power || events.is_some(),
        "steering needs prices; give --prices FILE, or a cluster file that names some"
    );
    let interval = (!once).then_some(interval);
    let zone = site.file.zone.clone().unwrap_or_else(TimeZone::system);
    let (status, seen) = watch::channel(SteeringStatus::default());
    let served = async {
        if once {
            return std::future::pending().await;
        }
        dashboard.serve(seen, &site.cache, None).await
    };
    let steered = steer::steer(steer::Options {
        status,
        source: site.source(),
        consent,
        apply,
        power,
        pause,
        speeds,
        events,
        date_order,
        has_prices: site.has_prices(),
        interval,
        json,
        zone,
    });
    tokio::select! {
        biased;
        outcome = served => outcome,
        outcome = steered => outcome,
    }
}

fn status(
    Status {
        url,
        token_file,
        json,
    }: Status,
) -> Result<()> {
    let config = ebbtide_feeds::agent_config().proxy(None);
    let agent = config
        .timeout_global(Some(std::time::Duration::from_secs(10)))
        .build()
        .new_agent();
    let mut request = agent.get(format!("{}/api/v1/steering", url.trim_end_matches('/')));
    if let Some(path) = token_file {
        request = request.header("Authorization", format!("Bearer {}", read_token(&path)?));
    }
    let text = request
        .call()
        .and_then(|mut reply| reply.body_mut().read_to_string());
    let status: SteeringStatus =
        serde_json::from_str(&text.with_context(|| format!("steering does not answer at {url}"))?)
            .with_context(|| format!("what answers at {url} is not steering"))?;
    let now = ebbtide_host::now() / 1000;
    output::print(&if json {
        format!("{:#}\n", serde_json::json!(status))
    } else {
        status.text(now)
    })?;
    ensure!(status.trouble(now).is_none(), "steering is not working");
    Ok(())
}

fn read_token(path: &Path) -> Result<String> {
    const SHORTEST: usize = 16;
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let token = text.trim();
    ensure!(
        token.len() >= SHORTEST && token.bytes().all(|own| own.is_ascii_graphic()),
        "{} must hold one word of {SHORTEST} or more ASCII characters, like that of `openssl rand -hex 24`",
        path.display()
    );
    Ok(token.into())
}

fn since(text: &str, zone: &TimeZone) -> Result<Time> {
    let date = text
        .parse::<jiff::civil::DateTime>()
        .ok()
        .and_then(|local| zone.to_timestamp(local).ok());
    let ago = || {
        Some(
            Time::from(jiff::Timestamp::now()).floor(Duration::SECOND)
                - parse_duration(text).ok()?,
        )
    };
    let time = text
        .parse::<jiff::Timestamp>()
        .ok()
        .or(date)
        .map(Time::from)
        .or_else(ago);
    // Slurm takes the epoch itself for no time at all.
    time.map(|time| time.max(Time::default() + Duration::DAY))
        .with_context(|| {
            format!("--since is {text:?}, not a date like 2026-01-31 or a duration like 7d")
        })
}

fn interval(text: &str) -> Result<Duration, String> {
    let is_sensible = |time: &Duration| (Duration::SECOND..=Duration::MINUTE).contains(time);
    Some(parse_duration(text)?)
        .filter(is_sensible)
        .ok_or("it must be from 1s to 1m".into())
}

fn delay(text: &str) -> Result<Duration, String> {
    let delay = Some(parse_duration(text)?).filter(|&delay| delay <= Operation::LONGEST_DELAY);
    delay.ok_or(format!("the most is {}", Operation::LONGEST_DELAY))
}
