//! The ways in which a request ends: it finishes, is cancelled, or is given up by its holder.

use super::{Index, Kind, Notify, Stage};
use crate::memory::Iov;
use crate::transport::Core;
use crate::{Completion, Error, Result};

impl Core {
    /// Marks a request as done, and tells whoever waits for it. No peer can reach its memory.
    #[inline(always)]
    pub(crate) fn finish(&mut self, index: Index, result: Result<()>) {
        if !self.requests[index].finish(result) {
            self.report_finished(index);
        }
    }

    /// For a request that nobody holds a handle on.
    #[inline(always)]
    pub(crate) fn report_finished(&mut self, index: Index) {
        match self.requests[index].notify {
            Notify::Event(_) => self.deferred.push_request(index),
            Notify::Queue => self.requests.push_finished(index),
            _ => self.report_other(index),
        }
    }

    #[inline(never)]
    fn report_other(&mut self, index: Index) {
        match self.requests[index].notify {
            Notify::Departure(until) => self.see_off(index, until),
            Notify::Ignored => self.requests.close_unowned(index),
            Notify::Whole if self.has_untaken_parts(index) => {}
            Notify::Whole | Notify::Part { .. } => self.requests.push_finished(index),
            _ => self.dispose(index),
        }
    }

    /// Finishes the request that `completion` belongs to, or else hands it back.
    #[inline]
    pub(crate) fn complete_request<'a>(&mut self, completion: Completion<'a>) -> Option<Completion<'a>> {
        let Some(index) = self.requests.by_token(completion.token) else { return Some(completion) };
        let entry = &mut self.requests[index];
        match (entry.kind, entry.stage) {
            (Kind::Access | Kind::Flush, Stage::Pending) => {
                (entry.iov, entry.value) = (Iov::holding(completion.local), completion.value.unwrap_or(0));
                self.finish(index, completion.result);
            }
            (Kind::Receive | Kind::Allocate, Stage::Moving) => {
                drop(completion.local);
                self.pull_finished(index, completion.result);
            }
            _ => return Some(completion),
        }
        None
    }

    /// Takes a request out of whatever it waits in, if it has had no effect yet, and returns whether it did. If not, a
    /// send is asked to end soon.
    pub(crate) fn withdraw(&mut self, index: Index) -> bool {
        let entry = &self.requests[index];
        match entry.stage {
            Stage::Fresh | Stage::Indexed => {
                self.tags.posted.remove(&mut self.requests, index);
                true
            }
            Stage::Queued | Stage::Moving if entry.is_send() => self.withdraw_send(index),
            _ => false,
        }
    }

    /// Ends a request whose holder has lost interest, with no loss of a message. Returns whether its memory is free
    /// at once, and else leaves it to [`dispose`](Self::dispose).
    pub(crate) fn abandon(&mut self, index: Index) -> bool {
        // Its message can be put back only while its memory is still lent.
        while self.requests[index].stage == Stage::Returning && self.conclude_transfers() > 0 {}
        let entry = &mut self.requests[index];
        (entry.notify, entry.waker) = (Notify::Nobody, None);
        match (entry.stage, entry.is_send()) {
            (Stage::Done, _) => self.dispose(index),
            (Stage::Moving, false) => return self.orphan(index).is_some(),
            (Stage::Moving, true) => return false,
            _ if self.withdraw(index) => drop(self.requests.close(index)),
            _ => return false,
        }
        true
    }

    /// Closes a request that is done, and leaves what it found for the next that asks.
    #[cold]
    pub(super) fn dispose(&mut self, index: Index) {
        let entry = &self.requests[index];
        match (entry.kind, entry.failure) {
            (Kind::Receive | Kind::Allocate, _) => return self.put_back(index),
            (Kind::Claim, None) => self.reopen(entry.value),
            (Kind::Flush, Some(error)) => self.keep_flush_failure(entry.envelope.from, error),
            _ => {}
        }
        self.requests.close(index);
    }

    fn keep_flush_failure(&mut self, ep: crate::Ep, error: Error) {
        self.update(ep, |endpoint| _ = endpoint.our_failure.get_or_insert(error));
    }
}
