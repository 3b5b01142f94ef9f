//! The `ebbtide` command: arguments and wiring only.

mod arguments;
mod demo;
mod inspect;
mod output;
mod pack;
mod progress;
mod replay;
mod schedule;

use std::process::ExitCode;

use clap::Parser;

use arguments::{Arguments, Command};

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Replay(arguments) => replay::run(*arguments),
        Command::Demo(arguments) => demo::run(arguments),
        Command::Schedule(arguments) => schedule::run(&arguments),
        Command::Pack(arguments) => pack::run(&arguments),
        Command::Inspect(arguments) => inspect::run(&arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::tell(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
