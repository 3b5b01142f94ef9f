//! Writing to the terminal and to files.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

/// Writes a result to standard output. A reader such as `head` may stop early.
pub(crate) fn print(text: &str) -> Result<()> {
    print_with(|mut stdout| stdout.write_all(text.as_bytes()))
}

pub(crate) fn print_with(contents: impl FnOnce(io::StdoutLock) -> io::Result<()>) -> Result<()> {
    match contents(io::stdout().lock()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot print the result")
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub(crate) fn tell(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

pub(crate) fn warn(warnings: &[String]) {
    warnings
        .iter()
        .for_each(|warning| tell(format_args!("warning: {warning}")));
}

/// Writes a result, in place of any earlier one.
pub(crate) fn write(path: &Path, contents: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    File::create(path)
        .and_then(|mut file| contents(&mut file))
        .with_context(|| cannot_write(path))
}

/// Writes a file that is meant to be edited, and so never replaces one with other contents.
pub(crate) fn write_editable(path: &Path, text: &str) -> Result<()> {
    let differs = path.is_file()
        && std::fs::read(path).is_ok_and(|old| !old.is_empty() && old != text.as_bytes());
    ensure!(
        !differs,
        "{}: it exists, and may hold your edits; remove it or choose another name",
        cannot_write(path)
    );
    write(path, |file| file.write_all(text.as_bytes()))
}

/// Finds out before a long run that an output has no directory, or would replace another file of
/// it.
pub(crate) fn check_paths<'a>(
    inputs: impl IntoIterator<Item = &'a PathBuf>,
    outputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let mut taken: Vec<PathBuf> = inputs
        .into_iter()
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    // Devices and pipes can take any number of writers.
    for path in outputs
        .into_iter()
        .filter(|path| path.is_file() || path.is_dir() || !path.exists())
    {
        ensure!(!path.is_dir(), "{}: it is a directory", cannot_write(path));
        let directory = path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        let to_be = || {
            Ok::<_, io::Error>(
                directory
                    .canonicalize()?
                    .join(path.file_name().unwrap_or_default()),
            )
        };
        let real = path
            .canonicalize()
            .or_else(|_| to_be())
            .with_context(|| cannot_write(path))?;
        ensure!(
            !taken.contains(&real),
            "{}: this command already reads or writes that file",
            cannot_write(path)
        );
        taken.push(real);
    }
    Ok(())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

pub(crate) fn exit_code(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tell(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
