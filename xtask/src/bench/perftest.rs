//! Our side of a duel.

use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::case::Case;
use crate::cargo::cargo;
use crate::shell::{output, workspace};

/// Builds one `target` of a package for release, and returns where it is.
pub(super) fn build_release(package: &str, target: &str) -> Result<PathBuf> {
    let mut cargo = cargo();
    cargo.args(["build", "--release", "-p", package, target, "--message-format=json-render-diagnostics"]);
    let messages = output(cargo.current_dir(workspace()))?;
    let file = |line| Some(serde_json::from_str::<Value>(line).ok()?["filenames"][0].as_str()?.into());
    messages.lines().rev().find_map(file).context("cargo built nothing")
}

/// The `uct-perftest` that was `chosen`, or else a release build of the checkout.
pub(super) fn program(chosen: Option<PathBuf>) -> Result<PathBuf> {
    let program =
        path::absolute(chosen.map_or_else(|| build_release("uct-tools", "--bin=uct-perftest"), Ok)?)?;
    ensure!(program.is_file(), "{} is not a program", program.display());
    Ok(program)
}

/// A command that ends `program` if it hangs.
pub(super) fn limited(program: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "60"]).arg(program);
    command
}

/// Runs `case` once, and returns the line of JSON with its result.
pub(super) fn run(program: &Path, case: &Case, iterations: u64) -> Result<String> {
    let mut command = limited(program);
    command.args(["--local", "--json", "-t", &case.test]);
    if !case.transport.is_empty() {
        command.args(["-x", &case.transport]);
    }
    command.args(["-s", &case.size.to_string(), "-n", &iterations.to_string()]);
    let (settings, flags): (Vec<_>, Vec<_>) = case.flags.iter().partition(|flag| flag.starts_with("UCT_"));
    command.args(flags).envs(settings.iter().filter_map(|setting| setting.split_once('=')));
    Ok(output(&mut command)?.lines().last().unwrap_or_default().to_owned())
}
