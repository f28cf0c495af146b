//! What one side does with each message.

use std::hint::black_box;

use anyhow::{Result, ensure};
use uct::tag::{Envelope, Filter};
use uct::{Ep, Outcome, Request, Scope};

use super::{CACHE_LINE, DATA, Pattern, Role, Worker, explain, sleep_until_done};
use crate::spec::Spec;

pub(super) struct Side<'a> {
    pub(super) ep: Ep,
    /// Where the peer's messages come from. That is `ep`, unless this side is its own peer.
    pub(super) from: Ep,
    pub(super) spec: &'a Spec,
    pub(super) role: Role,
    pub(super) size: usize,
    pub(super) is_sync: bool,
    pub(super) sleeps: bool,
    /// It writes each source and reads each sink, for `--fresh` or `--verify`.
    pub(super) touches_bytes: bool,
    pub(super) pattern: Pattern,
    pub(super) sent: u64,
    pub(super) received: u64,
}

type Sending<'m> = Request<&'m mut [u8]>;
type Receiving<'m> = Request<&'m mut [u8], Envelope>;

impl Side<'_> {
    /// The filter of the next receive, once that may be posted. A `PLAIN` loop pays nothing for `-C` and `-U`.
    #[inline(always)]
    pub(super) fn next_filter<const PLAIN: bool>(&self, tagged: &mut Worker) -> Result<Filter> {
        // Even a wildcard names the peer, so that the receive fails if that dies.
        let filter = if !PLAIN && self.spec.wildcard { Filter::masked(DATA, 0) } else { Filter::tag(DATA) };
        let filter = filter.from(self.from);
        if !PLAIN && self.spec.unexpected {
            let probe = tagged.post_probe(filter).map_err(explain)?;
            if self.sleeps {
                sleep_until_done(tagged, probe.ticket())?;
            }
            probe.wait(tagged).result.map_err(explain)?;
        }
        Ok(filter)
    }

    #[inline(always)]
    pub(super) fn send(&mut self, tagged: &mut Worker, source: &mut [u8]) -> Result<()> {
        self.produce(source);
        match self.is_sync {
            true => tagged.send_sync_blocking(self.ep, DATA, source),
            false => tagged.send_blocking(self.ep, DATA, source),
        }
        .map_err(explain)
    }

    #[inline(always)]
    pub(super) fn post_send<'m>(
        &mut self,
        tagged: &mut Worker,
        scope: &Scope<'m>,
        source: &'m mut [u8],
    ) -> Result<Sending<'m>> {
        self.produce(source);
        match self.is_sync {
            true => scope.post_send_sync_mut(tagged, self.ep, DATA, source),
            false => scope.post_send_mut(tagged, self.ep, DATA, source),
        }
        .map_err(explain)
    }

    #[inline(always)]
    pub(super) fn finish<'m, T: Outcome>(
        &self,
        tagged: &mut Worker,
        request: Request<&'m mut [u8], T>,
    ) -> Result<(T, &'m mut [u8])> {
        if self.sleeps {
            sleep_until_done(tagged, request.ticket())?;
        }
        let done = request.wait(tagged);
        Ok((done.result.map_err(explain)?, done.memory))
    }

    #[inline(always)]
    pub(super) fn finish_receive<'m>(
        &mut self,
        tagged: &mut Worker,
        request: Receiving<'m>,
    ) -> Result<&'m mut [u8]> {
        let (envelope, sink) = self.finish(tagged, request)?;
        self.consume(envelope, sink).map(|()| sink)
    }

    #[inline(always)]
    pub(super) fn produce(&mut self, source: &mut [u8]) {
        if self.touches_bytes {
            self.fill(source);
        }
    }

    #[inline(never)]
    pub(super) fn fill(&mut self, source: &mut [u8]) {
        if self.spec.verify {
            self.pattern.fill(self.sent, source)
        } else {
            source.fill(self.sent as u8)
        }
        self.sent += 1;
    }

    #[inline(always)]
    pub(super) fn consume(&mut self, Envelope { len, .. }: Envelope, sink: &[u8]) -> Result<()> {
        if len == self.size && !self.touches_bytes { Ok(()) } else { self.read(len, sink) }
    }

    #[inline(never)]
    pub(super) fn read(&mut self, len: usize, sink: &[u8]) -> Result<()> {
        ensure!(len == self.size, "a message has {len} bytes, not {}", self.size);
        if self.spec.verify {
            self.pattern.check(self.received, sink)?;
        } else {
            touch_lines(sink);
        }
        self.received += 1;
        Ok(())
    }
}

/// What `--fresh` does with a message.
#[inline(always)]
pub(crate) fn touch_lines(sink: &[u8]) {
    black_box(sink.iter().step_by(CACHE_LINE).fold(0, |sum, byte| sum ^ byte));
}
