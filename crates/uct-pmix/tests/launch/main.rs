//! Jobs of real processes, alone and under `mpirun`.

mod allreduce;
#[path = "../../../../tests/support/cargo.rs"]
mod cargo;
mod job;
#[path = "../../../../tests/support/mpirun.rs"]
mod mpirun;
#[path = "../../../../tests/support/netns.rs"]
mod netns;

use std::process::Command;

/// Runs `command` to a good end, and returns what it printed.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    out
}
