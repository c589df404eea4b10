//! The `weir` command.

mod broken_pipe;
mod doctor;
mod gpu;
mod input;
mod log;
mod pool_arguments;
mod profile;
mod progress;
mod pytorch;
mod replay;
mod report;
mod run;
mod stacks;
mod units;

use std::process::ExitCode;

use clap::Parser;

/// Tools for Weir's GPU memory pools.
#[derive(Parser)]
#[command(name = "weir", version)]
enum Command {
    /// Run any CUDA program on Weir's pools, with no change and no rebuild.
    Run(run::Arguments),
    /// Run an allocation log or a PyTorch snapshot through Weir's pool, and report memory and time.
    Replay(replay::Arguments),
    /// Write one HTML page about a log, a PyTorch snapshot or a pool's snapshot.
    Report(report::Arguments),
    /// Say what this machine's driver supports, and what Weir will use.
    Doctor,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(arguments) => run::run(&arguments),
        Command::Replay(arguments) => replay::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Report(arguments) => report::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Doctor => doctor::run().map(|()| ExitCode::SUCCESS),
    };
    match outcome {
        Ok(status) => status,
        Err(error) => {
            eprintln!("weir: {error:#}");
            ExitCode::FAILURE
        }
    }
}
