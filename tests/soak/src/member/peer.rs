//! A member's dealings with one other.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use anyhow::{Result, bail};
use fastrand::Rng;
use uct::Error;

use super::Failure;
use super::barrage;
use super::calls::Calls;
use super::conversation::Conversation;
use crate::control::{Channel, Id, Report, Traffic};

type Task = Pin<Box<dyn Future<Output = Result<u64, Failure>>>>;

pub(super) struct Peer {
    id: Id,
    pub(super) calls: Calls,
    tasks: Vec<Task>,
    /// How many conversations this round has.
    started: usize,
    /// How many bytes each finished conversation of this round has compared.
    checked: Vec<u64>,
}

impl Peer {
    pub(super) fn new(id: Id, calls: Calls) -> Self {
        Self { id, calls, tasks: Vec::new(), started: 0, checked: Vec::new() }
    }

    pub(super) fn converse(&mut self, own_id: Id, seed: u64, traffic: Traffic, lies: bool) {
        for (leader, follower) in [(own_id, self.id), (self.id, own_id)] {
            let (mut rng, leads) = (Rng::with_seed(seed ^ leader << 32 ^ follower), leader == own_id);
            let mut begin =
                || Conversation { calls: self.calls.clone(), rng: rng.fork(), leads, lies, checked: 0 };
            match traffic {
                Traffic::Light => self.tasks.push(Box::pin(begin().hold())),
                Traffic::Heavy => {
                    self.tasks.push(Box::pin(barrage::plain(begin())));
                    self.tasks.push(Box::pin(barrage::tagged(begin())));
                }
            }
        }
        self.started = self.tasks.len();
    }

    /// Takes the conversations as far as they go, and returns whether the peer is still there.
    pub(super) fn advance(&mut self, supervisor: &Channel) -> Result<bool> {
        let peer = self.id;
        for mut task in std::mem::take(&mut self.tasks) {
            match task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Pending => self.tasks.push(task),
                Poll::Ready(Ok(bytes)) => self.checked.push(bytes),
                Poll::Ready(Err(Failure::Fault(what))) => bail!("with process {peer}: {what}"),
                Poll::Ready(Err(Failure::Call(error))) => {
                    supervisor.send(&Report::CutOff { peer, why: as_death(peer, error)? })?;
                }
            }
        }
        if self.started > 0 && self.checked.len() == self.started {
            supervisor.send(&Report::Finished { peer, bytes: self.checked.drain(..).sum() })?;
        }
        let ends = [self.calls.plain, self.calls.tagged].map(|ep| self.calls.desk.borrow_mut().line(ep).end);
        let ([Some(plain), Some(tagged)], []) = (ends, &self.tasks[..]) else { return Ok(true) };
        let why = format!("{}; {}", as_death(peer, plain)?, as_death(peer, tagged)?);
        supervisor.send(&Report::Lost { peer, why })?;
        Ok(false)
    }
}

/// Only the supervisor knows whether the peer was killed, but no kill explains any other error than these.
fn as_death(peer: Id, error: Error) -> Result<String> {
    match error {
        Error::PeerDied | Error::Unreachable(_) | Error::StaleEp | Error::StaleRkey => Ok(error.to_string()),
        _ => bail!("with process {peer}: an error that no death explains: {error}"),
    }
}
