//! `cargo xtask guest`: a throw-away virtual machine with a verbs device and huge pages.

mod apt;
mod initrd;
mod kernel;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use kernel::Kernel;

use crate::guest_tests::GuestTests;

const PACKAGES: &[&str] = &[
    "qemu-system-x86",
    "busybox-static",
    "cpio",
    "kmod",
    "xz-utils",
    "iproute2",
    "ibverbs-providers",
    "ibverbs-utils",
];

/// As `timeout` has it.
const UNFINISHED: u8 = 124;

/// Run a command as root in a QEMU guest that has a soft-RoCE device (rxe0) and huge pages
///
/// The guest has no network card. It sees this machine's files read-only, so build first; it can write to /run
/// (its TMPDIR) and /dev/shm. Of the environment only PATH and LD_LIBRARY_PATH are passed on: use
/// `env NAME=VALUE COMMAND`.
///
/// The exit status is the command's, or 124 if the guest did not finish. Missing Debian packages are installed,
/// and the kernel is kept in ~/.cache/uct-guest.
#[derive(clap::Args)]
pub(crate) struct Guest {
    #[command(flatten)]
    machine: Machine,
    /// The program and its arguments [default with --module: the XPMEM tests]
    #[arg(required_unless_present = "modules", trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub(crate) struct Machine {
    /// A further module to load, such as XPMEM's, built for the guest's kernel; can be repeated
    #[arg(long = "module", value_name = "FILE.ko")]
    pub(crate) modules: Vec<PathBuf>,
    /// The Debian meta-package of the kernel
    #[arg(long, value_name = "PACKAGE", default_value = "linux-image-amd64")]
    kernel: String,
    /// The guest's memory
    #[arg(long, value_name = "MIB", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(512..))]
    memory: u32,
    /// End the guest after this time
    #[arg(long, value_name = "SECONDS", default_value_t = 1800, value_parser = clap::value_parser!(u32).range(1..))]
    time_limit: u32,
}

impl Guest {
    pub(crate) fn run(self) -> Result<ExitCode> {
        if self.command.is_empty() {
            return GuestTests::of_xpmem(self.machine).run();
        }
        self.machine.run(&self.command)
    }
}

impl Machine {
    /// Boots, runs `command` in the current directory, and returns its status.
    pub(crate) fn run(&self, command: &[OsString]) -> Result<ExitCode> {
        ensure!(
            cfg!(target_arch = "x86_64"),
            "the guest runs this machine's programs, and emulates only x86-64"
        );
        for module in &self.modules {
            ensure!(module.is_file(), "the module {module:?} is not a file");
        }
        apt::install(PACKAGES)?;
        let kernel = Kernel::get(&self.kernel)?;
        let scratch = tempfile::tempdir()?;
        initrd::build(scratch.path(), &[kernel.modules()?, self.modules.clone()].concat(), &job(command)?)?;

        let ending = self.emulate(&kernel, scratch.path())?;
        let console = fs::read(scratch.path().join("console")).unwrap_or_default();
        let console = String::from_utf8_lossy(&console);
        Ok(ExitCode::from(reported_status(&console).unwrap_or_else(|| {
            let lines: Vec<_> = console.lines().collect();
            let last_lines = lines[lines.len().saturating_sub(30)..].join("\n");
            eprintln!("the guest did not finish: {ending}. Its console ends with:\n{last_lines}");
            UNFINISHED
        })))
    }

    /// Says how the emulator ended.
    fn emulate(&self, kernel: &Kernel, scratch: &Path) -> Result<String> {
        let mut qemu = Command::new("qemu-system-x86_64")
            .args(["-accel", "tcg,thread=multi", "-cpu", "max", "-smp", "2", "-m", &self.memory.to_string()])
            .args(["-display", "none", "-monitor", "none", "-nic", "none", "-no-reboot"])
            .args(["-serial", "file:console", "-serial", "stdio"])
            .args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"])
            .args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"])
            .args(["-initrd", initrd::FILE, "-kernel"])
            .arg(kernel.image())
            .current_dir(scratch)
            .stdin(Stdio::null())
            .spawn()
            .context("cannot start qemu-system-x86_64")?;
        let deadline = Instant::now() + Duration::from_secs(self.time_limit.into());
        while Instant::now() < deadline {
            match qemu.try_wait()? {
                Some(status) => return Ok(format!("QEMU ended early ({status})")),
                None => thread::sleep(Duration::from_millis(100)),
            }
        }
        qemu.kill()?;
        qemu.wait()?;
        Ok(format!("it reached the --time-limit of {} s", self.time_limit))
    }
}

/// What `job.sh` reads.
fn job(command: &[OsString]) -> Result<Vec<OsString>> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let libraries = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    Ok([&[path, libraries, env::current_dir()?.into()], command].concat())
}

fn reported_status(console: &str) -> Option<u8> {
    let (_, rest) = console.rsplit_once("guest-exit-status ")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reported_status_counts() {
        assert_eq!(reported_status("[ 1.0] rxe\r\nguest-exit-status 101[ 2.0] reboot\r\n"), Some(101));
        assert_eq!(reported_status("guest-exit-status "), None);
        assert_eq!(reported_status("Kernel panic"), None);
    }
}
