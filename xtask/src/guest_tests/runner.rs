//! The part that runs in the guest.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::Result;

use super::suites::{ENVIRONMENT, Suite};

/// Runs the programs in each suite's directory under `built`, and ends with a summary.
pub(super) fn run(suites: &[&Suite], built: &Path) -> Result<ExitCode> {
    let (mut summary, mut status) = (Vec::new(), ExitCode::SUCCESS);
    for suite in suites {
        let (start, mut outcome) = (Instant::now(), Outcome::default());
        for program in built.join(suite.name).read_dir()? {
            let program = program?.path();
            for arguments in suite.runs {
                outcome.run(suite, &program, arguments)?;
            }
        }
        if outcome.passed == 0 && outcome.faults.is_empty() {
            outcome.faults.push("no test ran".to_owned());
        }
        let verdict = if outcome.faults.is_empty() { "ok" } else { "FAILED" };
        let (passed, seconds) = (outcome.passed, start.elapsed().as_secs());
        summary.push(format!("{}: {verdict}, {passed} passed in {seconds} s", suite.name));
        summary.extend(outcome.faults.iter().map(|fault| format!("    {fault}")));
        summary.extend(outcome.excused.iter().map(|skip| format!("    allowed: {skip}")));
        summary.extend(suite.left_out.iter().map(|(test, why)| format!("    left out {test}: {why}")));
        if !outcome.faults.is_empty() {
            status = ExitCode::FAILURE;
        }
    }
    println!("\n{}", summary.join("\n"));
    Ok(status)
}

#[derive(Default)]
struct Outcome {
    passed: usize,
    faults: Vec<String>,
    excused: Vec<String>,
}

impl Outcome {
    fn run(&mut self, suite: &Suite, program: &Path, arguments: &str) -> Result<()> {
        let title = format!("{} {arguments}", program.file_name().unwrap_or_default().display());
        println!("--> {title}");
        let (reader, writer) = io::pipe()?;
        let mut child = Command::new(program)
            .args(arguments.split_whitespace())
            .args(suite.left_out.iter().flat_map(|(test, _)| ["--skip", test]))
            // Otherwise a skip that is printed with `eprintln!` would stay unseen.
            .args(suite.is_tests().then_some("--nocapture"))
            .envs(ENVIRONMENT)
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        for line in BufReader::new(reader).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            println!("{line}");
            self.note(suite, line);
        }
        match child.wait()? {
            status if status.success() => self.passed += usize::from(!suite.is_tests()),
            status => self.faults.push(format!("{title}: {status}")),
        }
        Ok(())
    }

    fn note(&mut self, suite: &Suite, line: String) {
        if let Some((_, counts)) = line.strip_prefix("test result: ").and_then(|rest| rest.split_once(". ")) {
            self.passed += counts.split(' ').next().and_then(|passed| passed.parse().ok()).unwrap_or(0);
        } else if line.contains("SKIPPED") || line.contains("skipped: ") {
            let is_allowed = suite.may_skip.iter().any(|reason| line.contains(reason));
            if is_allowed { self.excused.push(line) } else { self.faults.push(line) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skip_is_a_fault_unless_its_reason_is_listed() {
        let suite = Suite {
            name: "",
            programs: &[],
            runs: &[],
            left_out: &[],
            may_skip: &["rc lacks"],
            is_long: false,
        };
        let lines = [
            "test a ... SKIPPED a: there is no verbs device",
            "skipped: no huge page is free",
            "SKIPPED b: it needs a pointer, which rc lacks",
            "test pages_are_skipped_when_off ... ok",
            "test result: ok. 4 passed; 0 failed",
        ];
        let mut outcome = Outcome::default();
        lines.iter().for_each(|&line| outcome.note(&suite, line.to_owned()));
        assert_eq!(outcome.faults, lines[..2]);
        assert_eq!((outcome.excused.len(), outcome.passed), (1, 4));
    }
}
