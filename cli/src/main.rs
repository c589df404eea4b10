//! The `weir` command.

mod doctor;
mod gpu;
mod input;
mod log;
mod pool_arguments;
mod progress;
mod replay;
mod report;

use std::process::ExitCode;

use clap::Parser;

/// Tools for Weir's GPU memory pools.
#[derive(Parser)]
#[command(name = "weir", version)]
enum Command {
    /// Run an allocation log through Weir's device pool, and report memory and time.
    Replay(replay::Arguments),
    /// Write one HTML page about a log or a pool's snapshot.
    Report(report::Arguments),
    /// Say what this machine's driver supports, and what Weir will use.
    Doctor,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Replay(arguments) => replay::run(&arguments),
        Command::Report(arguments) => report::run(&arguments),
        Command::Doctor => doctor::run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("weir: {error:#}");
            ExitCode::FAILURE
        }
    }
}
