//! Development tasks, run as `cargo xtask`. Each has a module of its own.

mod bench;
mod bindings;
#[path = "../../tests/support/cargo.rs"]
mod cargo;
mod guest;
mod guest_tests;
#[path = "../../tests/support/netns.rs"]
mod netns;
mod shell;
mod soak;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks of the uct workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Bench(bench::Bench),
    BenchRails(bench::Rails),
    Bindings(bindings::Bindings),
    Guest(guest::Guest),
    GuestTests(guest_tests::GuestTests),
    Soak(soak::Soak),
}

fn main() -> anyhow::Result<ExitCode> {
    match Task::parse() {
        Task::Bench(task) => task.run(),
        Task::BenchRails(task) => task.run(),
        Task::Bindings(task) => task.run(),
        Task::Guest(task) => task.run(),
        Task::GuestTests(task) => task.run(),
        Task::Soak(task) => task.run(),
    }
}
