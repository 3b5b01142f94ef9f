//! Whether this user, on this machine, can steer this Slurm. It changes nothing.

use std::path::Path;

use ebbtide_formats::ClusterFile;
use ebbtide_report::Findings;

use crate::consent::Consent;
use crate::inventory::Inventory;
use crate::settings::Settings;
use crate::{checks, commands};

/// Holds are set to the second, and `sdiag` gives whole ones.
const CLOCKS_APART_SECONDS: i64 = 3;

/// Adds to `all`. The cluster file's own paths begin at `folder`.
pub async fn examine(file: &ClusterFile, folder: &Path, all: &mut Findings) {
    let settings = match Settings::ask().await {
        Ok(settings) => settings,
        Err(error) => {
            let remedy = "run this where `scontrol ping` works, with Slurm's commands on the PATH";
            return all.fault("slurm", format!("{error:#}"), remedy);
        }
    };
    let [name, version] = ["ClusterName", "SLURM_VERSION"].map(|key| settings.get(key));
    all.ok("slurm", format!("{name} runs Slurm {version}"));
    check_rights(&settings, all).await;
    check_clock(all).await;

    let consent = Consent(file.operation.opt_in.clone().unwrap_or_default());
    match Inventory::ask(&settings, &file.node_models()).await {
        Ok(inventory) => checks::check_names(&consent, &settings, &inventory, all).await,
        Err(error) => all.fault(
            "opt-in",
            format!("{error:#}"),
            "let this user see Slurm's nodes and partitions",
        ),
    }
    all.otherwise_ok("opt-in", "Slurm knows every name that opts in");
    checks::check_settings(&settings, all);
    if settings.get("JobSubmitPlugins").contains("lua") {
        check_script(&settings, &consent, file, folder, all);
    }
    all.otherwise_ok("report", "Slurm stores the comments that --report reads");
}

async fn check_rights(settings: &Settings, all: &mut Findings) {
    let uid = nix::unistd::geteuid().as_raw();
    let user = ebbtide_host::user_name(uid);
    let is_privileged = uid == 0 || settings.get("SlurmUser").ends_with(&format!("({uid})"));
    let words = [
        "--noheader",
        "--parsable2",
        "list",
        "user",
        &user,
        "format=adminlevel",
    ];
    let level = match is_privileged || !settings.has_accounting() {
        true => String::new(),
        false => commands::run("sacctmgr", &words).await.unwrap_or_default(),
    };
    let is_operator = matches!(level.trim(), "Operator" | "Administrator");
    let remedy = match settings.has_accounting() {
        true => format!("sacctmgr add user {user} Account=root AdminLevel=Operator"),
        false => "this Slurm keeps no accounts, so steer as root or as its SlurmUser".into(),
    };
    if is_privileged {
        all.ok("rights", format!("{user} may make every change"));
    } else if is_operator {
        all.ok(
            "rights",
            format!("{user} is an operator, which is enough to hold jobs"),
        );
    } else {
        all.fault(
            "rights",
            format!("{user} may not change other users' jobs"),
            &remedy,
        );
    }
    let private = ["jobs", "nodes", "partitions", "reservations"];
    match private
        .into_iter()
        .find(|kind| settings.lists("PrivateData", kind))
    {
        Some(kind) if !is_privileged && !is_operator => {
            all.fault(
                "privacy",
                format!("PrivateData hides {kind} from {user}"),
                remedy,
            );
        }
        _ => all.ok(
            "privacy",
            format!("PrivateData hides nothing from {user} that steering reads"),
        ),
    }
}

async fn check_clock(all: &mut Findings) {
    let before = crate::now().timestamp().as_second();
    let text = commands::run("sdiag", &[""; 0]).await.unwrap_or_default();
    let after = crate::now().timestamp().as_second();
    let line = text
        .lines()
        .find(|line| line.starts_with("sdiag output at"));
    let theirs = line.and_then(|own| own.split(['(', ')']).nth(1)?.parse::<i64>().ok());
    match theirs.map(|time| time - time.clamp(before, after.max(before))) {
        None => all.warning(
            "clocks",
            "sdiag does not give Slurm's time",
            "compare the clocks by hand",
        ),
        Some(lead) if lead.abs() > CLOCKS_APART_SECONDS => all.fault(
            "clocks",
            format!("the clock of Slurm's controller differs from this machine's by {lead} s"),
            "run chrony or systemd-timesyncd on both",
        ),
        Some(_) => all.ok("clocks", "this machine's clock agrees with Slurm's"),
    }
}

fn check_script(
    settings: &Settings,
    consent: &Consent,
    file: &ClusterFile,
    folder: &Path,
    all: &mut Findings,
) {
    const REMEDY: &str =
        "install what `ebbtide steer slurm --cluster FILE --print-job-submit` prints";
    let path = Path::new(settings.get("SLURM_CONF")).with_file_name("job_submit.lua");
    let place = path.display();
    let Ok(installed) = std::fs::read_to_string(&path) else {
        let remedy = "run this on the machine of Slurm's controller";
        return all.warning("submission", format!("{place} cannot be read here"), remedy);
    };
    let shared = consent
        .file
        .as_ref()
        .and_then(|name| std::path::absolute(folder.join(name)).ok());
    let expected = consent.job_submit(file.operation.max_delay, shared.as_deref());
    let is_a_choice = |line: &&str| {
        line.strip_prefix("local ")
            .is_some_and(|rest| rest.starts_with(char::is_uppercase))
    };
    let mut choices = expected
        .lines()
        .filter(is_a_choice)
        .filter(|line| !line.contains("SECONDS"));
    if !installed.contains("ebbtide_defer") {
        all.warning(
            "submission",
            format!("{place} does not wait for steering"),
            REMEDY,
        );
    } else if !choices.all(|line| installed.contains(line)) {
        all.warning(
            "submission",
            format!("{place} has other choices than the cluster file"),
            REMEDY,
        );
    } else {
        all.ok(
            "submission",
            format!("{place} agrees with the cluster file"),
        );
    }
}
