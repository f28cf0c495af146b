//! Builds and runs `uct-soak`, which is a crate of its own so that xtask does not depend on the library.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cargo::cargo;
use crate::shell::{output, workspace};

/// Exchanges checked traffic among processes that are killed, stopped and restarted, or whose links are cut.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Soak {
    /// Passed on; `--help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<OsString>,
}

impl Soak {
    pub(crate) fn run(self) -> Result<ExitCode> {
        // Naming its test selects the features of `cargo test --workspace`, so that nothing is compiled twice.
        let build = "test --no-run --workspace --test soak --message-format=json-render-diagnostics";
        let messages = output(cargo().current_dir(workspace()).args(build.split(' ')))?;
        let program = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|message| message["target"]["name"] == "uct-soak")
            .find_map(|message| message["executable"].as_str().map(str::to_owned))
            .context("cargo built no uct-soak")?;
        Err(Command::new(program).args(self.options).exec()).context("cannot start uct-soak")
    }
}
