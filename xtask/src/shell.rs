//! Running other programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The root of the workspace.
pub(crate) fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

/// The directory for what the user's programs download.
pub(crate) fn user_cache() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    chosen.or_else(|| Some(env::home_dir()?.join(".cache"))).context("HOME is not set")
}

/// The folder `name` in the user's cache, with `packages` from conda-forge. They are installed unless it has the file `sign`.
pub(crate) fn conda_prefix(name: &str, packages: &[&str], sign: &str) -> Result<PathBuf> {
    let prefix = user_cache()?.join(name);
    if !prefix.join(sign).exists() {
        eprintln!("installing {} in {}", packages.join(", "), prefix.display());
        let mut micromamba = Command::new("micromamba");
        output(micromamba.args(["create", "-qy", "-c", "conda-forge", "-p"]).arg(&prefix).args(packages))?;
    }
    Ok(prefix)
}

/// Runs `command`, which must succeed.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}

/// Runs `command`, which must succeed, and returns what it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{command:?} failed ({})", output.status);
    String::from_utf8(output.stdout).with_context(|| format!("{command:?} printed no UTF-8"))
}
