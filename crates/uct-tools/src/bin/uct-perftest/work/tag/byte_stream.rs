//! The tests of the byte stream, in `write_all` and `read_exact`.

use std::io::{Read, Write};

use anyhow::Result;

use super::{Laps, TagBench, lap};
use crate::work::inbox::explain_io;

/// A side that is its own peer reads after this many bytes, before a write would wait for that.
const ALONE_PIECE: usize = 1 << 20;

impl TagBench<'_> {
    pub(super) fn use_byte_stream(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        let (is_alone, leads) = (self.is_alone(), self.side.role.leads);
        let is_ping_pong = self.side.spec.test.is_ping_pong();
        for _ in 0..count {
            for writes in [leads, !leads].into_iter().take(1 + usize::from(is_ping_pong)) {
                self.move_bytes(writes || is_alone, !writes || is_alone)?;
            }
            lap(laps);
        }
        self.acknowledge()
    }

    #[inline(always)]
    fn move_bytes(&mut self, writes: bool, reads: bool) -> Result<()> {
        let Self { tagged, side, sources, sinks, .. } = self;
        let source = &mut sources[..if writes { side.size } else { 0 }];
        let sink = &mut sinks[..if reads { side.size } else { 0 }];
        if writes {
            side.produce(source);
        }
        let moved = if writes && reads {
            let mut pieces = source.chunks(ALONE_PIECE).zip(sink.chunks_mut(ALONE_PIECE));
            pieces.try_for_each(|(from, to)| {
                tagged.stream(side.ep).write_all(from)?;
                tagged.stream(side.from).read_exact(to)
            })
        } else {
            let mut stream = tagged.stream(side.ep);
            stream.write_all(source).and_then(|()| stream.read_exact(sink))
        };
        moved.map_err(explain_io)?;
        if reads && side.touches_bytes { side.read(sink.len(), sink) } else { Ok(()) }
    }
}
