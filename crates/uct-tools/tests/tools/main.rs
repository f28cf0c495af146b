//! Runs the two programs as their users do.

mod batch;
mod command_line;
mod harness;
mod info;
mod measuring;
mod output;
mod processes;
mod server;
mod verify;
