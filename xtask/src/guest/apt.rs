//! Debian's packages.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{output, run};

/// Installs those of `packages` that are missing, or says how to.
pub(super) fn install(packages: &[&str]) -> Result<()> {
    let mut missing = Vec::new();
    for &package in packages {
        let status = Command::new("dpkg-query").args(["-W", "-f=${db:Status-Status} ", package]).output();
        let status =
            status.with_context(|| format!("the guest needs Debian, with {}", packages.join(", ")))?;
        if !String::from_utf8_lossy(&status.stdout).split(' ').any(|word| word == "installed") {
            missing.push(package);
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("installing {}", missing.join(", "));
    update()
        .and_then(|()| run(as_root().args(["install", "-y", "--no-install-recommends"]).args(&missing)))
        .with_context(|| format!("packages are missing; as root, run: apt-get install {}", missing.join(" ")))
}

/// Unpacks the kernel that the package `meta` stands for into `directory`, and installs nothing.
pub(super) fn unpack_kernel(meta: &str, directory: &Path) -> Result<()> {
    if let Err(error) = update() {
        eprintln!("going on with the package lists as they are: {error:#}");
    }
    let depends = output(Command::new("apt-cache").args(["depends", meta]).env("LC_ALL", "C"))?;
    let mut names = depends.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    let image = names.find(|name| name.starts_with("linux-image-"));
    let image = image.with_context(|| format!("{meta} is not the meta-package of a kernel"))?;
    eprintln!("downloading {image}");
    let download = tempfile::tempdir_in(directory)?;
    run(Command::new("apt-get").args(["download", "-qq", image]).current_dir(&download))?;
    let archive = download.path().read_dir()?.next().context("apt-get downloaded nothing")??;
    run(Command::new("dpkg").arg("-x").arg(archive.path()).arg(directory))
}

fn update() -> Result<()> {
    run(as_root().arg("update"))
}

/// `apt-get`, which never stops to ask for a password.
fn as_root() -> Command {
    let sudo: &[_] = if rustix::process::geteuid().is_root() { &[] } else { &["sudo", "-n"] };
    let mut command = Command::new("env");
    command.args(sudo).args(["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    // Standard output belongs to the guest's command.
    command.stdout(std::io::stderr());
    command
}
