//! Two sides of a benchmark, each a thread with an iface and a CPU of its own.

use std::thread;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use uct::settings::NET_DEVICES;
use uct::{Iface, Settings, Worker};

const ROUNDS: usize = 11;

/// Runs the two in turn. Returns the median time of each in microseconds, and the median ratio of the first to the second.
pub(crate) fn in_turn(first: impl Fn() -> Duration, second: impl Fn() -> Duration) -> [f64; 3] {
    let pairs = [(); ROUNDS].map(|()| [first(), second()].map(|time| time.as_secs_f64() * 1e6));
    [|[first, _]: [f64; 2]| first, |[_, second]: [f64; 2]| second, |[first, second]: [f64; 2]| first / second]
        .map(|of| {
            let mut values = pairs.map(of);
            values.sort_by(f64::total_cmp);
            values[ROUNDS / 2]
        })
}

pub(crate) fn open(transport: &str) -> Worker {
    let settings = Settings::default().with(&NET_DEVICES, "lo".parse().unwrap()).unwrap();
    uct::open_with(transport, None, &settings).unwrap()
}

/// Keeps this thread on one of the CPUs that it may use, counted round.
pub(crate) fn pin(number: usize) {
    let allowed = sched_getaffinity(None).unwrap();
    let mut set = CpuSet::new();
    set.set((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).cycle().nth(number).unwrap());
    sched_setaffinity(None, &set).unwrap();
}

/// Runs `side` for each of two ends on a CPU of its own, and returns the time of the first, which leads.
pub(crate) fn both<T: Send>(ends: [T; 2], side: impl Fn(T, bool) -> Duration + Sync) -> Duration {
    let (side, mut numbers) = (&side, 0..);
    thread::scope(|threads| {
        let spawn = |end| {
            let number = numbers.next().unwrap();
            threads.spawn(move || {
                pin(number);
                side(end, number == 0)
            })
        };
        ends.map(spawn).map(|thread| thread.join().unwrap())[0]
    })
}

/// Each with the address of the other.
pub(crate) fn ifaces(transport: &str) -> [(Worker, Vec<u8>); 2] {
    let (left, right) = (open(transport), open(transport));
    let addresses = (left.address().to_vec(), right.address().to_vec());
    [(left, addresses.1), (right, addresses.0)]
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(future)
}
