//! Times a real controller with 10,000 simulated agents, each on a TLS connection of its own.
//!
//! Usage: `cargo bench --bench scale [-- NODES PENDING]`
//!
//! The peer is the same controller with an empty queue. Exits with 1 if a budget is missed.

use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use ebbtide_agent as agent;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{
    Array, Exit, Hardware, Hello, NewToken, Payload, Report, Setting, Shape, Spec, StepResult,
    Submit, Target, Watch, array, order, report,
};
use ebbtide_protocol::{Client, Patience};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;

const HOUR: i64 = 3_600_000;
const PROBES: usize = 301;
const CALLERS: usize = 256;
const ROUNDS: usize = 30;
const JOBS_A_ROUND: u32 = 10_000;

/// What a simulated agent does with a job goes by the job's name. Any other job ends at once.
const ENDLESS: &str = "endless";
const PROBE: &str = "probe";

struct Controller(Child);

impl Controller {
    fn start(directory: &Path, address: &str, nodes: usize) -> Result<Controller> {
        let file = directory.join("cluster.toml");
        let resources = "{ cpu = 32, memory = '256GiB', gpu = 4 }";
        fs::write(
            &file,
            format!("name = 'big'\n[[nodes]]\nnames = 'n[1-{nodes}]'\nresources = {resources}"),
        )?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_ebbtide"));
        command
            .args(["controller", "--listen", address, "--cluster"])
            .arg(file);
        Ok(Controller(
            command
                .arg("--state")
                .arg(directory)
                .stderr(Stdio::null())
                .spawn()?,
        ))
    }

