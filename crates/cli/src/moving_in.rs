//! `ebbtide import`, `completions` and `manual`. The comments here are their help text.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use clap_complete::Shell;

use crate::output;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a cluster file from Slurm's slurm.conf or CraneSched's config.yaml, or give a running
    /// cluster the accounts of a `sacctmgr dump`. It lists what it leaves out
    Import {
        /// Any gres.conf beside a slurm.conf is read too
        file: PathBuf,
        /// Write it to this new file [default: standard output]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Print completions for ebbtide and for Slurm's commands
    Completions {
        /// The shell
        shell: Shell,
        /// Only those for this one, like ebbtide or sbatch
        program: Option<String>,
    },
    /// Write a manual page for each command
    Manual {
        /// Like /usr/local/share/man/man1
        directory: PathBuf,
    },
}

/// `ebbtide` describes the whole command line.
pub(crate) fn run(command: Command, ebbtide: clap::Command) -> Result<()> {
    match command {
        Command::Import { file, out } => {
            let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
            let import = match extension.to_str() {
                #[cfg(target_os = "linux")]
                _ if ebbtide_formats::is_dump(&file) => {
                    ensure!(
                        out.is_none(),
                        "a dump goes into the running cluster, and makes no file for --out"
                    );
                    return ebbtide_commands::load_accounts(&file);
                }
                Some("yaml" | "yml") => ebbtide_formats::import_crane_config(&file)?,
                _ => ebbtide_formats::import_slurm_conf(&file)?,
            };
            out.map_or_else(
                || output::print(&import.text),
                |path| output::write_editable(&path, &import.text),
            )?;
            import
                .left_out
                .iter()
                .for_each(|settings| output::tell(format_args!("left out: {settings}")));
            Ok(())
        }
        Command::Completions { shell, program } => {
            let mut script = Vec::new();
            for mut command in programs(ebbtide) {
                let name = command.get_name().to_string();
                if program.as_ref().is_none_or(|wanted| *wanted == name) {
                    clap_complete::generate(shell, &mut command, name, &mut script);
                }
            }
            ensure!(!script.is_empty(), "there is no such program");
            output::print(&String::from_utf8(script)?)
        }
        Command::Manual { directory } => {
            let write = || {
                std::fs::create_dir_all(&directory)?;
                programs(ebbtide)
                    .try_for_each(|command| clap_mangen::generate_to(command, &directory))
            };
            write().with_context(|| format!("cannot write to {}", directory.display()))
        }
    }
}

fn programs(ebbtide: clap::Command) -> impl Iterator<Item = clap::Command> {
    #[cfg(target_os = "linux")]
    let linked = ebbtide_commands::commands();
    #[cfg(not(target_os = "linux"))]
    let linked = Vec::new();
    [ebbtide].into_iter().chain(linked)
}
