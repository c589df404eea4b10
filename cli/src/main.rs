//! The `weir` command.

use clap::Parser;

/// Tools for Weir's GPU memory pools.
#[derive(Parser)]
#[command(name = "weir", version, arg_required_else_help = true)]
struct Arguments {}

fn main() {
    Arguments::parse();
}
