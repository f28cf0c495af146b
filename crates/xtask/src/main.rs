//! Development tasks, run as `cargo xtask`. Each has a module of its own.

mod bindings;
mod shell;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks of the uct workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Bindings(bindings::Bindings),
}

fn main() -> anyhow::Result<ExitCode> {
    match Task::parse() {
        Task::Bindings(task) => task.run(),
    }
}
