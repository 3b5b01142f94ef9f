//! Reads a command line as Slurm does: a later option replaces an earlier one, and a long one may
//! be cut short.

use std::ffi::OsString;

use anyhow::{Result, anyhow};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command, Parser};

/// An end with a status of its own.
#[derive(Debug)]
pub(crate) enum Exit {
    Help(String),
    BadTime(String),
    /// Slurm says this on standard output.
    NotFound(String),
    /// A reader such as `head` has had enough of a listing.
    ReaderGone,
}

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Exit::Help(text) | Exit::BadTime(text) | Exit::NotFound(text) => {
                formatter.write_str(text)
            }
            Exit::ReaderGone => formatter.write_str("nobody reads the output"),
        }
    }
}

impl std::error::Error for Exit {}

pub(crate) fn parse<T: Parser>(words: &[OsString]) -> Result<T> {
    Ok(T::from_arg_matches(&matches::<T>(words)?)?)
}

pub(crate) fn command<T: Parser>() -> Command {
    let mut command = T::command()
        .no_binary_name(true)
        .args_override_self(true)
        .infer_long_args(true)
        .disable_help_flag(true);
    // To some of the commands, `-h` means "no header".
    let short = command
        .get_arguments()
        .all(|argument| argument.get_short() != Some('h'))
        .then_some('h');
    command = command.arg(
        Arg::new("help")
            .long("help")
            .short(short)
            .action(ArgAction::Help)
            .help("Print this help"),
    );
    command
        .version(env!("CARGO_PKG_VERSION"))
        .max_term_width(100)
}

pub(crate) fn matches<T: Parser>(words: &[OsString]) -> Result<ArgMatches> {
    command::<T>()
        .display_name("ebbtide")
        .try_get_matches_from(words)
        .map_err(|error| {
            let option = error
                .get(ContextKind::InvalidArg)
                .map(ToString::to_string)
                .unwrap_or_default();
            let option = option.split([' ', '[', '=']).next().unwrap_or_default();
            match (error.kind(), std::error::Error::source(&error)) {
                (ErrorKind::DisplayHelp | ErrorKind::DisplayVersion, _) => {
                    Exit::Help(error.to_string()).into()
                }
                (ErrorKind::UnknownArgument, _) if option.starts_with('-') => {
                    anyhow!("the option {option} is not supported; --help lists those that are")
                }
                (_, Some(cause)) if option == "--time" => {
                    Exit::BadTime(format!("Invalid --time specification: {cause}")).into()
                }
                (_, Some(cause)) if !option.starts_with('-') => anyhow!("{cause}"),
                (_, Some(cause)) => anyhow!("Invalid {option} specification: {cause}"),
                _ => {
                    let text = error.to_string();
                    let lines = text
                        .trim_start_matches("error: ")
                        .lines()
                        .take_while(|line| !line.is_empty());
                    anyhow!("{}", lines.map(str::trim).collect::<Vec<_>>().join(" "))
                }
            }
        })
}
