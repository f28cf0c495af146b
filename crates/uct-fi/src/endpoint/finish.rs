//! Turns the end of a request into a completion.

use uct::Error;
use uct::raw::Finished;
use uct::tag::Envelope;

use super::Endpoint;
use super::access::Notice;
use super::operation::Operation;
use crate::completion::{Completion, Failure};
use crate::domain::Resources;
use crate::errno::Errno;
use crate::sys::*;

impl Endpoint {
    #[inline(always)]
    pub(super) fn finish_next(&mut self, resources: &mut Resources) {
        let Some((ticket, message)) = self.worker.next_received() else {
            return self.finish_other(resources);
        };
        let operation = self.operations.get(ticket);
        if message.len <= operation.capacity && operation.kind != 0 {
            self.succeed(operation, self.describe(operation, &message, resources), resources);
        } else {
            self.report_message(*operation, message, resources);
        }
    }

    #[inline(never)]
    fn finish_other(&mut self, resources: &mut Resources) {
        let Some(finished) = self.worker.next_finished() else { return };
        let mut operation = *self.operations.get(finished.ticket);
        operation.address += finished.offset;
        if !finished.is_last {
            operation.kind &= !FI_MULTI_RECV;
        }
        match (operation.extra, finished.result, finished.message) {
            _ if operation.kind == 0 => {}
            (Some(key), ..) => self.finish_extra(key as usize, finished, operation, resources),
            (None, Err(error), _) => self.fail(operation, error, resources),
            (None, Ok(()), Some(message)) => self.report_message(operation, message, resources),
            // The next message did not fit, so there is only the release of the memory to report.
            (None, Ok(()), None) if operation.kind & FI_MULTI_RECV != 0 => {
                self.bindings.queue(
                    FI_RECV,
                    Operation { kind: FI_MULTI_RECV, ..operation }.completion(),
                    resources,
                );
            }
            (None, Ok(()), None) => self.succeed(&operation, operation.completion(), resources),
        }
    }

    #[inline(never)]
    fn report_message(&self, operation: Operation, message: Envelope, resources: &mut Resources) {
        let mut completion = self.describe(&operation, &message, resources);
        completion.entry.len = message.len.min(operation.capacity);
        match message.len - completion.entry.len {
            _ if operation.kind == 0 => {}
            0 => self.succeed(&operation, completion, resources),
            overflow => {
                self.bindings.fail(completion, Failure { overflow, ..Errno::TRUNC.into() }, resources)
            }
        }
    }

    fn finish_extra(
        &mut self,
        key: usize,
        finished: Finished,
        operation: Operation,
        resources: &mut Resources,
    ) {
        let extra = &mut self.operations.extras[key];
        (extra.requests, extra.failure) = (extra.requests - 1, extra.failure.or(finished.result.err()));
        self.operations.extra_requests -= 1;
        if extra.failure.is_none() {
            extra.results.store_next(finished.value);
        }
        if extra.requests > 0 {
            return;
        }
        let extra = self.operations.extras.remove(key);
        match (extra.failure, extra.notice) {
            (Some(error), _) => self.fail(operation, error, resources),
            (None, Some((data, len))) => {
                self.notices.push_back(Notice { ep: extra.ep, data, len, operation })
            }
            (None, None) => self.succeed(&operation, operation.completion(), resources),
        }
    }

    #[inline(always)]
    pub(super) fn describe(
        &self,
        operation: &Operation,
        message: &Envelope,
        resources: &Resources,
    ) -> Completion {
        let entry = CqEntry {
            op_context: operation.context,
            flags: operation.kind | message.data().map_or(0, |_| FI_REMOTE_CQ_DATA),
            len: message.len,
            buf: operation.address,
            data: message.data().unwrap_or(0).into(),
            tag: message.tag,
        };
        let source = match self.reports_sources {
            true => self.peers.address_of(message.from, self.bindings.address_vector(resources)),
            false => FI_ADDR_NOTAVAIL,
        };
        Completion { entry, source }
    }

    #[inline(always)]
    pub(super) fn succeed(&self, operation: &Operation, completion: Completion, resources: &mut Resources) {
        self.bindings.count(operation.kind, resources);
        if operation.is_queued || operation.kind & FI_MULTI_RECV != 0 {
            self.bindings.queue(operation.kind, completion, resources);
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, operation: Operation, error: Error, resources: &mut Resources) {
        if operation.kind & FI_RECV != 0 && error == Error::Closed {
            return self.orphans.entry(operation.context).or_default().push(operation);
        }
        self.bindings.fail(operation.completion(), error.into(), resources);
    }
}
