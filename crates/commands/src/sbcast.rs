//! `sbcast`. It is a step with one task on each node, which gets the file as its input.

use std::ffi::OsString;
use std::fs::{self, File, FileTimes, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::values::{self, Targets};
use crate::{arguments, options};

/// Copy a file to all the nodes of a job
#[derive(Parser)]
#[command(name = "sbcast")]
pub(crate) struct Sbcast {
    /// Replace a file that is there
    #[arg(short, long)]
    force: bool,
    /// Keep its time of change
    #[arg(short, long)]
    preserve: bool,
    /// The job
    #[arg(short, long, value_name = "ID", env = "SLURM_JOB_ID", value_parser = values::targets)]
    jobid: Targets,
    /// Only these of its nodes
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// Be the task on a node, for a file of this size, mode and time
    #[arg(long, hide = true, value_delimiter = ',')]
    receive: Vec<u64>,
    /// The file
    source: PathBuf,
    /// Its path on the nodes, or a directory with a slash at its end
    destination: String,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Sbcast = arguments::parse_aloud(words)?;
    if let [size, mode, changed] = given.receive[..] {
        let received = given.receive(size, mode as u32, changed);
        return received
            .map(|()| 0)
            .with_context(|| format!("cannot write {}", given.destination));
    }
    given.send().await.map(|_| 0)
}

/// For `srun --bcast`. Returns the copy's path.
pub(crate) async fn copy_program(job: u64, program: &Path, place: &str) -> Result<String> {
    let source = ebbtide_host::find_program(program)
        .with_context(|| format!("cannot find {}", program.display()))?;
    let destination = match place.ends_with('/') {
        true => format!("{place}slurm_bcast_{job}.{}", options::base_name(program)),
        false => place.into(),
    };
    let copy = Sbcast {
        force: true,
        preserve: false,
        jobid: Targets(vec![ebbtide_protocol::messages::Target::job(job)]),
        nodelist: None,
        receive: Vec::new(),
        source,
        destination,
    };
    copy.send().await
}

impl Sbcast {
    async fn send(&self) -> Result<String> {
        let file = File::open(&self.source)
            .with_context(|| format!("Can't open `{}`", self.source.display()))?;
        let facts = file.metadata()?;
        ensure!(facts.is_file(), "{} is not a file", self.source.display());
        let mut destination = PathBuf::from(&self.destination);
        if self.destination.ends_with('/') {
            destination.push(options::base_name(&self.source));
        }
        let destination = options::absolute(&destination)?;
        let job = format!("--jobid={}", self.jobid.0[0].job);
        let mut srun = std::process::Command::new("/proc/self/exe");
        // No variable of the job's may stand for an option of this step.
        let state = ebbtide_protocol::STATE_VARIABLE;
        srun.arg0("srun")
            .env_clear()
            .envs(std::env::var_os(state).map(|own| (state, own)));
        srun.args([
            &job,
            "--overlap",
            "--mpi=none",
            "--ntasks-per-node=1",
            "--job-name=sbcast",
            "--chdir=/",
        ]);
        srun.args(self.nodelist.iter().map(|own| format!("--nodelist={own}")));
        srun.args([
            "sbcast",
            &job,
            &format!(
                "--receive={},{},{}",
                facts.len(),
                facts.mode() & 0o777,
                facts.mtime().max(0)
            ),
        ]);
        srun.args(self.force.then_some("--force"))
            .args(self.preserve.then_some("--preserve"));
        srun.args(["-", &destination]).stdin(file);
        let status = tokio::process::Command::from(srun).status().await?;
        ensure!(status.success(), "not every node has the file");
        Ok(destination)
    }

    /// The file appears whole, or not at all.
    fn receive(&self, size: u64, mode: u32, changed: u64) -> Result<()> {
        let path = Path::new(&self.destination);
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        ensure!(
            io::copy(&mut io::stdin(), &mut draft)? == size,
            "it has not come whole"
        );
        draft
            .as_file()
            .set_permissions(Permissions::from_mode(mode))?;
        if self.preserve {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(changed);
            draft
                .as_file()
                .set_times(FileTimes::new().set_modified(time))?;
        }
        match self.force {
            true => _ = draft.persist(path)?,
            false => {
                // On a shared file system, another node may have been quicker.
                if let Err(refusal) = draft.persist_noclobber(path) {
                    ensure!(
                        are_alike(refusal.file.path(), path)?,
                        "File exists; --force replaces it"
                    );
                }
            }
        }
        Ok(())
    }
}

fn are_alike(one: &Path, other: &Path) -> io::Result<bool> {
    if fs::metadata(one)?.len() != fs::metadata(other)?.len() {
        return Ok(false);
    }
    let bytes =
        |path| File::open(path).map(|file| io::BufReader::new(file).bytes().map_while(Result::ok));
    Ok(bytes(one)?.eq(bytes(other)?))
}
