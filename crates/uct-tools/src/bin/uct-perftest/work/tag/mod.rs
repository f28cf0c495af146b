//! The tests of tagged messages, in the plain calls on slices of private memory.

mod byte_stream;

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use uct::tag::{Envelope, Filter, Tagged};
use uct::ucs::alloc::Allocation;
use uct::{AnyIface, Ep, IfaceExt, Outcome, Request, Scope, Ticket, Tx};

use super::Role;
use super::inbox::explain;
use super::measure::{Laps, Shape, Workload};
use super::pattern::Pattern;
use super::setup::private;
use crate::partner::{Partner, meet};
use crate::spec::{Spec, Test, Wait};

const DATA: u64 = 7;
const SIGNAL: u64 = 8;
const CACHE_LINE: usize = 64;

type Worker = Tagged<AnyIface>;

pub(super) struct TagBench<'a> {
    tagged: Worker,
    /// One for each message in flight, end to end, and each on cache lines of its own.
    sources: Allocation,
    sinks: Allocation,
    side: Side<'a>,
}

/// What one side does with each message.
struct Side<'a> {
    ep: Ep,
    spec: &'a Spec,
    role: Role,
    size: usize,
    is_sync: bool,
    sleeps: bool,
    /// It writes each source and reads each sink, for `--fresh` or `--verify`.
    touches_bytes: bool,
    pattern: Pattern,
    sent: u64,
    received: u64,
}

type Sending<'m> = Request<&'m mut [u8]>;
type Receiving<'m> = Request<&'m mut [u8], Envelope>;

fn stride(size: usize) -> usize {
    size.max(1).next_multiple_of(CACHE_LINE)
}

