//! The side of a ring that writes.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use ucs::accounting::Charge;
use ucs::racy::{RacyMut, prefetch_for_write, prefetch_takes_lines};
use uct_core::{Error, Result};

use super::layout::{
    ATTENTION_AT, Attention, BACKENDS_AT, BELL_AT, CARDS_AT, CREDIT_AT, Cursor, FIRST_POSITION, FORMAT,
    FORMAT_AT, Header, Introduction, MIN_SIZE, REACH_AT, WANTS_ROOM_AT, area, whole_words,
};
use super::{Segment, fence};

/// Payloads from this length on start on a cache line, which makes both copies faster.
const ALIGN_FROM: usize = 256;
const LINE: usize = 64;
const ZERO_AHEAD: usize = 256;
const OWN_AHEAD: usize = 16 << 10;
const PREFETCH_AHEAD: usize = 1024;
const GROWTH: usize = 4;
/// After so many laps a ring grows although it is not full, if it holds fewer than so many records.
const CRAMPED_LAPS: u64 = 8;
const CRAMPED_BELOW: usize = 128;

/// The memory that the rings of one iface share.
#[derive(Debug)]
pub(crate) struct Budget {
    max_size: usize,
    limit: usize,
    used: usize,
    /// A ring would have grown, but for the limit.
    pub(crate) wanting: bool,
}

impl Budget {
    pub(crate) fn new(max_size: usize, limit: usize) -> Self {
        Self { max_size: 1 << max_size.ilog2(), limit, used: 0, wanting: false }
    }

    #[cfg(all(test, not(loom)))]
    pub(super) fn used(&self) -> usize {
        self.used
    }

    /// The length of a file that holds a ring of every size.
    pub(crate) fn file_len(&self) -> usize {
        area(self.max_size).end
    }
}

#[derive(Debug)]
pub(crate) struct Producer {
    segment: Segment,
    cursor: Cursor,
    /// The offset up to which the ring is known to be free.
    stop: usize,
    /// The offset up to which the ring holds zeros from the cursor on.
    zeroed: usize,
    /// The length from which a record may be padded: zero while the next is likely to be an answer.
    padded_from: usize,
    takes_lines_by_prefetch: bool,
    credit: u64,
    /// The credit at the last refusal.
    credit_refused: u64,
    /// The position at which it came to this area.
    arrival: u64,
    /// The sum of the sizes of the areas that it has left, until the consumer has left them too.
    left_behind: usize,
    /// The system has refused it more memory in this lap.
    stunted: bool,
    /// The position when it was last asked to shrink.
    last_seen: u64,
    charge: Charge,
}

impl Producer {
    /// Lays a ring out in a zeroed `segment`.
    pub(crate) fn new(
        segment: Segment,
        Introduction { bell, cards }: Introduction,
        budget: &mut Budget,
    ) -> Self {
        segment.word(FORMAT_AT).store(FORMAT, Relaxed);
        segment.word(BELL_AT).store(bell as u64, Relaxed);
        for (index, word) in cards.into_iter().flat_map(Option::unwrap_or_default).enumerate() {
            segment.word(CARDS_AT + 8 * index).store(word, Relaxed);
        }
        segment
            .word(BACKENDS_AT)
            .store(cards.iter().rev().fold(0, |set, card| set << 1 | u64::from(card.is_some())), Relaxed);
        segment.word(CREDIT_AT).store(FIRST_POSITION, Relaxed);
        budget.used += MIN_SIZE;
        Self {
            segment,
            cursor: Cursor::FIRST,
            stop: Cursor::FIRST.end(),
            zeroed: 0,
            padded_from: ALIGN_FROM,
            takes_lines_by_prefetch: prefetch_takes_lines(),
            credit: FIRST_POSITION,
            credit_refused: FIRST_POSITION,
            arrival: FIRST_POSITION,
            left_behind: 0,
            stunted: false,
            last_seen: FIRST_POSITION,
            charge: Charge::new("ring", MIN_SIZE),
        }
    }

    /// Says by which back ends this side reaches the consumer.
    pub(crate) fn note_reach(&self, backends: u64) {
        self.segment.word(REACH_AT).store(backends, Relaxed);
    }

    #[cfg(not(all(test, loom)))]
    pub(crate) fn lease(&self) -> &std::sync::atomic::AtomicU64 {
        self.segment.word(super::LEASE_AT)
    }

    /// Whether a record of `len` bytes fits without [`make_room`](Self::make_room).
    #[inline(always)]
    pub(crate) fn has_room(&self, len: usize) -> bool {
        self.cursor.offset + footprint(len) <= self.stop
    }

    /// Publishes the bytes that `fill` writes, which must be no more than it says. There must be room for `max_len`.
    /// In a long record, what follows the first `head` bytes starts on a cache line.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        kind: u16,
        head: usize,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()> {
        debug_assert!(self.has_room(max_len));
        if max_len < self.padded_from {
            return self.publish(kind, 0, max_len, fill);
        }
        self.publish(kind, self.padding(head, max_len), max_len, fill)?;
        if self.padded_from == 0 {
            self.prepare_next_answer(max_len);
        }
        Ok(())
    }

