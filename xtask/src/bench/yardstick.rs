//! UCX's side of a duel: `benches/ucx_yardstick.c`, linked with an installed UCX.

use std::io::{BufRead, BufReader, Write};
use std::path::{self, Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::case::Case;
use crate::shell::{conda_prefix, run, workspace};

const UCX_VERSION: &str = "1.22.0";
const PROGRAM: &str = "ucx_yardstick";

/// The built program.
pub(super) struct Yardstick(TempDir);

impl Yardstick {
    /// Builds it for the UCX under `prefix`, or else for that of conda-forge.
    pub(super) fn build(prefix: Option<&Path>) -> Result<Self> {
        let prefix = path::absolute(prefix.map_or_else(install_ucx, |prefix| Ok(prefix.into()))?)?;
        ensure!(has_ucx(&prefix), "UCX is not installed under {}: it has no {HEADER}", prefix.display());
        let (directory, libraries) = (tempfile::tempdir()?, prefix.join("lib"));
        let mut cc = Command::new("cc");
        cc.args(["-O3", "-Wall", "-Wextra", "-Werror", "-isystem"]).arg(prefix.join("include"));
        cc.arg(workspace().join("benches/ucx_yardstick.c")).arg("-o").arg(directory.path().join(PROGRAM));
        cc.arg("-L").arg(&libraries).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&libraries);
        run(cc.args(["-lucp", "-luct", "-lucs", "-lucm"]))
            .with_context(|| format!("cannot build the yardstick, which is written for UCX {UCX_VERSION}"))?;
        Ok(Self(directory))
    }

    pub(super) fn start(&self, case: &Case) -> Result<Session> {
        let mut command = Command::new(self.0.path().join(PROGRAM));
        // Between two processes of one host, that is what `auto` chooses.
        let transport = if case.transport == "auto" { "posix" } else { &case.transport };
        command.args([&case.test, transport, &case.size.to_string()]);
        command.args(case.flags.iter().filter(|flag| *flag == "--fresh"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().context("cannot start the yardstick")?;
        Ok(Session { lines: BufReader::new(child.stdout.take().expect("it was piped")), child })
    }
}

/// The program, waiting to run one case any number of times.
pub(super) struct Session {
    child: Child,
    lines: BufReader<ChildStdout>,
}

impl Session {
    /// Runs the case once, and returns the line of JSON with its result.
    pub(super) fn run(&mut self, iterations: u64) -> Result<String> {
        let input = self.child.stdin.as_mut().expect("it was piped");
        writeln!(input, "{iterations}").context("the yardstick has ended")?;
        for line in (&mut self.lines).lines() {
            match line? {
                result if result.starts_with('{') => return Ok(result),
                // UCX logs to standard output.
                warning => eprintln!("{warning}"),
            }
        }
        bail!("the yardstick failed")
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _ = self.child.wait();
    }
}

const HEADER: &str = "include/uct/api/uct.h";

fn has_ucx(prefix: &Path) -> bool {
    prefix.join(HEADER).exists()
}

fn install_ucx() -> Result<PathBuf> {
    conda_prefix(&format!("ucx-{UCX_VERSION}"), &[&format!("ucx={UCX_VERSION}")], HEADER)
        .context("cannot install UCX; --ucx PREFIX names an installed one")
}
