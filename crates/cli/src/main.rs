//! The `ebbtide` command: arguments and wiring only.

mod arguments;
mod demo;
#[cfg(target_os = "linux")]
mod doctor;
mod inspect;
mod learning;
#[cfg(target_os = "linux")]
mod live;
#[cfg(target_os = "linux")]
mod logging;
mod moving_in;
#[cfg(target_os = "linux")]
mod openadr;
mod output;
mod pack;
mod prices;
mod progress;
mod replay;
mod schedule;
#[cfg(target_os = "linux")]
mod serving;
#[cfg(target_os = "linux")]
mod statement;
#[cfg(target_os = "linux")]
mod steer;
mod tariff;
#[cfg(target_os = "linux")]
mod up;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use arguments::{Arguments, Command};
use output::exit_code;

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", feature = "openadr"))]
    ebbtide_openadr::choose_tls_provider();
    #[cfg(target_os = "linux")]
    if let Some(code) = live::run_directly(&std::env::args_os().collect::<Vec<_>>()) {
        return code;
    }
    let outcome = match Arguments::parse().command {
        Command::Replay(arguments) => replay::run(*arguments),
        Command::Demo(arguments) => demo::run(arguments),
        Command::Schedule(arguments) => schedule::run(&arguments),
        Command::Pack(arguments) => pack::run(&arguments),
        Command::Inspect(arguments) => inspect::run(&arguments),
        Command::Prices(command) => prices::run(command),
        Command::Tariff(command) => tariff::run(command),
        Command::MovingIn(command) => moving_in::run(command, Arguments::command()),
        Command::Learning(command) => learning::run(command),
        #[cfg(target_os = "linux")]
        Command::Live(command) => return live::exit_code(live::run(command)),
        #[cfg(target_os = "linux")]
        Command::Steer(command) => steer::run(*command),
    };
    exit_code(outcome)
}