    fn mebibytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let size = status
            .split_whitespace()
            .skip_while(|&word| word != "VmRSS:")
            .nth(1);
        Ok(size.context("no VmRSS")?.parse::<u64>()? / 1024)
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Joins, and returns once the controller has welcomed it.
async fn start_agent(
    client: Client,
    address: String,
    name: String,
    launches: UnboundedSender<Instant>,
) -> Result<()> {
    let token = client
        .call(Kind::NewToken(NewToken::default()), Patience::Brief)
        .await?
        .token;
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
    let mut controller = agent::enrol(&address, &token, &name, Hardware::default(), &key)
        .await?
        .dial()?
        .remove(0);
    let (reports, stream) = mpsc::unbounded_channel();
    let hello = Hello {
        incarnation: "first".into(),
        ..Hello::default()
    };
    reports.send(Report {
        kind: Some(report::Kind::Hello(hello)),
    })?;
    let mut orders = controller
        .link(UnboundedReceiverStream::new(stream))
        .await?
        .into_inner();
    orders.message().await?;
    tokio::spawn(async move {
        while let Ok(Some(order)) = orders.message().await {
            let Some(order::Kind::Launch(launch)) = order.kind else {
                continue;
            };
            match launch.spec().name.as_str() {
                ENDLESS => continue,
                PROBE => drop(launches.send(Instant::now())),
                _ => {}
            }
            let key = launch.step().key;
            let exit = Some(Exit::default());
            let ended = ebbtide_host::now();
            let result = StepResult {
                key,
                exit,
                ended,
                ..StepResult::default()
            };
            let _ = reports.send(Report {
                kind: Some(report::Kind::Result(result)),
            });
        }
        drop(controller);
    });
    Ok(())
}

fn job(name: &str, limit: i64, shape: Shape) -> Spec {
    let setting = Some(Setting {
        work_dir: "/".into(),
        ..Setting::default()
    });
    let name = name.into();
    let limit = Some(limit);
    let shape = Some(shape);
    let nonce = ebbtide_host::nonce();
    Spec {
        name,
        limit,
        shape,
        setting,
        nonce,
        ..Spec::default()
    }
}

/// Of 96 sizes and 48 limits. Each needs GPUs, so it is eligible and finds no room.
fn waiting_job(index: usize) -> Spec {
    let choice = |period: usize, count: usize| (index / period % count + 1) as u32;
    let nodes = choice(1, 4);
    let cpus_per_task = choice(4, 6);
    let gpus_per_node = 1000 * u64::from(choice(24, 4));
    job(
        "waiting",
        HOUR * i64::from(choice(96, 48)),
        Shape {
            nodes,
            cpus_per_task,
            gpus_per_node,
            ..Shape::default()
        },
    )
}

async fn submit(client: Client, spec: Spec) -> Result<u64> {
    let payload = Some(Payload {
        script: b"#!/bin/sh\ntrue\n".into(),
        ..Payload::default()
    });
    let request = Kind::Submit(
        Submit {
            spec: Some(spec),
            payload,
            test_only: false,
        }
        .into(),
    );
    Ok(client.call(request, Patience::Brief).await?.job)
}

async fn wait_for_end(client: &Client, job: u64) -> Result<()> {
    let watch = Watch {
        target: Some(Target::job(job)),
        ..Watch::default()
    };
    client
        .call(Kind::Watch(watch), Patience::Brief)
        .await
        .map(drop)
}

async fn run_together<T: Send + 'static>(
    calls: impl Iterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<()> {
    let mut running = JoinSet::new();
    for call in calls {
        if running.len() == CALLERS {
            running
                .join_next()
                .await
                .context("no call is running")???;
        }
        running.spawn(call);
    }
    running
        .join_all()
        .await
        .into_iter()
        .try_for_each(|outcome| outcome.map(drop))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Milliseconds until the submission is acknowledged, and until its agent has the order to start
/// it.
async fn latencies(client: &Client, launches: &mut UnboundedReceiver<Instant>) -> Result<[f64; 2]> {
    let mut submissions = Vec::new();
    let mut starts = Vec::new();
    for _ in 0..PROBES {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let begun = Instant::now();
        let id = submit(client.clone(), job(PROBE, HOUR, Shape::default())).await?;
        submissions.push(begun.elapsed().as_secs_f64() * 1e3);
        let launched = tokio::time::timeout(Duration::from_secs(60), launches.recv()).await?;
        starts.push((launched.context("no agent is left")? - begun).as_secs_f64() * 1e3);
        wait_for_end(client, id).await?;
    }
    Ok([median(submissions), median(starts)])
}

/// Jobs a second, for each array in turn.
async fn rates(client: &Client) -> Result<Vec<f64>> {
    let mut rates = Vec::new();
    for _ in 0..ROUNDS {
        let begun = Instant::now();
        let ranges = vec![array::Range {
            first: 1,
            last: JOBS_A_ROUND,
            step: 1,
        }];
        let spec = Spec {
            array: Some(Array {
                ranges,
                throttle: 0,
            }),
            ..job("brief", HOUR, Shape::default())
        };
        wait_for_end(client, submit(client.clone(), spec).await?).await?;
        rates.push(f64::from(JOBS_A_ROUND) / begun.elapsed().as_secs_f64());
    }
    Ok(rates)
}

fn row(name: &str, figures: &str, value: f64, budget: f64) -> bool {
    println!(
        "| {name} | {figures} | {value:.2} | {budget}{} |",
        if value <= budget { "" } else { " MISSED" }
    );
    value <= budget
}

async fn measure(nodes: usize, pending: usize) -> Result<bool> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let address = std::net::TcpListener::bind("127.0.0.1:0")?
        .local_addr()?
        .to_string();
    let controller = Controller::start(directory.path(), &address, nodes)?;
    let client = Client::new(directory.path());
    let (sender, mut launches) = mpsc::unbounded_channel();
    let agent = |node| {
        start_agent(
            client.clone(),
            address.clone(),
            format!("n{node}"),
            sender.clone(),
        )
    };
    run_together((1..=nodes).map(agent)).await?;
    eprintln!(
        "{nodes} agents have joined; the controller has {} MiB",
        controller.mebibytes()?
    );

    println!("| Case | Measured | Result | Budget |\n|---|---|---|---|");
    let empty = latencies(&client, &mut launches).await?;
    let rates = rates(&client).await?;
    let [first, last] = [0, ROUNDS - 5].map(|round| median(rates[round..][..5].into()));
    let name = format!(
        "Rate at first / after {} jobs have ended",
        (ROUNDS - 5) * JOBS_A_ROUND as usize
    );
    let mut met = row(
        &name,
        &format!("{first:.0} / {last:.0} jobs a second"),
        first / last,
        1.25,
    );

    // These take every GPU and end at different times. The probes pass the queue by backfill.
    let all_gpus = || Shape {
        gpus_per_node: 4000,
        ..Shape::default()
    };
    let endless = |node| job(ENDLESS, 24 * HOUR + 1000 * node as i64, all_gpus());
    run_together((0..nodes).map(|node| submit(client.clone(), endless(node)))).await?;
    let begun = Instant::now();
    run_together((0..pending).map(|index| submit(client.clone(), waiting_job(index)))).await?;
    let seconds = begun.elapsed().as_secs_f64();
    let size = controller.mebibytes()?;
    eprintln!(
        "{pending} jobs were submitted one by one in {seconds:.0} s; the controller has {size} MiB"
    );
    let full = latencies(&client, &mut launches).await?;
    for ((name, full), empty) in ["Submission", "Start"].into_iter().zip(full).zip(empty) {
        let name = format!("{name} behind {pending} jobs / on an empty queue");
        met &= row(
            &name,
            &format!("{full:.2} / {empty:.2} ms"),
            full / empty,
            2.0,
        );
    }
    Ok(met)
}

fn main() -> Result<ExitCode> {
    let mut sizes = env::args().filter_map(|word| word.parse().ok());
    let nodes = sizes.next().unwrap_or(10_000);
    let pending = sizes.next().unwrap_or(1_000_000);
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(
        most > (nodes + 4 * CALLERS) as u64,
        "each agent takes a descriptor, and the limit is {most}"
    );
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let met = ebbtide_host::block_on(measure(nodes, pending))?;
    Ok(if met {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
