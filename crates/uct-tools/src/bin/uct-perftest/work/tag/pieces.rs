//! The byte stream in single reads and writes: for lists of entries, for `-r recv_data` and for a side that sleeps.

use std::io::{self, Read, Write};
use std::ops::Range;

use anyhow::{Result, ensure};
use uct::{Error, Iface};

use super::{Laps, TagBench, Worker, explain, lap};
use crate::control::PeerGone;
use crate::work::entries::Entries;

/// The most that `-r recv_data` takes at once.
pub(super) const LONGEST_PIECE: usize = 64 << 10;

/// One side during a pass.
struct Pass<'p, 'a> {
    bench: &'p mut TagBench<'a>,
    source_entries: Entries,
    sink_entries: Entries,
    /// A message in one piece, for `--fresh` and `--verify`.
    message: Vec<u8>,
    /// What `-r recv_data` has taken of later writes.
    ahead: usize,
    /// It must not wait inside a call: it sleeps, or is its own peer.
    polls: bool,
}

impl TagBench<'_> {
    pub(super) fn use_pieces(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        let (is_alone, side) = (self.is_alone(), &self.side);
        let (leads, is_ping_pong) = (side.role.leads, side.spec.test.is_ping_pong());
        let [source_entries, sink_entries] = side.spec.datatypes.map(|it| Entries::of(it, side.spec));
        let (message, polls) =
            (vec![0; if side.touches_bytes { side.size } else { 0 }], is_alone || side.sleeps);
        let mut pass = Pass { bench: self, source_entries, sink_entries, message, ahead: 0, polls };
        for _ in 0..count {
            for writes in [leads, !leads].into_iter().take(1 + usize::from(is_ping_pong)) {
                pass.move_message(writes || is_alone, !writes || is_alone)?;
            }
            lap(laps);
        }
        self.acknowledge()
    }
}

impl Pass<'_, '_> {
    fn move_message(&mut self, writes: bool, reads: bool) -> Result<()> {
        let Self { bench, source_entries, sink_entries, message, ahead, polls } = self;
        let TagBench { tagged, side, sources, sinks, .. } = bench;
        if writes && side.touches_bytes {
            side.fill(message);
            source_entries.scatter(message, sources);
        }
        let takes_any = side.spec.receives_pieces;
        let mut to_write = source_entries.places().filter(|place| writes && !place.is_empty());
        let mut to_read = sink_entries.places().filter(|place| reads && !takes_any && !place.is_empty());
        let (mut writing, mut reading) = (to_write.next(), to_read.next());
        let wanted = if reads && takes_any { side.size } else { 0 };

        while writing.is_some() || reading.is_some() || *ahead < wanted {
            let (mut written, mut read) = (0, 0);
            if let Some(place) = &writing {
                let (mut stream, bytes) = (tagged.stream(side.ep), &sources[place.clone()]);
                written = moved(if *polls { stream.try_write(bytes) } else { plain(stream.write(bytes)) })?;
                advance(&mut writing, written, &mut to_write);
            }
            if let Some(place) = reading.clone().or((*ahead < wanted).then_some(0..LONGEST_PIECE)) {
                let (mut stream, sink) = (tagged.stream(side.from), &mut sinks[place]);
                read =
                    moved(if *polls { stream.try_read(sink, |_, _| {}) } else { plain(stream.read(sink)) })?;
                advance(&mut reading, read, &mut to_read);
                *ahead += if takes_any { read } else { 0 };
            }
            if written + read == 0 {
                rest(tagged, reads, side.sleeps)?;
            }
        }
        *ahead -= wanted;
        if reads && side.touches_bytes {
            sink_entries.gather(sinks, message);
            side.read(message.len(), message)?;
        }
        Ok(())
    }
}

/// Moves on by `len` bytes in the `current` entry, and at its end to the next.
fn advance(current: &mut Option<Range<usize>>, len: usize, later: &mut impl Iterator<Item = Range<usize>>) {
    *current = current.take().map(|place| place.start + len..place.end).filter(|rest| !rest.is_empty());
    if current.is_none() {
        *current = later.next();
    }
}

fn plain(result: io::Result<usize>) -> uct::Result<usize> {
    result.map_err(|error| error.downcast().unwrap_or(Error::Closed))
}

/// The bytes that a call has moved, which are none if it would block.
fn moved(result: uct::Result<usize>) -> Result<usize> {
    if result == Err(Error::WouldBlock) {
        return Ok(0);
    }
    let len = result.map_err(explain)?;
    ensure!(len > 0, PeerGone::HungUp);
    Ok(len)
}

/// One turn of a wait. A read that would block has progressed already.
fn rest(tagged: &mut Worker, has_progressed: bool, sleeps: bool) -> Result<()> {
    if (has_progressed || Iface::progress(tagged, |_, _| {}) == 0) && sleeps {
        tagged.wait(None).map_err(explain)?;
    }
    Ok(())
}
