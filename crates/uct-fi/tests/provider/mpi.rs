//! `programs/mpi` under Open MPI, with all traffic on the provider.

use std::process::Command;
use std::sync::LazyLock;

use crate::mpirun::Cluster;
use crate::program::{Program, on_provider, printed, succeed};

static PROGRAM: LazyLock<Program> =
    LazyLock::new(|| Program::build("mpi", "mpicc", ("mpi.h", "libopenmpi-dev"), &[]));

fn job(cluster: &Cluster, ranks: u32, case: &str) -> Option<Command> {
    let mut command = cluster.mpirun(ranks);
    command.args("--mca pml cm --mca mtl ofi --mca btl self --mca osc ^ucx,sm,rdma".split(' '));
    on_provider(&mut command).env("FI_LOG_LEVEL", "info");
    command
        .args("-x FI_PROVIDER_PATH -x FI_PROVIDER -x FI_LOG_LEVEL".split(' '))
        .arg(PROGRAM.path()?)
        .arg(case);
    Some(command)
}

fn exchange_on(cluster: Option<Cluster>, ranks: u32, transports: &[&str]) {
    let Some(mut job) = cluster.as_ref().and_then(|cluster| job(cluster, ranks, "exchange")) else { return };
    let log = succeed(&mut job);
    assert_eq!(log.matches("all is right").count(), ranks as usize, "{log}");
    assert!(transports.iter().all(|name| log.contains(&format!(" by {name} on "))), "{log}");
}

#[test]
fn three_ranks_on_one_host_get_right_results() {
    exchange_on(Cluster::of_one(), 3, &["self", "posix"]);
}

#[test]
fn four_ranks_on_two_hosts_get_right_results() {
    exchange_on(Cluster::of_two(), 4, &["posix", "tcp"]);
}

#[test]
fn a_rank_that_is_killed_fails_the_call_that_waits_for_it() {
    let Some(cluster) = Cluster::of_one() else { return };
    let Some(mut job) = job(&cluster, 2, "kill") else { return };
    let log = printed(&job.output().unwrap());
    assert!(log.contains("the receive has failed"), "{log}");
}
