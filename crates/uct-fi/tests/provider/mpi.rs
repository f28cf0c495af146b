//! `programs/mpi` under Open MPI, with all traffic on the provider.

use std::fs::File;
use std::process::Command;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use crate::mpirun::Cluster;
use crate::netns::CABLE;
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
fn a_job_goes_on_over_one_link_when_the_other_is_cut() {
    // Much more than handshakes and acknowledgements take.
    const MUCH: u64 = 1 << 20;
    let Some(cluster) = Cluster::of_two() else { return };
    let Some(mut job) = job(&cluster, 2, "repeat") else { return };
    // The job has two links of its own, since mpirun would not survive the loss of the one that it uses.
    let (hosts, [cut, spare], folder) = (cluster.hosts(), ["data0", "data1"], TempDir::new().unwrap());
    hosts[0].join(hosts[1], cut, ["10.1.0.1/24", "10.1.0.2/24"]);
    hosts[0].join(hosts[1], spare, ["10.2.0.1/24", "10.2.0.2/24"]);
    let stop = folder.path().join("stop");
    job.arg(&stop).env("UCT_NET_DEVICES", format!("{cut},{spare}"));

    let running = thread::spawn(move || succeed(&mut job));
    // mpirun's time limit bounds this.
    let carries = |link, bytes| {
        let goals = hosts.map(|host| (host, host.sent_by(link) + bytes));
        while !running.is_finished() && goals.iter().any(|(host, goal)| host.sent_by(link) < *goal) {
            thread::sleep(Duration::from_millis(10));
        }
        !running.is_finished()
    };
    let was_in_use = carries(cut, MUCH);
    hosts.iter().for_each(|host| host.drop_packets_on(cut));
    // More than can be in flight without the records that the cut has swallowed.
    let went_on = carries(spare, 16 * MUCH);
    File::create(stop).unwrap();

    let log = running.join().unwrap();
    assert!(was_in_use && went_on && log.matches("all is right").count() == 2, "{log}");
    assert!(hosts.iter().all(|host| host.sent_by(CABLE) < MUCH), "the job has used mpirun's link");
}

#[test]
fn a_rank_that_is_killed_fails_the_call_that_waits_for_it() {
    let Some(cluster) = Cluster::of_one() else { return };
    let Some(mut job) = job(&cluster, 2, "kill") else { return };
    let log = printed(&job.output().unwrap());
    assert!(log.contains("the receive has failed"), "{log}");
}
