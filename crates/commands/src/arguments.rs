//! Reads a command line as Slurm does: a later option replaces an earlier one, and a long one may
//! be cut short.

use std::ffi::OsString;

use anyhow::{Result, anyhow, bail};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command, Parser};

use crate::idle_options::{self, Treatment};
use crate::tell;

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

/// For a command's whole and final options. It warns of those that are only hints.
pub(crate) fn parse_aloud<T: Parser>(words: &[OsString]) -> Result<T> {
    let mut command = command::<T>();
    let matches = matches_of(&mut command, words)?;
    let name = command.get_name();
    for option in idle_options::given(name, &matches, Treatment::Hint) {
        tell(
            name,
            format_args!("warning: --{option} has no effect on this cluster"),
        );
    }
    Ok(T::from_arg_matches(&matches)?)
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
            .alias("usage")
            .action(ArgAction::Help)
            .help("Print this help"),
    );
    let name = command.get_name().to_owned();
    command
        .args(idle_options::arguments(&name))
        .version(env!("CARGO_PKG_VERSION"))
        .display_name("ebbtide")
        .max_term_width(100)
}

pub(crate) fn matches<T: Parser>(words: &[OsString]) -> Result<ArgMatches> {
    matches_of(&mut command::<T>(), words)
}

/// Several command lines are read faster by one `command`.
pub(crate) fn matches_of(command: &mut Command, words: &[OsString]) -> Result<ArgMatches> {
    let matches = read(command, &with_signs(command, words))?;
    let refused = idle_options::given(command.get_name(), &matches, Treatment::Refused).next();
    match refused {
        Some(option) => bail!("the option --{option} is not supported"),
        None => Ok(matches),
    }
}

/// Slurm takes `-K1` for `-K=1`, where a value may be left out. The words of the user's own command
/// stay as they are.
fn with_signs(command: &Command, words: &[OsString]) -> Vec<OsString> {
    let mut words = words.to_vec();
    let mut rest = words.iter_mut();
    while let Some(word) = rest.next()
        && let Some(option) = word.to_str().and_then(|own| own.strip_prefix('-'))
    {
        let mut arguments = command.get_arguments();
        let (argument, value) = match option.strip_prefix('-') {
            Some(name) => (arguments.find(|own| own.get_long() == Some(name)), ""),
            None => (
                arguments.find(|own| own.get_short() == option.chars().next()),
                option.get(1..).unwrap_or_default(),
            ),
        };
        match argument {
            Some(own) if own.is_require_equals_set() && !value.is_empty() => {
                *word = format!("-{}={}", &option[..1], value.trim_start_matches('=')).into();
            }
            Some(own) if own.is_require_equals_set() => {}
            Some(own) if own.get_action().takes_values() && value.is_empty() => _ = rest.next(),
            _ => {}
        }
    }
    words
}

fn read(command: &mut Command, words: &[OsString]) -> Result<ArgMatches> {
    command.try_get_matches_from_mut(words).map_err(|error| {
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

/// Splits a command line at each lone colon that stands where the command or the script would. `rest`
/// takes those words from the options of one component.
pub(crate) fn components<T: Parser>(
    words: Vec<OsString>,
    rest: fn(T) -> Vec<OsString>,
) -> Result<Vec<Vec<OsString>>> {
    let mut components = vec![words];
    loop {
        let last = components.last_mut().expect("there is always one");
        if !last.iter().any(|word| word == ":") {
            return Ok(components);
        }
        let rest = rest(parse(last)?);
        if rest.first().is_none_or(|word| word != ":") {
            return Ok(components);
        }
        last.truncate(last.len() - rest.len());
        components.push(rest[1..].into());
    }
}
