//! Measures the latency, message rate and bandwidth of a transport.
//!
//! The `command` line becomes a list of jobs. The `client` leads each one and writes the `report`. The `server`
//! follows: it learns each job's `spec` over the `control` connection. Both run the same `work`.
//! A job of more than two ranks is a `crowd`.

mod client;
mod command;
mod control;
mod crowd;
mod host;
mod partner;
mod peer;
mod port;
mod ranks;
mod relay;
mod report;
mod server;
mod signals;
mod spec;
mod work;

use std::fmt::Display;
use std::process::ExitCode;

use command::Options;

const PROGRAM: &str = "uct-perftest";

fn main() -> ExitCode {
    uct_tools::run(PROGRAM, || {
        let options = Options::from_args()?;
        signals::keep_dead_children();
        if options.peer {
            return server::serve_parent(&options);
        } else if options.crowd {
            return crowd::serve_parent(&options);
        }
        uct_tools::warn_of_ucx_variables(PROGRAM);
        if let Some(job) = ranks::job(&options)? {
            ranks::run(job, &options)
        } else if options.is_server() {
            server::listen(&options)
        } else {
            client::run(&options, None)
        }
    })
}

fn note(text: impl Display) {
    uct_tools::note(PROGRAM, text);
}
