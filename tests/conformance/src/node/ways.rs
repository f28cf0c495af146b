//! Every way to send, put and get the same bytes.

use uct_core::{
    Buffer, Ep, IfaceExt, Local, Packer, Posted, Refused, Region, Result, Rights, Rkey, Status, Token, Tx,
};

use super::{Engine, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    Short,
    Bcopy,
    /// Zero-copy, from a buffer of the domain.
    Buffer,
    /// Zero-copy, from a buffer that was a vector.
    Vector,
    /// Zero-copy, from a part of a region of the domain.
    Span,
    /// Zero-copy, from parts of a private region, out of order and one of them empty.
    Spans,
    /// From plain slices: `am_iov`, and the blocking put and get.
    Slices,
}

impl Way {
    pub(crate) const ALL: [Self; 7] =
        [Self::Short, Self::Bcopy, Self::Buffer, Self::Vector, Self::Span, Self::Spans, Self::Slices];

    /// Whether it puts or gets `len` bytes on `rkey`.
    pub(crate) fn takes(self, len: usize, rkey: Rkey, max_message: usize) -> bool {
        len <= max_message || rkey.is_direct() || !matches!(self, Self::Short | Self::Bcopy)
    }
}

fn in_two_pushes(bytes: &[u8]) -> impl FnOnce(&mut Packer<'_>) {
    let (head, tail) = bytes.split_at(bytes.len() / 3);
    move |packer| [head, tail].into_iter().for_each(|part| packer.push(part))
}

impl Node {
    pub(crate) fn send(&mut self, way: Way, ep: Ep, id: u8, bytes: &[u8]) -> Result<()> {
        let (head, tail) = bytes.split_at((bytes.len() / 2).min(24));
        match way {
            Way::Short => self.post(ep, |tx| tx.am_short(ep, id, bytes)),
            Way::Bcopy => self.post(ep, |tx| tx.am_bcopy(ep, id, bytes.len(), in_two_pushes(bytes))),
            Way::Slices => self.post(ep, |tx| tx.am_iov(ep, id, &[head, &[], tail])),
            _ => {
                self.zcopy(way, ep, tail, &|tx, body, token| tx.am_zcopy(ep, id, head, body, token)).map(drop)
            }
        }
    }

    /// Only a flush tells that a short or bcopy put has arrived.
    pub(crate) fn put(&mut self, way: Way, rkey: Rkey, at: u64, bytes: &[u8]) -> Result<()> {
        let ep = rkey.ep();
        match way {
            Way::Short => self.post(ep, |tx| tx.put_short(rkey, at, bytes)),
            Way::Bcopy => self.post(ep, |tx| tx.put_bcopy(rkey, at, bytes.len(), in_two_pushes(bytes))),
            Way::Slices => self.iface.put_blocking(rkey, at, bytes, |_, event| self.log.record(event)),
            _ => self
                .zcopy(way, ep, bytes, &|tx, source, token| tx.put_zcopy(rkey, at, source, token))
                .map(drop),
        }
    }

    pub(crate) fn get(&mut self, way: Way, rkey: Rkey, at: u64, len: usize) -> Result<Vec<u8>> {
        let (ep, token, mut sink) = (rkey.ep(), self.token(), vec![0xee; len]);
        let status = match way {
            Way::Short => self.post(ep, |tx| tx.get_short(rkey, at, &mut sink, token))?,
            Way::Bcopy => {
                self.post(ep, |tx| tx.get_bcopy(rkey, at, len, token, |got| sink = got.to_vec()))?
            }
            Way::Slices => {
                self.iface.get_blocking(rkey, at, &mut sink, |_, event| self.log.record(event))?;
                Status::Done
            }
            _ => return self.zcopy(way, ep, &sink, &|tx, sink, token| tx.get_zcopy(rkey, at, sink, token)),
        };
        if status == Status::Done {
            return Ok(sink);
        }
        let done = self.completion(token);
        done.result.map(|()| done.payload.expect("a get completes with its bytes"))
    }

    /// Makes `call` with memory that holds `bytes`, and returns what that holds when it has come back.
    fn zcopy(&mut self, way: Way, ep: Ep, bytes: &[u8], call: &ZeroCopy<'_>) -> Result<Vec<u8>> {
        let len = bytes.len();
        let (local, region) = match way {
            Way::Buffer => {
                let mut buffer = self.domain().buffer(len + 1).unwrap();
                buffer.set_len(len).unwrap();
                buffer.copy_from_slice(bytes);
                (buffer.into(), None)
            }
            Way::Span => {
                let region = self.domain().region(len + 8, Rights::None).unwrap();
                region.write(3, bytes).unwrap();
                (region.span(3, len).unwrap().into(), Some(region))
            }
            Way::Spans => {
                let (region, (head, tail)) =
                    (Region::new(vec![0; len + 8], Rights::None), bytes.split_at(len / 3));
                let spans = [(tail.len() + 5, head), (0, &[]), (1, tail)].map(|(at, part)| {
                    region.write(at, part).and_then(|()| region.span(at, part.len())).unwrap()
                });
                (spans.to_vec().into(), Some(region))
            }
            _ => (Buffer::from(bytes.to_vec()).into(), None),
        };
        let token = self.token();
        let posted = self.post_local(ep, local, |tx, local| call(tx, local, token))?;
        let spans = match self.finish(token, posted)? {
            Local::Buffer(buffer) => return Ok(buffer.into_vec()),
            Local::Span(span) => vec![span],
            Local::Spans(spans) => spans,
            other => panic!("{other:?} came back, which was not given"),
        };
        let (region, mut held) = (region.expect("spans came back for spans"), Vec::new());
        for span in spans {
            let start = held.len();
            held.resize(start + span.len(), 0);
            region.read(span.offset(), &mut held[start..]).unwrap();
        }
        Ok(held)
    }
}

type ZeroCopy<'a> = dyn Fn(&mut Engine, Local, Token) -> Result<Posted, Refused> + 'a;
