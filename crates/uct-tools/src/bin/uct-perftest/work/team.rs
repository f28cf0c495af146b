//! The threads of one side. Each runs the whole test with its counterpart, over an iface of its own.

use std::panic::resume_unwind;
use std::sync::{PoisonError, RwLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::measure::{Laps, Shape, Workload};
use crate::control::PeerGone;
use crate::host;

/// What one thread of a side runs.
pub(super) trait Member: Workload + Send {
    /// Runs the passes that the leader announces, until it announces an empty one.
    fn follow(&mut self) -> Result<()>;

    /// Announces the empty pass.
    fn dismiss(&mut self) -> Result<()>;
}

pub(super) struct Team<'a> {
    pub(super) members: Vec<Box<dyn Member + 'a>>,
    /// The threads take these in turn. With none, they run wherever they may.
    pub(super) cpus: &'a [usize],
}

impl Team<'_> {
    pub(super) fn follow(&mut self) -> Result<()> {
        self.each(|member| member.follow()).map(drop)
    }

    pub(super) fn dismiss(&mut self) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.dismiss())
    }

    /// Has all members do `work` at once. A single one does it on this thread.
    fn each<T: Send>(&mut self, work: impl Fn(&mut dyn Member) -> Result<T> + Sync) -> Result<Vec<T>> {
        if let [only] = &mut self.members[..] {
            return Ok(vec![work(&mut **only)?]);
        }
        // Unlike a barrier, this lets the others go on if a thread cannot be started.
        let gate = RwLock::new(());
        let (gate, work, mut cpus) = (&gate, &work, self.cpus.iter().copied().cycle());
        let outcomes = thread::scope(|scope| {
            let closed = gate.write().unwrap_or_else(PoisonError::into_inner);
            let threads = Vec::from_iter(self.members.drain(..).map(|mut member| {
                let cpu = cpus.next();
                thread::Builder::new().spawn_scoped(scope, move || {
                    host::pin_to_first(cpu.as_slice())?;
                    drop(gate.read());
                    // A member that fails is dropped here, which tells its counterpart.
                    work(&mut *member).map(|outcome| (member, outcome))
                })
            }));
            drop(closed);
            Vec::from_iter(threads.into_iter().map(|thread| {
                thread.context("cannot start a thread")?.join().unwrap_or_else(|panic| resume_unwind(panic))
            }))
        });

        let (mut values, mut errors) = (Vec::new(), Vec::new());
        for outcome in outcomes {
            match outcome {
                Ok((member, value)) => {
                    self.members.push(member);
                    values.push(value);
                }
                Err(error) => errors.push(error),
            }
        }
        // A hang-up is only the effect of another failure.
        errors.into_iter().min_by_key(anyhow::Error::is::<PeerGone>).map_or(Ok(values), Err)
    }
}

impl Workload for Team<'_> {
    /// Returns the mean of the threads' times.
    fn pass(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<Duration> {
        let empty = &*laps;
        let passes = self.each(|member| {
            let mut own_laps = empty.clone();
            member.pass(count, &mut own_laps).map(|elapsed| (elapsed, own_laps))
        })?;
        if let Some(all) = laps {
            passes.iter().filter_map(|(_, own)| own.as_ref()).try_for_each(|own| all.merge(own))?;
        }
        Ok(passes.iter().map(|&(elapsed, _)| elapsed).sum::<Duration>() / passes.len() as u32)
    }

    fn shape(&self) -> Shape {
        self.members[0].shape()
    }
}
