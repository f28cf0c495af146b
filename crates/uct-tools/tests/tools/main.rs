//! Runs the two programs as their users do.

mod batch;
mod command_line;
mod crowds;
mod harness;
mod hosts;
mod info;
mod launched;
mod measuring;
#[path = "../../../../tests/support/mpirun.rs"]
mod mpirun;
#[path = "../../../../tests/support/netns.rs"]
mod netns;
mod output;
mod processes;
mod server;
mod thread_safe;
mod ucx;
mod verify;
