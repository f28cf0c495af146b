//! What `uct-info` and `uct-perftest` share: a failure is one line and a non-zero status, and a warning one line.
//!
//! This library is no part of the API.
#![doc(hidden)]

mod ucx_variables;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

pub use ucx_variables::warn_of_ucx_variables;

/// Runs `main`, and reports its failure under the name of `program`. A bad command line has status 2.
pub fn run(program: &str, main: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    let Err(error) = main() else { return ExitCode::SUCCESS };
    match error.downcast_ref::<clap::Error>() {
        Some(help) if !help.use_stderr() => help.print().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
        Some(usage) => {
            note(program, format_args!("{} (see --help)", usage_problem(usage)));
            ExitCode::from(2)
        }
        None => {
            note(program, format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Writes one line to standard error.
pub fn note(program: &str, text: impl Display) {
    // There is nowhere left to report that this failed.
    let _ = writeln!(io::stderr(), "{program}: {}", printable(&text.to_string()));
}

/// What `error` says is wrong, without the usage summary.
pub fn usage_problem(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::trim).filter(|line| !line.is_empty());
    let lines = lines.take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    lines.filter(|line| !line.starts_with("tip: to pass")).collect::<Vec<_>>().join(" ")
}

/// `text` with nothing in it that breaks a line or steers a terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}
