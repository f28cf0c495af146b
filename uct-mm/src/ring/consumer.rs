//! The side of a ring that reads. It loads each header once, and checks it before use.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use ucs::racy::Racy;
use uct_core::{Error, Result};

use super::layout::{
    ATTENTION_AT, Attention, BACKENDS_AT, BELL_AT, CARDS_AT, CREDIT_AT, Cursor, FORMAT, FORMAT_AT, Header,
    Introduction, REACH_AT, WANTS_ROOM_AT, area, whole_words,
};
use super::{Segment, fence};

/// What a ring holds next.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Next {
    Record(Record),
    Nothing,
    /// Something for [`Consumer::follow`].
    Marker,
}

/// A record that lies inside the ring.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record {
    pub(crate) kind: u16,
    payload: usize,
    len: usize,
}

#[derive(Debug)]
pub(crate) struct Consumer {
    segment: Segment,
    cursor: Cursor,
    /// The offset from which the producer is owed credit.
    credit_due: usize,
}

impl Consumer {
    /// Opens the ring in `segment`.
    pub(crate) fn new(segment: Segment) -> Result<(Self, Introduction)> {
        if segment.word(FORMAT_AT).load(Relaxed) != FORMAT {
            return Err(Error::Unreachable("its rings have another format version"));
        }
        let (bell, cursor) = (segment.word(BELL_AT).load(Relaxed) as usize, Cursor::FIRST);
        let card = |slot: usize| {
            std::array::from_fn(|index| segment.word(CARDS_AT + 8 * (3 * slot + index)).load(Relaxed))
        };
        let cards = std::array::from_fn(|slot| {
            (segment.word(BACKENDS_AT).load(Relaxed) >> slot & 1 == 1).then(|| card(slot))
        });
        Ok((
            Self { segment, credit_due: cursor.offset + cursor.size / 4, cursor },
            Introduction { bell, cards },
        ))
    }

    /// What the producer has [noted](super::Producer::note_reach).
    pub(crate) fn reach(&self) -> u64 {
        self.segment.word(REACH_AT).load(Relaxed)
    }

    #[inline(always)]
    fn header(&self) -> Header {
        Header(self.segment.word(self.cursor.offset).load(Acquire))
    }

    #[inline(always)]
    pub(crate) fn peek(&self) -> Next {
        let header = self.header();
        let (payload, len) = (self.cursor.offset + Header::LEN + header.padding(), header.len());
        if header == Header::NONE {
            Next::Nothing
        } else if header.is_record()
            && payload as u64 + len as u64 <= (self.cursor.end() - Header::LEN) as u64
        {
            Next::Record(Record { kind: header.kind(), payload, len })
        } else {
            Next::Marker
        }
    }

    /// Moves past `record`. Its bytes are ours until credit is returned.
    #[inline(always)]
    pub(crate) fn take(&mut self, record: Record) -> Racy<'_> {
        self.cursor.offset = record.payload + whole_words(record.len);
        self.segment.view().bytes(record.payload, record.len).readable()
    }

    /// Acts on a marker, and returns whether the ring goes on.
    #[cold]
    pub(crate) fn follow(&mut self) -> Result<bool> {
        match self.header() {
            Header::END => return Ok(false),
            Header::WRAP if self.cursor.offset != area(self.cursor.size).start => {
                self.credit_due = self.credit_due.saturating_sub(self.cursor.size);
                self.cursor.wrap();
            }
            header => {
                let size = header.new_size().filter(|&size| size != self.cursor.size);
                let size = size.ok_or(Error::Protocol("its ring holds a header that makes no sense"))?;
                self.segment.extend(area(size).end)?;
                self.segment.release(area(self.cursor.size));
                self.cursor.move_to(size);
                self.credit_due = 0;
            }
        }
        Ok(true)
    }

    #[inline(always)]
    pub(crate) fn owes_credit(&self) -> bool {
        self.cursor.offset >= self.credit_due
    }

    /// Frees all that was taken, and returns whether the producer must be woken.
    #[cold]
    pub(crate) fn return_credit(&mut self) -> bool {
        self.credit_due = self.cursor.offset + self.cursor.size / 4;
        self.segment.word(CREDIT_AT).store(self.cursor.position(), Release);
        fence(SeqCst);
        let wants_room = self.segment.word(WANTS_ROOM_AT);
        wants_room.load(Relaxed) != 0 && wants_room.swap(0, Relaxed) != 0
    }

    /// Whether there is nothing to do.
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.header() == Header::NONE && !self.owes_credit()
    }

    /// Changes whenever the ring has moved on.
    pub(crate) fn position(&self) -> u64 {
        self.cursor.position()
    }

    /// Asks to be alerted in at least this way, and returns what was asked before.
    pub(crate) fn ask_for(&self, attention: Attention) -> Attention {
        Attention::decode(self.segment.word(ATTENTION_AT).fetch_max(attention as u64, AcqRel))
    }
}