/// Makes `count` operations on the slices in turn, with one in flight on each.
#[inline(always)]
fn keep_in_flight<'m, R>(
    (tagged, side): (&mut Worker, &mut Side<'_>),
    memory: &'m mut [u8],
    count: u64,
    mut post: impl FnMut(&mut Worker, &mut Side<'_>, &'m mut [u8]) -> Result<R>,
    mut finish: impl FnMut(&mut Worker, &mut Side<'_>, R) -> Result<&'m mut [u8]>,
) -> Result<()> {
    let (mut window, size) = (Vec::new(), side.size);
    for slice in memory.chunks_mut(stride(size)).take(side.spec.tag_window().min(count as usize)) {
        window.push(Some(post(tagged, side, &mut slice[..size])?));
    }
    let mut to_post = count - window.len() as u64;
    while window.iter().any(Option::is_some) {
        for slot in &mut window {
            let Some(request) = slot.take() else { continue };
            let slice = finish(tagged, side, request)?;
            if to_post > 0 {
                (*slot, to_post) = (Some(post(tagged, side, slice)?), to_post - 1);
            }
        }
    }
    Ok(())
}

impl<'a> TagBench<'a> {
    /// Connects to `partner`, or without one to `iface` itself.
    pub(super) fn connect(
        iface: AnyIface,
        spec: &'a Spec,
        role: Role,
        partner: Option<Partner<'_>>,
    ) -> Result<Self> {
        let size = spec.size();
        let memory = |used| {
            private(if used || spec.test.is_ping_pong() { spec.tag_window() * stride(size) } else { 1 })
        };
        let (sources, sinks) = (memory(role.leads)?, memory(role.follows)?);
        let mut tagged = Tagged::from(iface);
        let ep = meet(&mut tagged, partner, None)?.ep;
        let (is_sync, pattern) =
            (matches!(spec.test, Test::TagSyncLat | Test::TagSyncBw), Pattern::new(spec, 0));
        Ok(Self {
            tagged,
            sources,
            sinks,
            side: Side {
                ep,
                spec,
                role,
                size,
                is_sync,
                sleeps: spec.wait == Wait::Sleep,
                touches_bytes: spec.fresh || spec.verify,
                pattern,
                sent: 0,
                received: 0,
            },
        })
    }

    /// Runs the passes that the leader announces, until it announces an empty one.
    pub(super) fn follow(&mut self) -> Result<()> {
        while let count @ 1.. = self.await_signal()? {
            self.signal(0)?;
            self.run(count, &mut None)?;
        }
        Ok(())
    }

    pub(super) fn signal(&mut self, number: u64) -> Result<()> {
        self.tagged.send_blocking(self.side.ep, SIGNAL, &number.to_le_bytes()).map_err(explain)
    }

    fn await_signal(&mut self) -> Result<u64> {
        let mut number = [0; 8];
        if !self.is_alone() {
            self.tagged
                .recv_blocking(Filter::tag(SIGNAL).from(self.side.ep), &mut number)
                .map_err(explain)?;
        }
        Ok(u64::from_le_bytes(number))
    }

    fn is_alone(&self) -> bool {
        self.side.role.leads && self.side.role.follows
    }

    fn run(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        let Side { spec, role, .. } = self.side;
        match (spec.test.is_ping_pong(), self.is_alone()) {
            _ if spec.test.uses_byte_stream() => self.use_byte_stream(count, laps),
            (true, true) => self.post_in_turn(2 * count, laps),
            (false, true) => self.post_in_turn(count, laps),
            (true, false) if spec.wait == Wait::Sleep => self.post_in_turn(count, laps),
            (true, false) => self.ping_pong(count, laps),
            (false, false) if role.leads => {
                self.send_stream(count, laps).and_then(|()| self.await_signal().map(drop))
            }
            (false, false) => self.receive_stream(count).and_then(|()| self.signal(0)),
        }
    }

    #[inline(never)]
    fn ping_pong(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        let Self { tagged, side, .. } = self;
        let (source, sink) = (&mut self.sources[..side.size], &mut self.sinks[..side.size]);
        for _ in 0..count {
            if side.role.leads {
                side.send(tagged, source)?;
            }
            let envelope = tagged.recv_blocking(side.filter(), sink).map_err(explain)?;
            side.consume(envelope, sink)?;
            if !side.role.leads {
                side.send(tagged, source)?;
            }
            lap(laps);
        }
        Ok(())
    }

    #[inline(never)]
    fn send_stream(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        let Self { tagged, side, sources, .. } = self;
        tagged.scope(|tagged, scope| {
            keep_in_flight(
                (tagged, side),
                sources,
                count,
                #[inline(always)]
                |tagged, side, source| side.post_send(tagged, scope, source).inspect(|_| lap(laps)),
                #[inline(always)]
                |tagged, side, request| Ok(side.finish(tagged, request)?.1),
            )
        })
    }

    #[inline(never)]
    fn receive_stream(&mut self, count: u64) -> Result<()> {
        let Self { tagged, side, sinks, .. } = self;
        tagged.scope(|tagged, scope| {
            keep_in_flight(
                (tagged, side),
                sinks,
                count,
                #[inline(always)]
                |tagged, side, sink| scope.post_recv(tagged, side.filter(), sink).map_err(explain),
                #[inline(always)]
                |tagged, side, request| side.finish_receive(tagged, request),
            )
        })
    }

    /// One receive and one send at a time, for a side that must not block in either: it sleeps, or is its own peer.
    fn post_in_turn(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        let Self { tagged, side, sources, sinks } = self;
        let (mut source, mut sink) = (&mut sources[..side.size], &mut sinks[..side.size]);
        tagged.scope(|tagged, scope| {
            for _ in 0..count {
                let receive = scope.post_recv(tagged, side.filter(), sink).map_err(explain)?;
                let send;
                if side.role.leads {
                    send = side.post_send(tagged, scope, source)?;
                    sink = side.finish_receive(tagged, receive)?;
                } else {
                    sink = side.finish_receive(tagged, receive)?;
                    send = side.post_send(tagged, scope, source)?;
                }
                source = side.finish(tagged, send)?.1;
                lap(laps);
            }
            Ok(())
        })
    }
}

#[cold]
fn sleep_until_done(tagged: &mut Worker, request: Ticket) -> Result<()> {
    let is_done = |tagged: &mut Worker| tagged.wait_all(&[request], Some(Duration::ZERO));
    while !is_done(tagged) {
        if tagged.poll().is_none() && !is_done(tagged) {
            tagged.wait(None).map_err(explain)?;
        }
    }
    Ok(())
}

#[inline(always)]
fn lap(laps: &mut Option<Laps>) {
    if let Some(laps) = laps {
        laps.lap();
    }
}

impl Side<'_> {
    #[inline(always)]
    fn filter(&self) -> Filter {
        Filter::tag(DATA).from(self.ep)
    }

    #[inline(always)]
    fn send(&mut self, tagged: &mut Worker, source: &mut [u8]) -> Result<()> {
        self.produce(source);
        match self.is_sync {
            true => tagged.send_sync_blocking(self.ep, DATA, source),
            false => tagged.send_blocking(self.ep, DATA, source),
        }
        .map_err(explain)
    }

    #[inline(always)]
    fn post_send<'m>(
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
    fn finish<'m, T: Outcome>(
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
    fn finish_receive<'m>(&mut self, tagged: &mut Worker, request: Receiving<'m>) -> Result<&'m mut [u8]> {
        let (envelope, sink) = self.finish(tagged, request)?;
        self.consume(envelope, sink).map(|()| sink)
    }

    #[inline(always)]
    fn produce(&mut self, source: &mut [u8]) {
        if self.touches_bytes {
            self.fill(source);
        }
    }

    #[inline(never)]
    fn fill(&mut self, source: &mut [u8]) {
        if self.spec.verify {
            self.pattern.fill(self.sent, source)
        } else {
            source.fill(self.sent as u8)
        }
        self.sent += 1;
    }

    #[inline(always)]
    fn consume(&mut self, Envelope { len, .. }: Envelope, sink: &[u8]) -> Result<()> {
        if len == self.size && !self.touches_bytes { Ok(()) } else { self.read(len, sink) }
    }

    #[inline(never)]
    fn read(&mut self, len: usize, sink: &[u8]) -> Result<()> {
        ensure!(len == self.size, "a message has {len} bytes, not {}", self.size);
        if self.spec.verify {
            self.pattern.check(self.received, sink)?;
        } else {
            black_box(sink.iter().step_by(CACHE_LINE).fold(0, |sum, byte| sum ^ byte));
        }
        self.received += 1;
        Ok(())
    }
}

impl Workload for TagBench<'_> {
    fn pass(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<Duration> {
        if !self.is_alone() {
            self.signal(count)?;
            self.await_signal()?;
        }
        laps.iter_mut().for_each(Laps::start);
        let start = Instant::now();
        self.run(count, laps)?;
        Ok(start.elapsed())
    }

    fn shape(&self) -> Shape {
        Shape {
            iterations_per_lap: 1,
            operations_per_iteration: if self.side.spec.test.is_ping_pong() { 2 } else { 1 },
            layout: None,
            carrier: Some(self.tagged.attributes_of(self.side.ep).clone()),
        }
    }
}
