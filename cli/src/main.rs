//! The `weir` command.

mod doctor;
mod gpu;
mod log;
mod progress;
mod replay;

use std::process::ExitCode;

use clap::Parser;

/// Tools for Weir's GPU memory pools.
#[derive(Parser)]
#[command(name = "weir", version)]
enum Command {
    /// Run an allocation log through Weir's device pool, and report memory and time.
    Replay(replay::Arguments),
    /// Say what this machine's driver supports, and what Weir will use.
    Doctor,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Replay(arguments) => replay::run(&arguments),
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
