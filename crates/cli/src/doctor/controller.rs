//! The checks of a controller, and of what it knows of its nodes.

use std::path::{Path, PathBuf};

use ebbtide_energy::Time;
use ebbtide_formats::{ClusterFile, SiteMeter, hostlist};
use ebbtide_host::tether;
use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::{NodeView, Reply};
use ebbtide_report::Findings;
use itertools::Itertools;
use nix::sys::stat::stat;

use super::{CLOCKS_APART, SYNCHRONISE, check_isolation, check_prices, overview, read_file};

const LEAST_FREE_BYTES: u64 = 1 << 30;

/// The cluster file is the one that is `given`, or else the controller's, or else the `usual`.
pub(super) async fn examine(
    state: &Path,
    given: Option<PathBuf>,
    usual: Option<PathBuf>,
    all: &mut Findings,
) {
    let reply = overview(state).await;
    match &reply {
        None => all.fault(
            "controller",
            format!("no controller answers in {}", state.display()),
            "see `journalctl -u ebbtide-controller`, and start it again",
        ),
        Some(reply) if reply.overview().is_stalled => {
            all.fault(
                "controller",
                "it cannot write its state",
                "make room on its disk, or mend its database",
            );
        }
        Some(reply) => all.ok(
            "controller",
            format!("the controller of {} answers", reply.cluster().name),
        ),
    }
    check_directory(state, all);
    let settings = reply.iter().flat_map(|own| &own.cluster().settings);
    let own = settings
        .filter_map(|own| own.strip_prefix("ClusterFile="))
        .map(PathBuf::from)
        .next();
    if let Some(path) = given.or(own).or(usual)
        && let Some(file) = read_file(&path, all)
    {
        check_file(state, &path, all);
        check_programs(&file, &path.with_file_name(""), all);
        if let Some(reply) = &reply {
            let end = reply.overview().prices_until.filter(|&end| end > 0);
            check_prices(&file, end.map(Time::from_milliseconds), all);
        }
    }
    if let Some(reply) = &reply {
        check_nodes(reply, all);
    }
}

fn check_directory(state: &Path, all: &mut Findings) {
    let private = state.join("controller");
    if stat(&private).is_ok_and(|own| own.st_mode & 0o077 != 0) {
        let text = format!(
            "others can enter {}, which has the cluster's key and users' scripts",
            private.display()
        );
        all.fault("rights", text, format!("chmod 700 {}", private.display()));
    }
    let closed = state
        .ancestors()
        .find(|own| stat(*own).is_ok_and(|own| own.st_mode & 0o001 == 0));
    if let Some(closed) = closed {
        let text = "other users cannot reach the controller's socket";
        all.warning("rights", text, format!("chmod o+x {}", closed.display()));
    }
    all.otherwise_ok(
        "rights",
        "users can reach its socket, and nothing else of its state",
    );
    let free =
        nix::sys::statvfs::statvfs(state).map(|own| own.blocks_available() * own.fragment_size());
    match free {
        Ok(bytes) if bytes < LEAST_FREE_BYTES => all.warning(
            "disk",
            format!("only {} MiB are free for its state", bytes >> 20),
            "make room, or set keep under [history] with an archive on another disk",
        ),
        Ok(bytes) => all.ok(
            "disk",
            format!("{} GiB are free for its state", bytes >> 30),
        ),
        Err(_) => {}
    }
}

fn check_file(state: &Path, path: &Path, all: &mut Findings) {
    let [present, applied] = [path, &ebbtide_controller::applied_file(state)].map(std::fs::read);
    match applied.ok().zip(present.ok()) {
        Some((applied, present)) if applied != present => {
            all.warning(
                "file",
                format!("{} is sound, but not in force", path.display()),
                "scontrol reconfigure",
            );
        }
        _ => all.ok("file", format!("{} is sound", path.display())),
    }
}

/// Those that the controller runs. Hooks run on the nodes.
fn check_programs(file: &ClusterFile, folder: &Path, all: &mut Findings) {
    let operation = &file.operation;
    let is_missing = |words: &&Vec<String>| {
        ebbtide_host::find_program(tether::program_in(folder, &words[0])).is_none()
    };
    let meter = operation.meter.iter().filter_map(|own| match own {
        SiteMeter::Command(words) => Some(words),
        SiteMeter::Url(_) => None,
    });
    for words in operation
        .power_commands
        .iter()
        .flatten()
        .chain(meter)
        .filter(is_missing)
    {
        all.fault(
            "programs",
            format!("{} cannot be run", words[0]),
            "install it, or make it executable",
        );
    }
    if is_missing(&&operation.hooks.mail) {
        let text = format!(
            "there is no program {}, so no mail is sent",
            operation.hooks.mail[0]
        );
        all.warning(
            "programs",
            text,
            "install one, or name another with mail under [hooks]",
        );
    }
    all.otherwise_ok(
        "programs",
        "all that the cluster file names for the controller can be run",
    );
}

fn check_nodes(reply: &Reply, all: &mut Findings) {
    let nodes = &reply.cluster().nodes;
    let names = |is_meant: &dyn Fn(&NodeView) -> bool| {
        let meant = nodes.iter().filter(|own| is_meant(own));
        Some(hostlist::compress(
            meant.map(|own| own.record().name.as_str()),
        ))
        .filter(|own| !own.is_empty())
    };
    if let Some(names) = names(&|own| own.has_never_joined) {
        all.warning(
            "nodes",
            format!("{names}: never joined"),
            "start the agent there, with a token from `ebbtide token`",
        );
    }
    if let Some(names) =
        names(&|own| !own.is_reachable && !own.has_never_joined && !own.record().is_off)
    {
        all.fault(
            "nodes",
            format!("{names}: out of reach"),
            "run `ebbtide doctor` there",
        );
    }
    if let Some(names) =
        names(&|own| matches!(own.record().service(), Service::Drain | Service::Down))
    {
        let remedy =
            format!("see `sinfo -R`, and then scontrol update NodeName={names} State=RESUME");
        all.warning("nodes", format!("{names}: out of service"), remedy);
    }
    all.otherwise_ok("nodes", format!("all {} are in service", nodes.len()));
    match names(&|own| {
        own.is_reachable && own.clock_lead.is_some_and(|lead| lead.abs() > CLOCKS_APART)
    }) {
        Some(names) => all.fault(
            "clocks",
            format!("{names}: the clock differs from the controller's by over 2 s"),
            SYNCHRONISE,
        ),
        None => all.ok("clocks", "no node's clock differs from the controller's"),
    }
    let runs_jobs = |own: &NodeView| own.hardware().cpus > 0;
    for isolation in nodes.iter().map(|own| &own.isolation).unique() {
        if let Some(names) = names(&|own| runs_jobs(own) && own.isolation == *isolation) {
            check_isolation(&names, isolation, all);
        }
    }
    all.otherwise_ok(
        "cgroups",
        "every node that is in touch enforces its jobs' limits",
    );
}
