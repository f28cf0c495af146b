//! Development tasks, run as `cargo xtask`. Each has a module of its own.

mod shell;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks of the uct workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {}

fn main() -> anyhow::Result<ExitCode> {
    match Task::parse() {}
}
