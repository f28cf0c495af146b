//! Jobs of many ranks on this machine. A rank is one iface, and has a process to itself unless there are too many.
//!
//! This process only directs. It gives each of the others its [`Part`], collects and hands out addresses, and
//! then has all take each [`Step`] together.

mod census;
mod idle;
mod measure;
mod process;
mod rank;

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail};
pub(crate) use idle::surround;
pub(crate) use measure::{Scale, check, measure};
pub(crate) use process::serve_parent;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::control::{Message, PATIENCE, out_of_turn};
use crate::peer::Peer;
use crate::spec::Spec;

/// Where each rank need not have a process, they share this many.
const SHARED_PROCESSES: usize = 255;

/// Each rank connects to every hub, so all to all if all are hubs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Graph {
    ranks: usize,
    /// The ranks below this number.
    hubs: usize,
}

/// What one process is to do.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    spec: Spec,
    graph: Graph,
    ranks: Range<usize>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    /// Connect, and hear a greeting from each peer.
    Connect,
    /// Send this many messages to each peer, and receive as many.
    Exchange(u64),
}

/// The control messages of a job, in the order of their use.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Word {
    Open(Part),
    /// How long each iface took. Their addresses follow as frames, and then come those of the hubs.
    Opened(Vec<Duration>),
    Ready,
    Take(Step),
    /// The transport and device of one of its endpoints.
    Taken(String, String),
}

/// The processes of a job, which end when it is dropped.
pub(crate) struct Crowd {
    /// Each with its first rank.
    processes: Vec<(usize, Peer)>,
    addresses: Vec<Vec<u8>>,
    open_times: Vec<Duration>,
}

impl Graph {
    fn peers_of(self, rank: usize) -> usize {
        if rank < self.hubs { self.ranks - 1 } else { self.hubs }
    }

    /// The ranks of each process. A hub has one to itself.
    fn parts(self) -> impl Iterator<Item = Range<usize>> {
        let share = (self.ranks - self.hubs).div_ceil(SHARED_PROCESSES).max(1);
        let others = (self.hubs..self.ranks).step_by(share).map(move |at| at..self.ranks.min(at + share));
        (0..self.hubs).map(|hub| hub..hub + 1).chain(others)
    }
}

impl Crowd {
    /// Starts a process for each of `parts`, one at a time so that none disturbs the opening of another's iface.
    fn start(
        spec: &Spec,
        graph: Graph,
        parts: impl Iterator<Item = Range<usize>>,
        cpus: &[usize],
    ) -> Result<Self> {
        let mut crowd = Self { processes: Vec::new(), addresses: Vec::new(), open_times: Vec::new() };
        for ranks in parts {
            let first = ranks.start;
            crowd.add(Part { spec: spec.clone(), graph, ranks }, cpus).with_context(|| name(first))?;
        }
        Ok(crowd)
    }

    fn add(&mut self, part: Part, cpus: &[usize]) -> Result<()> {
        let (first, process) = (part.ranks.start, Peer::spawn(&["--crowd"], cpus)?);
        process.control.send(&Message::Crowd(Word::Open(part)))?;
        let Word::Opened(times) = hear(&process)? else { return Err(out_of_turn()) };
        self.addresses.extend(process.control.receive_frames(times.len())?);
        self.open_times.extend(times);
        self.processes.push((first, process));
        Ok(())
    }

    fn introduce(&self, hubs: &[Vec<u8>]) -> Result<()> {
        self.each(|process| process.control.send_frames(hubs))?;
        self.each(|process| if let Word::Ready = hear(process)? { Ok(()) } else { Err(out_of_turn()) })
    }

    fn announce(&self, step: Step) -> Result<()> {
        self.each(|process| process.control.send(&Message::Crowd(Word::Take(step))))
    }

    /// Waits until all have taken their step, and returns the transport and device that one of them names.
    fn gather(&self, patience: Option<Duration>) -> Result<(String, String)> {
        let mut awaited: Vec<_> = self.processes.iter().collect();
        let mut carrier = Default::default();
        while !awaited.is_empty() {
            let spoken = have_spoken(awaited.iter().map(|(_, process)| process), patience)?;
            if spoken.is_empty() {
                bail!("{} did not answer in time", name(awaited[0].0));
            }
            for index in spoken.into_iter().rev() {
                let (first, process) = awaited.swap_remove(index);
                match hear(process).with_context(|| name(*first))? {
                    Word::Taken(transport, device) => carrier = (transport, device),
                    _ => return Err(out_of_turn()),
                }
            }
        }
        Ok(carrier)
    }

    /// Fails if any process has something to say, which none should.
    fn check_silence(&self) -> Result<()> {
        let spoken = have_spoken(self.processes.iter().map(|(_, process)| process), Some(Duration::ZERO))?;
        let Some((first, process)) = spoken.first().map(|&index| &self.processes[index]) else {
            return Ok(());
        };
        Err(hear(process).err().unwrap_or_else(out_of_turn).context(name(*first)))
    }

    fn each(&self, mut act: impl FnMut(&Peer) -> Result<()>) -> Result<()> {
        self.processes.iter().try_for_each(|(first, process)| {
            act(process).map_err(|error| process.control.settle(error).context(name(*first)))
        })
    }
}

impl Drop for Crowd {
    /// All are killed before any is awaited, or the rest would each work through every death.
    fn drop(&mut self) {
        self.processes.iter_mut().for_each(|(_, process)| process.kill());
    }
}

fn name(rank: usize) -> String {
    format!("rank {rank}")
}

fn hear(process: &Peer) -> Result<Word> {
    match process.control.receive(Some(PATIENCE))? {
        Message::Crowd(word) => Ok(word),
        _ => Err(out_of_turn()),
    }
}

fn have_spoken<'a>(processes: impl Iterator<Item = &'a Peer>, wait: Option<Duration>) -> Result<Vec<usize>> {
    readable(processes.map(|process| PollFd::new(&process.control, PollFlags::IN)).collect(), wait)
}

/// The places of those among `fds` that are ready, once any is or `wait` has passed.
fn readable(mut fds: Vec<PollFd<'_>>, wait: Option<Duration>) -> Result<Vec<usize>> {
    let wait = wait.map(Timespec::try_from).transpose()?;
    loop {
        match poll(&mut fds, wait.as_ref()) {
            Ok(_) => return Ok((0..fds.len()).filter(|&index| !fds[index].revents().is_empty()).collect()),
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno).context("cannot poll"),
        }
    }
}
