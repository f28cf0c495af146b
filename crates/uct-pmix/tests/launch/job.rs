//! The calls of a job. Each test starts itself again as the ranks.

use std::time::Duration;
use std::{env, thread};

use uct::{Event, Iface, IfaceExt, SetupError, Transport, Tx, Worker};
use uct_pmix::{Job, Peers};

use crate::mpirun::Cluster;
use crate::succeed;

const RANKS: u32 = 4;

/// Runs `body` in each rank of a job on one host, and of one on two.
fn in_each_rank(body: impl FnOnce(&Job)) {
    const PASSED: &str = "this rank has passed";
    if env::var_os("PMIX_RANK").is_some() {
        let job = Job::join().unwrap();
        assert!(job.is_launched() && job.size() == RANKS);
        assert_eq!(job.rank().to_string(), env::var("OMPI_COMM_WORLD_RANK").unwrap());
        body(&job);
        job.barrier().unwrap();
        return println!("{PASSED}");
    }
    for cluster in [Cluster::of_one(), Cluster::of_two()].into_iter().flatten() {
        let mut command = cluster.mpirun(RANKS);
        command.arg(env::current_exe().unwrap()).args([
            "--exact",
            "--nocapture",
            thread::current().name().unwrap(),
        ]);
        assert_eq!(succeed(&mut command).matches(PASSED).count(), RANKS as usize);
    }
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T, SetupError>, words: &str) {
    let why = outcome.unwrap_err().to_string();
    assert!(why.contains(words), "{why}");
}

fn trade_values(job: &Job) {
    let value = |rank: u32, len: u32| (0..len).map(|index| (index + rank) as u8).collect::<Vec<_>>();
    // Each round comes after the lookups of the last, which may have filled a cache.
    for len in [0, 1, 300, 64 << 10] {
        let key = format!("{len:0255}");
        job.publish(&key, &value(job.rank(), len)).unwrap();
        job.barrier().unwrap();
        (0..job.size()).for_each(|rank| assert!(job.lookup(rank, &key).unwrap() == value(rank, len)));
    }
}

fn make_mistakes(job: &Job) {
    job.publish("once", b"first").unwrap();
    refused(job.publish("once", b"second"), "published it before");
    refused(job.publish("long", &[0; (64 << 10) + 1]), "limit of 65536");
    refused(job.publish(&"k".repeat(256), b""), "limit of 255");
    refused(job.publish("a\0b", b""), "NUL");
    job.barrier().unwrap();
    (0..job.size()).for_each(|rank| assert_eq!(job.lookup(rank, "once").unwrap(), b"first"));
    refused(job.lookup((job.rank() + 1) % job.size(), "absent"), "publish it before a barrier");
    for rank in [job.size(), u32::MAX - 1, u32::MAX] {
        refused(job.lookup(rank, "once"), "the last rank is");
    }
}

#[test]
fn a_job_of_one_keeps_the_same_rules() {
    let job = Job::join().unwrap();
    assert_eq!((job.is_launched(), job.rank(), job.size()), (false, 0, 1));
    trade_values(&job);
    make_mistakes(&job);
}

#[test]
fn every_rank_sees_every_value() {
    in_each_rank(trade_values);
}

#[test]
fn mistakes_are_errors() {
    in_each_rank(|job| {
        make_mistakes(job);
        refused(Job::join(), "only once");
    });
}

/// The others wait for rank 0's answer, which it gives only from inside the barrier.
#[test]
fn only_ranks_that_talk_are_connected() {
    in_each_rank(|job| {
        let mut worker = Worker::open(None, &uct::settings_from_env().unwrap()).unwrap();
        let mut peers = Peers::exchange(job, "star", worker.address()).unwrap();
        let mut connected = Vec::new();
        let mut note = |event: &Event<'_>| {
            if let Event::Connected(ep) = event {
                connected.push(*ep);
            }
        };
        if job.rank() > 0 {
            let hub = peers.ep(0, |address| worker.connect(address)).unwrap();
            assert_eq!(peers.ep(0, |_| panic!("it connected again")).unwrap(), hub);
            worker
                .retry(|worker| worker.am_short(hub, 1, &[job.rank() as u8]), |_, event| note(&event))
                .unwrap();
        }
        let mut heard = Vec::new();
        let mut step = |worker: &mut Worker| {
            worker.wait(Some(Duration::from_millis(2))).unwrap();
            worker.progress(|tx, event| {
                note(&event);
                if let Event::Message(message) = event {
                    heard.push((message.ep, u32::from(message.payload.to_vec()[0])));
                    if job.rank() == 0 {
                        tx.am_short(message.ep, 1, &[0]).unwrap();
                    }
                }
            });
            heard.len()
        };
        while job.rank() > 0 && step(&mut worker) == 0 {}
        job.barrier_with(|| _ = step(&mut worker)).unwrap();

        let expected = if job.rank() == 0 { RANKS as usize - 1 } else { 1 };
        assert_eq!([connected.len(), heard.len()], [expected; 2]);
        for (ep, rank) in heard {
            assert_eq!(peers.ep(rank, |address| worker.connect(address)).unwrap(), ep);
            assert_eq!(peers.rank(ep), Some(rank));
        }
        // No worker goes while another rank still looks at its endpoints.
        job.barrier().unwrap();
    });
}

#[test]
fn a_forgotten_rank_connects_anew() {
    let (job, mut iface) = (Job::join().unwrap(), uct::open("self").unwrap());
    let mut peers = Peers::exchange(&job, "self", iface.address()).unwrap();
    let ep = peers.ep(0, |address| iface.connect(address)).unwrap();
    assert_eq!([peers.rank(ep), peers.forget(ep), peers.rank(ep)], [Some(0), Some(0), None]);
    refused(peers.ep(0, |_| Err(uct::Error::Denied)), "connect to rank 0");
    refused(peers.ep(1, |address| iface.connect(address)), "the last rank is 0");
}
