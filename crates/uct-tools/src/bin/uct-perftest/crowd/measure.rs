//! The tests `alltoall` and `alltoone`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::census::Census;
use super::{Crowd, Graph, Step};
use crate::control::PATIENCE;
use crate::host;
use crate::spec::{MAX_ALL_TO_ALL, MAX_RANKS, Spec, Test};
use crate::work::Schedule;

const USUAL_MESSAGES: u64 = 4;

/// What a job took.
#[derive(Debug)]
pub(crate) struct Scale {
    pub(crate) transport: String,
    pub(crate) device: String,
    pub(crate) ranks: usize,
    pub(crate) processes: usize,
    /// The median and the longest time to open an iface.
    pub(crate) open: Duration,
    pub(crate) longest_open: Duration,
    pub(crate) connect: Duration,
    /// Messages from each rank to each of its peers, and in all.
    pub(crate) iterations: u64,
    pub(crate) messages: u64,
    pub(crate) exchange: Duration,
    pub(crate) census: Census,
}

/// Refuses a job that is too large for its test or for this machine.
pub(crate) fn check(spec: &Spec, ranks: usize, schedule: &Schedule) -> Result<()> {
    const PROCESS: usize = 1 << 20;
    // A page each way, and the kernel's sockets and mappings.
    const ENDPOINT: usize = 12 << 10;
    let (test, most) = (spec.test, if spec.test == Test::Alltoall { MAX_ALL_TO_ALL } else { MAX_RANKS });
    ensure!((2..=most).contains(&ranks), "{test} takes 2 to {most} ranks, not {ranks}");
    ensure!(schedule.rank.is_none(), "{test} times no single operation, and takes no -R");
    let graph = graph(spec, ranks);
    let endpoints: usize = (0..ranks).map(|rank| graph.peers_of(rank)).sum();
    let queued = spec.size().saturating_mul(4).saturating_add(ENDPOINT);
    host::check_memory(endpoints.saturating_mul(queued).saturating_add(graph.parts().count() * PROCESS))
}

/// Runs a job on `cpus`.
pub(crate) fn measure(spec: &Spec, ranks: usize, schedule: &Schedule, cpus: &[usize]) -> Result<Scale> {
    let graph = graph(spec, ranks);
    let mut crowd = Crowd::start(spec, graph, graph.parts(), cpus)?;
    crowd.introduce(&crowd.addresses[..graph.hubs])?;

    let time = |step, patience| {
        let start = Instant::now();
        crowd.announce(step)?;
        crowd.gather(patience).map(|carrier| (start.elapsed(), carrier))
    };
    let (connect, (transport, device)) = time(Step::Connect, Some(PATIENCE))?;
    if let Some(count @ 1..) = schedule.warm_up {
        time(Step::Exchange(count), None)?;
    }
    let iterations = schedule.iterations.unwrap_or(USUAL_MESSAGES);
    let (exchange, _) = time(Step::Exchange(iterations), None)?;

    let census = Census::of(crowd.processes.iter().filter_map(|(_, process)| process.pid()));
    // A process that has ended would count for nothing.
    crowd.check_silence()?;
    crowd.open_times.sort_unstable();
    Ok(Scale {
        transport,
        device,
        ranks,
        processes: crowd.processes.len(),
        open: crowd.open_times[ranks / 2],
        longest_open: crowd.open_times[ranks - 1],
        connect,
        iterations,
        messages: iterations.saturating_mul((0..ranks).map(|rank| graph.peers_of(rank) as u64).sum()),
        exchange,
        census: census?,
    })
}

fn graph(spec: &Spec, ranks: usize) -> Graph {
    Graph { ranks, hubs: if spec.test == Test::Alltoall { ranks } else { 1 } }
}
