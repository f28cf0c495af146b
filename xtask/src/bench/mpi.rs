//! One MPI program under Open MPI, on the provider and on Open MPI's other ways through one host.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::case::Case;
use super::duel::{Effort, Outcome};
use super::perftest::build_release;
use crate::shell::{conda_prefix, output, run, workspace};

pub(super) const PACKAGES: &[&str] = &["openmpi=5.0.11", "libfabric=2.6.0", "ucx=1.22.0"];
const OURS: &str = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include uct";
const RIVALS: [(&str, &str); 3] = [
    ("UCX", "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"),
    ("`sm`", "--mca pml ob1 --mca btl self,sm"),
    ("`sm` without CMA", "--mca pml ob1 --mca btl self,sm --mca smsc ^cma"),
];
const PLACEMENT: &str = "--allow-run-as-root --timeout 120 -n 2 --map-by :hwtcpus --bind-to hwthread";

/// For each case, the outcome against the rival that is best at it.
pub(super) fn duel(cases: &[Case], effort: Effort) -> Result<Vec<Outcome>> {
    let prefix = conda_prefix("openmpi-5.0.11", PACKAGES, "bin/mpirun")?;
    let (folder, provider) = (tempfile::tempdir()?, build_release("uct-fi", "--lib")?);
    let program = folder.path().join("mpi_yardstick");
    compile(&prefix, &program)?;
    let time = |side: &str| -> Result<Vec<f64>> {
        let mut mpirun = Command::new(prefix.join("bin/mpirun"));
        mpirun.args(PLACEMENT.split(' ')).args(side.split(' ')).arg(&program);
        mpirun.arg(effort.run.as_millis().to_string());
        mpirun.args(cases.iter().map(|case| format!("{}:{}", case.test, case.size)));
        mpirun.env("FI_PROVIDER_PATH", provider.parent().context("the library has no folder")?);
        let times: Vec<f64> = output(mpirun.stdin(Stdio::null()))?.lines().flat_map(str::parse).collect();
        ensure!(times.len() == cases.len(), "a run with {side} gave {} times", times.len());
        Ok(times)
    };
    // By side, round and case. Ours runs between the others.
    let sides = [RIVALS[0].1, OURS, RIVALS[1].1, RIVALS[2].1];
    let mut times = sides.map(|_| Vec::new());
    for round in 0..effort.rounds {
        for side in if round % 2 == 0 { [0, 1, 2, 3] } else { [2, 3, 1, 0] } {
            times[side].push(time(sides[side])?);
        }
    }
    let outcome = |(place, case): (usize, &Case)| {
        let of = |side: usize| times[side].iter().map(|round| round[place]).collect();
        let against = |(side, (rival, _)): (usize, (&str, _))| Outcome::new(case, [of(1), of(side)], rival);
        let outcomes = [0, 2, 3].into_iter().zip(RIVALS).map(against);
        outcomes.min_by(|a, b| a.ratio.total_cmp(&b.ratio)).expect("there are rivals")
    };
    Ok(cases.iter().enumerate().map(outcome).inspect(|outcome| println!("{outcome}")).collect())
}

fn compile(prefix: &Path, program: &Path) -> Result<()> {
    let (mut cc, libraries) = (Command::new("cc"), prefix.join("lib"));
    cc.args(["-O3", "-Wall", "-Wextra", "-Werror", "-isystem"]).arg(prefix.join("include"));
    cc.arg(workspace().join("benches/mpi_yardstick.c")).arg("-o").arg(program);
    run(cc.arg("-L").arg(&libraries).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&libraries).arg("-lmpi"))
}
