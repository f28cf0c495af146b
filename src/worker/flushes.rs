//! Joins the flushes of all transports into one.

use slab::Slab;

use super::WorkerSender;
use super::lanes::{LaneSet, with_tx};
use crate::{Completion, Error, Result, Status, Token, Tx};

struct Flush {
    /// `None` if it was refused after some transports had begun.
    token: Option<Token>,
    waiting: usize,
    result: Result<()>,
}

pub(super) struct Flushes {
    pending: Slab<Flush>,
    /// The transports get this plus the index as their token. Every number may be a user's token, so it is
    /// random, and never shown.
    first_token: Token,
    /// What a refused flush found, for the next to report.
    unreported: Option<Error>,
}

impl Flushes {
    pub(super) fn new() -> Self {
        Self { pending: Slab::new(), first_token: ucs::os::random_id(), unreported: None }
    }

    /// The completion that the user is due for `done`.
    #[inline]
    pub(super) fn complete<'e>(&mut self, done: Completion<'e>) -> Option<Completion<'e>> {
        let index = usize::try_from(done.token.wrapping_sub(self.first_token)).unwrap_or(usize::MAX);
        let Some(flush) = self.pending.get_mut(index) else { return Some(done) };
        (flush.waiting, flush.result) = (flush.waiting - 1, flush.result.and(done.result));
        let Flush { token, result, .. } = (flush.waiting == 0).then(|| self.pending.remove(index))?;
        if token.is_none() {
            self.unreported = self.unreported.or(result.err());
        }
        Some(Completion::new(token?, result))
    }
}

impl WorkerSender<'_> {
    pub(super) fn flush_lanes(&mut self, token: Token) -> Result<Status> {
        self.hub.check_process()?;
        let Flushes { pending, first_token, unreported } = &mut self.hub.flushes;
        let own_token = first_token.wrapping_add(pending.vacant_key() as u64);
        let mut flush =
            Flush { token: Some(token), waiting: 0, result: unreported.take().map_or(Ok(()), Err) };
        for lane in self.hub.opened.iter().map(|it| it.lane).collect::<LaneSet>().iter() {
            match with_tx!(self, lane, tx => tx.flush_all(own_token)) {
                Ok(Status::Done) => {}
                Ok(Status::Pending) => {
                    self.hub.pace.touch(lane);
                    flush.waiting += 1;
                }
                Err(Error::WouldBlock) => {
                    self.hub.flushes.unreported = std::mem::replace(&mut flush.result, Ok(())).err();
                    flush.token = None;
                    break;
                }
                Err(error) => flush.result = flush.result.and(Err(error)),
            }
        }
        let status = match flush {
            Flush { token: None, .. } => Err(Error::WouldBlock),
            Flush { waiting: 0, result, .. } => result.map(|()| Status::Done),
            _ => Ok(Status::Pending),
        };
        if flush.waiting > 0 {
            self.hub.flushes.pending.insert(flush);
        }
        status
    }
}
