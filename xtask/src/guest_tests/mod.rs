//! `cargo xtask guest-tests`: builds the suites on the host, then calls itself in the guest to run them.

mod runner;
mod suites;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use serde_json::Value;
use suites::{SUITES, Suite};

use crate::cargo::cargo;
use crate::guest::Machine;
use crate::shell::{output, workspace};

/// Run the tests that need a verbs device, huge pages or XPMEM, in one boot of the guest; a skipped test fails
#[derive(clap::Args)]
pub(crate) struct GuestTests {
    #[command(flatten)]
    machine: Machine,
    /// The suites to run [default: all but rails-conformance; those of xpmem only with --module]
    #[arg(value_name = "SUITE", value_parser = PossibleValuesParser::new(SUITES.iter().map(|suite| suite.name)))]
    suites: Vec<String>,
    /// In the guest: where the host has put the programs.
    #[arg(long, hide = true)]
    built: Option<PathBuf>,
}

impl GuestTests {
    pub(crate) fn of_xpmem(machine: Machine) -> Self {
        let suites = SUITES.iter().filter(|suite| suite.needs_xpmem()).map(|suite| suite.name.to_owned());
        Self { machine, suites: suites.collect(), built: None }
    }

    pub(crate) fn run(self) -> Result<ExitCode> {
        let lacks_xpmem = self.machine.modules.is_empty();
        if self.suites.is_empty() && lacks_xpmem {
            eprintln!("SKIPPED the suites of xpmem: they need the real driver, from --module FILE.ko");
        }
        let is_chosen = |suite: &&Suite| match self.suites[..] {
            [] => !(suite.is_long || (suite.needs_xpmem() && lacks_xpmem)),
            _ => self.suites.iter().any(|name| name == suite.name),
        };
        let suites: Vec<_> = SUITES.iter().filter(is_chosen).collect();
        if let Some(built) = &self.built {
            return runner::run(&suites, built);
        }
        // The guest runs copies, which a build on the host cannot replace under it.
        let xtask = env::current_exe()?;
        let built = tempfile::tempdir_in(xtask.parent().context("xtask is in no directory")?)?;
        let copy = built.path().join("xtask");
        fs::copy(xtask, &copy)?;
        for suite in &suites {
            build(suite, &built.path().join(suite.name))
                .with_context(|| format!("cannot build {}", suite.name))?;
        }
        let mut command = vec![copy.into(), "guest-tests".into(), "--built".into(), built.path().into()];
        command.extend(suites.iter().map(|suite| suite.name.into()));
        self.machine.run(&command)
    }
}

/// Copies the programs of `suite` into `directory`.
fn build(suite: &Suite, directory: &Path) -> Result<()> {
    let mut cargo = cargo();
    // The whole workspace selects the features of the usual test command, so that nothing is compiled twice.
    cargo.args(["test", "--workspace", "--no-run", "--message-format=json-render-diagnostics"]);
    cargo.args(suite.programs.iter().map(|program| program.selection()));
    fs::create_dir(directory)?;
    for line in output(cargo.current_dir(workspace()))?.lines() {
        let message: Value = serde_json::from_str(line)?;
        if let Some(program) = message["executable"].as_str().map(Path::new)
            && message["profile"]["test"] == suite.is_tests()
            && suite.programs.iter().any(|program| message["target"]["name"] == program.name())
        {
            fs::copy(program, directory.join(program.file_name().context("a program has no name")?))?;
        }
    }
    ensure!(directory.read_dir()?.next().is_some(), "cargo built no program");
    Ok(())
}
