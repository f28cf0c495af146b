//! Development tasks, run as `cargo xtask`. Each has a module of its own.

mod bindings;
mod guest;
mod guest_tests;
mod shell;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks of the uct workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Bindings(bindings::Bindings),
    Guest(guest::Guest),
    GuestTests(guest_tests::GuestTests),
}

fn main() -> anyhow::Result<ExitCode> {
    match Task::parse() {
        Task::Bindings(task) => task.run(),
        Task::Guest(task) => task.run(),
        Task::GuestTests(task) => task.run(),
    }
}
