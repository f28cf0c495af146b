//! The example, which checks its own sums.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::cargo::cargo;
use crate::mpirun::Cluster;
use crate::succeed;

/// Goes through cargo, so that a run of this test alone never meets a stale example.
static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let mut build = cargo();
    // The workspace selects the features of the usual test command, so that nothing is compiled twice.
    build.args(["build", "--workspace", "--offline", "--message-format=json", "--example", "allreduce"]);
    let said = succeed(build.current_dir(env!("CARGO_MANIFEST_DIR")));
    let program = |line| Some(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?.to_owned());
    said.lines().find_map(program).unwrap()
});

fn alone() -> Command {
    let mut command = Command::new("timeout");
    command.args(["50", &PROGRAM]).env("UCT_NET_DEVICES", "lo");
    command
}

/// Asserts that each rank had the right sums, and reached the next one by its entry in `ways`.
#[track_caller]
fn reduce(cluster: &Cluster, len: usize, ways: &[&str]) {
    let said = succeed(cluster.mpirun(ways.len() as u32).args([&PROGRAM, &len.to_string()]));
    let mut lines: Vec<_> = said.lines().collect();
    lines.sort_unstable();
    let line = |(rank, way)| format!("rank {rank} of {}: {len} sums are right, sent by {way}", ways.len());
    assert_eq!(lines, ways.iter().enumerate().map(line).collect::<Vec<_>>());
}

#[track_caller]
fn fails_with(command: &mut Command, words: &str) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && output.stdout.is_empty() && said.contains(words),
        "{output:?}"
    );
}

#[test]
fn alone_it_is_a_job_of_one() {
    let line = "rank 0 of 1: 1000000 sums are right, alone\n";
    assert_eq!(succeed(&mut alone()), line);
    // As in a batch script, and in a step of one task.
    assert_eq!(succeed(alone().env("SLURM_NTASKS", "4")), line);
    assert_eq!(succeed(alone().env("SLURM_STEP_NUM_TASKS", "1")), line);
}

#[test]
fn eight_ranks_share_memory() {
    let Some(cluster) = Cluster::of_one() else { return };
    reduce(&cluster, 1_000_000, &["posix"; 8]);
}

#[test]
fn chunks_may_be_uneven_or_empty() {
    let Some(cluster) = Cluster::of_one() else { return };
    for (ranks, len) in [(2, 100_001), (3, 100_001), (5, 3), (3, 0)] {
        reduce(&cluster, len, &vec!["posix"; ranks]);
    }
}

#[test]
fn two_hosts_use_shared_memory_inside_and_tcp_between() {
    let Some(cluster) = Cluster::of_two() else { return };
    reduce(&cluster, 1_000_003, &["posix", "posix", "tcp", "posix", "posix", "tcp"]);
}

#[test]
fn a_rank_that_fails_ends_the_job() {
    let Some(cluster) = Cluster::of_one() else { return };
    let output =
        cluster.mpirun(2).args([&PROGRAM, "1000", ":", "-n", "1", &PROGRAM, "500"]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("allreduce: "), "{output:?}");
}

#[test]
fn a_launcher_without_pmix_is_an_error() {
    for name in ["SLURM_STEP_NUM_TASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"] {
        fails_with(alone().env(name, "4"), &format!("{name} is 4, but the launcher offers no PMIx"));
    }
}

#[test]
fn a_library_that_does_not_load_is_an_error() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("libpmix.so.2"), "").unwrap();
    fails_with(
        alone().env("PMIX_RANK", "0").env("LD_LIBRARY_PATH", folder.path()),
        "cannot load libpmix.so.2",
    );
}

#[test]
fn a_launcher_that_has_gone_is_an_error() {
    let Some(cluster) = Cluster::of_one() else { return };
    let environment = succeed(cluster.mpirun(1).arg("env"));
    let stale =
        environment.lines().filter(|line| line.starts_with("PMIX_")).filter_map(|it| it.split_once('='));
    fails_with(cluster.confine(alone().envs(stale)), "cannot reach the launcher's PMIx server");
}
