//! Barriers under Slurm.

mod slurm;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use self::slurm::{RANKS, step};
use crate::Job;
use crate::client::Client;

const TIME_LIMIT: Duration = Duration::from_secs(30);
const LATE: u32 = RANKS - 1;

/// Runs `body` in each rank of a step whose server has that `version`.
fn in_each_rank<const STEP: usize>(version: &'static str, body: fn(&Job)) {
    let (done, ended) = mpsc::channel();
    for rank in 0..RANKS {
        let (done, client) = (done.clone(), Client::start(slurm::library::<STEP>(rank), version).unwrap());
        thread::spawn(move || done.send(catch_unwind(|| body(&Job::with(Some(client)).unwrap())).is_ok()));
    }
    (0..RANKS).for_each(|_| assert_eq!(ended.recv_timeout(TIME_LIMIT), Ok(true)));
}

fn until_the_others_wait(number: usize) {
    let start = Instant::now();
    while step(number).have_waited.len() < RANKS as usize - 1 {
        assert!(start.elapsed() < TIME_LIMIT);
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_barrier_waits_for_a_rank_that_comes_after_slurms_timeout() {
    in_each_rank::<0>("4.2.2", |job| {
        if job.rank() == LATE {
            until_the_others_wait(0);
            step(0).let_the_timeout_pass();
            job.publish("late", b"here").unwrap();
        }
        for _ in 0..2 {
            let passed =
                if job.rank() % 2 == 0 { job.barrier() } else { job.barrier_with(thread::yield_now) };
            passed.unwrap();
            assert_eq!(job.lookup(LATE, "late").unwrap(), b"here");
        }
    });
}

#[test]
fn before_pmix_4_the_error_names_the_timeout() {
    in_each_rank::<1>("3.2.3", |job| {
        if job.rank() == LATE {
            until_the_others_wait(1);
            step(1).let_the_timeout_pass();
        }
        let why = job.barrier().unwrap_err().to_string();
        assert!(why.contains("SLURM_PMIX_TIMEOUT"), "{why}");
    });
}

#[test]
fn the_wait_ends_when_the_launcher_is_gone() {
    in_each_rank::<2>("5.0.8", |job| {
        if job.rank() == LATE {
            until_the_others_wait(2);
            step(2).is_gone = true;
        }
        let why = job.barrier().unwrap_err().to_string();
        assert!(why.contains("(-25)"), "{why}");
    });
}

#[test]
fn a_panic_in_a_barrier_does_not_wait_for_the_others() {
    in_each_rank::<3>("4.2.2", |job| {
        if job.rank() == 0 {
            assert!(catch_unwind(AssertUnwindSafe(|| job.barrier_with(|| panic!("as meant")))).is_err());
        }
    });
}
