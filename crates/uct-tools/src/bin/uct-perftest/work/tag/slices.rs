//! Tagged messages in the plain calls, on slices of private memory.

use std::mem::take;

use anyhow::Result;

use super::{Laps, Side, TagBench, Worker, explain, lap, stride};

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

impl TagBench<'_> {
    pub(super) fn use_slices<const PLAIN: bool>(
        &mut self,
        count: u64,
        laps: &mut Option<Laps>,
    ) -> Result<()> {
        let Side { spec, role, sleeps, .. } = self.side;
        match spec.test.is_ping_pong() {
            _ if self.is_alone() => self.post_in_turn::<PLAIN>(count, laps),
            true if sleeps => self.post_in_turn::<PLAIN>(count, laps),
            true => self.ping_pong::<PLAIN>(count, laps),
            false if role.leads => self.send_stream(count, laps),
            false => self.receive_stream::<PLAIN>(count),
        }?;
        self.acknowledge()
    }

    #[inline(never)]
    fn ping_pong<const PLAIN: bool>(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        let Self { tagged, side, .. } = self;
        let (source, sink) = (&mut self.sources[..side.size], &mut self.sinks[..side.size]);
        for _ in 0..count {
            if side.role.leads {
                side.send(tagged, source)?;
            }
            let filter = side.next_filter::<PLAIN>(tagged)?;
            let envelope = tagged.recv_blocking(filter, sink).map_err(explain)?;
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
    fn receive_stream<const PLAIN: bool>(&mut self, count: u64) -> Result<()> {
        let Self { tagged, side, sinks, .. } = self;
        tagged.scope(|tagged, scope| {
            keep_in_flight(
                (tagged, side),
                sinks,
                count,
                #[inline(always)]
                |tagged, side, sink| {
                    let filter = side.next_filter::<PLAIN>(tagged)?;
                    scope.post_recv(tagged, filter, sink).map_err(explain)
                },
                #[inline(always)]
                |tagged, side, request| side.finish_receive(tagged, request),
            )
        })
    }

    /// One receive and one send at a time, for a side that must not block in either: it sleeps, or is its own peer.
    fn post_in_turn<const PLAIN: bool>(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        let halves = if self.is_alone() && self.side.spec.test.is_ping_pong() { 2 } else { 1 };
        let Self { tagged, side, sources, sinks, .. } = self;
        let (mut source, mut sink) = (&mut sources[..side.size], &mut sinks[..side.size]);
        tagged.scope(|tagged, scope| {
            for turn in 1..=halves * count {
                // An unexpected message must be on its way before its receive can be posted.
                let mut send = None;
                if !PLAIN && side.spec.unexpected && side.role.leads {
                    send = Some(side.post_send(tagged, scope, take(&mut source))?);
                }
                let filter = side.next_filter::<PLAIN>(tagged)?;
                let receive = scope.post_recv(tagged, filter, sink).map_err(explain)?;
                if send.is_none() && side.role.leads {
                    send = Some(side.post_send(tagged, scope, take(&mut source))?);
                }
                sink = side.finish_receive(tagged, receive)?;
                let send = match send {
                    Some(send) => send,
                    None => side.post_send(tagged, scope, source)?,
                };
                source = side.finish(tagged, send)?.1;
                if halves == 1 || turn % 2 == 0 {
                    lap(laps);
                }
            }
            Ok(())
        })
    }
}