    /// The gap between the next header and a payload that is long, or an answer.
    #[inline(always)]
    fn padding(&self, head: usize, len: usize) -> usize {
        let payload = self.cursor.offset + Header::LEN;
        if len >= ALIGN_FROM {
            return (payload + head).wrapping_neg() % LINE;
        }
        // An answer fills its cache line if the next of its size would straddle two, which the consumer would
        // fetch one after the other.
        let rest = (payload + whole_words(len)).wrapping_neg() % LINE;
        std::hint::select_unpredictable(rest < Header::LEN + len, rest, 0)
    }

    #[inline(always)]
    fn publish(
        &mut self,
        kind: u16,
        padding: usize,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()> {
        let (segment, offset) = (self.segment.view(), self.cursor.offset);
        let (header, payload) = (segment.word(offset), offset + Header::LEN + padding);
        let unless_published = ResetOnDrop(&mut self.zeroed);
        let len = fill(segment.bytes(payload, max_len))?.min(max_len);
        std::mem::forget(unless_published);
        let next = payload + whole_words(len);
        self.cursor.offset = next;
        if next >= self.zeroed {
            segment.word(next).store(Header::NONE.0, Relaxed);
        }
        header.store(Header::record(kind, padding, len).0, Release);
        if offset + PREFETCH_AHEAD < self.stop {
            prefetch_for_write(segment.address(offset + PREFETCH_AHEAD));
        }
        Ok(())
    }

    /// Readies the ring for an answer. For one that `is_prompt` it starts to take the cache line from the consumer, who would
    /// take it back before any other.
    #[inline(always)]
    pub(crate) fn expect_push(&mut self, is_prompt: bool) {
        if is_prompt && self.takes_lines_by_prefetch {
            prefetch_for_write(self.segment.view().address(self.cursor.offset));
        } else if is_prompt {
            self.segment.word(self.cursor.offset).store(Header::NONE.0, Relaxed);
        }
        self.padded_from = 0;
    }

    /// Whether nothing was published since [`expect_push`](Self::expect_push).
    pub(crate) fn is_push_expected(&self) -> bool {
        self.padded_from == 0
    }

    /// Takes the cache lines of another answer like the one that has just left, while the peer is busy with that.
    #[inline(never)]
    fn prepare_next_answer(&mut self, len: usize) {
        self.padded_from = ALIGN_FROM;
        let (segment, header) = (self.segment.view(), self.cursor.offset);
        // Zeros spare a short answer the store to a second line.
        let start = self.zeroed.max(header + Header::LEN);
        if start < header + ZERO_AHEAD && start + 2 * LINE <= self.stop {
            segment.zero::<{ 2 * LINE / 8 }>(start);
            self.zeroed = start + 2 * LINE;
        }
        // The header's own line is left to the consumer, who polls it.
        let end = self.stop.min(header + footprint(len.min(OWN_AHEAD)));
        for line in (self.zeroed.max(header + Header::LEN).next_multiple_of(LINE)..end).step_by(LINE) {
            segment.word(line).store(0, Relaxed);
        }
    }

    /// Publishes `marker` at `offset`, once the cursor has gone where it points.
    fn publish_marker(&mut self, offset: usize, marker: Header) {
        self.zeroed = 0;
        self.segment.word(self.cursor.offset).store(Header::NONE.0, Relaxed);
        self.segment.word(offset).store(marker.0, Release);
    }

    /// Tells the consumer that nothing more will come. The next header always has its place.
    pub(crate) fn end(&mut self) {
        self.segment.word(self.cursor.offset).store(Header::END.0, Release);
    }

    /// Whether the consumer has stopped polling. There is no fence, so a change made within the last
    /// microseconds can be missed: the consumer looks again after those.
    #[inline(always)]
    pub(crate) fn is_unwatched(&self) -> bool {
        compiler_fence(SeqCst);
        self.segment.word(ATTENTION_AT).load(Relaxed) != Attention::Polling as u64
    }

    /// Takes on the duty to alert the consumer, and says how.
    pub(crate) fn take_attention(&self) -> Attention {
        Attention::decode(self.segment.word(ATTENTION_AT).swap(Attention::Polling as u64, AcqRel))
    }

    /// Whether credit has come since a push was refused.
    pub(crate) fn has_new_credit(&self) -> bool {
        self.segment.word(CREDIT_AT).load(Relaxed) != self.credit_refused
    }

    /// Asks to be woken by the next credit.
    pub(crate) fn want_room(&self) {
        self.segment.word(WANTS_ROOM_AT).store(1, Relaxed);
        fence(SeqCst);
    }

    /// Collects credit, wraps or grows. After [`Error::WouldBlock`], new credit is sure to be on its way.
    pub(crate) fn make_room(&mut self, len: usize, budget: &mut Budget) -> Result<()> {
        self.collect_credit(budget)?;
        self.find_room(len, budget).inspect_err(|_| self.credit_refused = self.credit)
    }

    fn find_room(&mut self, len: usize, budget: &mut Budget) -> Result<()> {
        let needed = footprint(len);
        // A quarter may be owed as credit, and a wrap may waste as much again as is needed.
        let least_size = (needed * 8).div_ceil(3).next_power_of_two();
        if least_size > self.cursor.size {
            return self.move_to(least_size, budget);
        }
        let (offset, to_end) = (self.cursor.offset, self.cursor.end() - self.cursor.offset);
        if needed > to_end && to_end + needed <= self.free() {
            if self.is_cramped(len, budget) && self.grow(budget).is_ok() {
                return Ok(());
            }
            self.cursor.wrap();
            self.stunted = false;
            self.publish_marker(offset, Header::WRAP);
        }
        self.stop = self.cursor.end().min(self.cursor.offset + self.free());
        if self.has_room(len) { Ok(()) } else { self.grow(budget) }
    }

    /// Whether records have gone round a short ring many times, and memory is plentiful. Each lap costs a marker and four
    /// credits, and lines are faster to write once they have left the consumer's cache.
    fn is_cramped(&self, len: usize, budget: &Budget) -> bool {
        let laps = self.cursor.position().wrapping_sub(self.arrival) / self.cursor.size as u64;
        self.cursor.size < CRAMPED_BELOW * footprint(len)
            && laps >= CRAMPED_LAPS
            && budget.used + self.next_size(budget) <= budget.limit / 4
    }

    fn next_size(&self, budget: &Budget) -> usize {
        budget.max_size.min(self.cursor.size * GROWTH)
    }

    fn free(&self) -> usize {
        let finished = if self.left_behind == 0 { self.credit } else { self.arrival };
        self.cursor.size - self.cursor.position().wrapping_sub(finished) as usize
    }

    fn collect_credit(&mut self, budget: &mut Budget) -> Result<()> {
        let (credit, position) = (self.segment.word(CREDIT_AT).load(Acquire), self.cursor.position());
        let owed = position.wrapping_sub(credit);
        if owed > position.wrapping_sub(self.credit) {
            return Err(Error::Protocol("it returned credit for bytes that were not sent"));
        }
        self.credit = credit;
        if self.left_behind != 0 && owed <= position.wrapping_sub(self.arrival) {
            budget.used -= std::mem::take(&mut self.left_behind);
            self.charge = Charge::new("ring", self.cursor.size);
        }
        Ok(())
    }

    fn grow(&mut self, budget: &mut Budget) -> Result<()> {
        let size = self.next_size(budget);
        if size == self.cursor.size || self.stunted {
            return Err(Error::WouldBlock);
        }
        if budget.used + size > budget.limit {
            budget.wanting = true;
            return Err(Error::WouldBlock);
        }
        self.move_to(size, budget).map_err(|error| {
            self.stunted = error != Error::WouldBlock;
            Error::WouldBlock
        })
    }

    /// Moves to the smallest size if nothing was sent since the last call, and returns whether it did.
    pub(crate) fn shrink_if_idle(&mut self, budget: &mut Budget) -> Result<bool> {
        let (position, size) = (self.cursor.position(), self.cursor.size);
        let idle = std::mem::replace(&mut self.last_seen, position) == position;
        self.collect_credit(budget)?;
        let drained = self.left_behind == 0 && self.free() > size / 4 * 3;
        Ok(idle && drained && size > MIN_SIZE && self.move_to(MIN_SIZE, budget).is_ok())
    }

    fn move_to(&mut self, size: usize, budget: &mut Budget) -> Result<()> {
        if self.left_behind & size != 0 {
            return Err(Error::WouldBlock);
        }
        self.segment.extend(area(size).end)?;
        self.segment.reserve(area(size))?;
        let offset = self.cursor.offset;
        self.left_behind += self.cursor.size;
        self.cursor.move_to(size);
        (self.arrival, self.stop) = (self.cursor.position(), self.cursor.end());
        self.publish_marker(offset, Header::move_to(size));
        budget.used += size;
        self.charge = Charge::new("ring", size + self.left_behind);
        Ok(())
    }

    /// Returns its memory to the budget.
    pub(crate) fn retire(self, budget: &mut Budget) {
        budget.used -= self.cursor.size + self.left_behind;
    }
}

struct ResetOnDrop<'a>(&'a mut usize);

impl Drop for ResetOnDrop<'_> {
    fn drop(&mut self) {
        *self.0 = 0;
    }
}

/// The most bytes that a record takes, with its padding and the header after it.
#[inline(always)]
fn footprint(len: usize) -> usize {
    Header::LEN + LINE + len + Header::LEN
}
