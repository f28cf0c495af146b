//! The part of an entry that is used without the lock.
//!
//! A slot is reused but never freed while its cache lives, so a stale hint is safe to follow. Only
//! [`Slot::try_use`] and [`State::try_release`] change it without the lock.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::clock;
use crate::rcache::Access;
use crate::rcache::span::Span;

const USERS: u64 = (1 << 24) - 1;
/// The top bit of the users: there is no room for more.
const CROWDED: u64 = 1 << 23;
/// Lookups may find it.
const OPEN: u64 = 1 << 24;
/// Its last release must take the lock. With no users it means that the last is on its way there, and still
/// counts as one.
const ATTENDED: u64 = 1 << 25;
/// Its memory may have gone away.
const GONE: u64 = 1 << 26;
/// It is registered, and its keys are in the directory.
const KEYED: u64 = 1 << 27;
/// The lowest of the three bits of its access.
const ACCESS: u64 = 1 << 28;
/// The remaining bits count lock-free hits and reuses of the slot, so a state that was read before the slot
/// changed hands never matches again.
const TICKET: u64 = 1 << 31;
/// The top bit of the tickets, which must be carried out under the lock before they wrap.
const CARRY: u64 = 1 << 63;

#[derive(Default)]
pub(in crate::rcache) struct State(AtomicU64);

impl State {
    /// Ends a use. Gives false for the last of an attended entry, which [`Slot::remove_user`] must finish.
    #[inline]
    pub(in crate::rcache) fn try_release(&self) -> bool {
        !is_leaving(self.0.fetch_sub(1, Release) - 1)
    }
}

#[inline(always)]
fn is_leaving(state: u64) -> bool {
    state & (USERS | ATTENDED) == ATTENDED
}

/// Puts a user who is on the way to the lock back in the count.
#[inline]
fn with_leaver(state: u64) -> u64 {
    state + u64::from(is_leaving(state))
}

fn attended_if_used(state: u64) -> u64 {
    if state & USERS == 0 { state & !ATTENDED } else { state | ATTENDED }
}

/// Half a cache line, as the cost of a hit among many entries is that of fetching this.
#[derive(Default)]
#[repr(align(32))]
pub(in crate::rcache) struct Slot {
    pub(in crate::rcache) state: State,
    start: AtomicUsize,
    end: AtomicUsize,
    last_used: AtomicU64,
}

impl Slot {
    /// Counts a user, if the entry is open and serves the request.
    #[inline(always)]
    pub(super) fn try_use(&self, span: Span, access: Access) -> bool {
        let needed = OPEN | (u64::from(access.bits()) * ACCESS);
        let counted = |state| {
            let served = Span { start: self.start.load(Relaxed), end: self.end.load(Relaxed) };
            let is_usable = state & (needed | CROWDED | CARRY) == needed && !is_leaving(state);
            (is_usable && served.covers(span)).then(|| state + TICKET + 1)
        };
        self.state.0.fetch_update(AcqRel, Acquire, counted).is_ok()
    }

    #[inline]
    pub(in crate::rcache) fn touch(&self) {
        self.last_used.store(clock::tick(), Relaxed);
    }

    pub(in crate::rcache) fn last_used(&self) -> u64 {
        self.last_used.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_keyed(&self) -> bool {
        self.load() & KEYED != 0
    }

    pub(super) fn mark_keyed(&self) {
        self.change(|state| state | KEYED);
    }

    pub(in crate::rcache) fn clear_keys(&self) {
        self.change(|state| state & !KEYED);
    }

    /// Gives a vacant slot to a new, hidden entry with one user. That takes a ticket.
    pub(super) fn occupy(&self) {
        self.end.store(0, Relaxed);
        self.last_used.store(clock::publish(), Relaxed);
        self.change(|state| ((state & !(TICKET - 1)) + TICKET) | ATTENDED | 1);
    }

    /// Lets [`try_use`](Self::try_use) serve requests, once the entry is open.
    pub(in crate::rcache) fn serve(&self, span: Span, access: Access) {
        self.start.store(span.start, Relaxed);
        self.end.store(span.end, Relaxed);
        self.change(|state| state | (u64::from(access.bits()) * ACCESS));
    }

    pub(in crate::rcache) fn open(&self) {
        self.change(|state| state | OPEN);
    }

    pub(super) fn add_user(&self) {
        self.change(|state| state + 1);
    }

    /// Returns whether that was the last.
    pub(in crate::rcache) fn remove_user(&self) -> bool {
        self.change(|state| if state & USERS == 1 { (state - 1) & !ATTENDED } else { state - 1 }) & USERS == 1
    }

    /// Hides the entry. Returns whether it is unused, and so will see no release.
    pub(in crate::rcache) fn hide(&self) -> bool {
        self.change(|state| attended_if_used(state & !OPEN)) & USERS == 0
    }

    /// Hides the entry if it is unused, and otherwise attends to its last release. Returns whether it hid it.
    pub(in crate::rcache) fn hide_if_unused(&self) -> bool {
        self.change(|state| if state & USERS == 0 { state & !OPEN } else { state | ATTENDED }) & USERS == 0
    }

    /// Attends to the last release if the entry is in use, and returns whether it is.
    pub(in crate::rcache) fn attend_if_used(&self) -> bool {
        self.change(attended_if_used) & USERS != 0
    }

    pub(in crate::rcache) fn stop_attending(&self) {
        self.change(|state| state & !ATTENDED);
    }

    pub(in crate::rcache) fn mark_gone(&self) {
        self.change(|state| state | GONE);
    }

    /// Takes out the tickets that would soon wrap, and returns how many.
    pub(in crate::rcache) fn carry(&self) -> u64 {
        if self.load() & CARRY == 0 { 0 } else { (self.change(|state| state & !CARRY) & CARRY) / TICKET }
    }

    pub(in crate::rcache) fn tickets(&self) -> u64 {
        self.load() / TICKET
    }

    pub(in crate::rcache) fn users(&self) -> u64 {
        self.load() & USERS
    }

    pub(in crate::rcache) fn is_open(&self) -> bool {
        self.load() & OPEN != 0
    }

    /// Whether it is open, and has room for another user.
    pub(in crate::rcache) fn is_usable(&self) -> bool {
        self.load() & (OPEN | CROWDED) == OPEN
    }

    pub(in crate::rcache) fn is_gone(&self) -> bool {
        self.load() & GONE != 0
    }

    #[inline]
    fn load(&self) -> u64 {
        with_leaver(self.state.0.load(Acquire))
    }

    /// Returns the state before.
    fn change(&self, change: impl Fn(u64) -> u64) -> u64 {
        let before = self.state.0.fetch_update(AcqRel, Acquire, |state| Some(change(with_leaver(state))));
        with_leaver(before.unwrap_or_else(|state| state))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPAN: Span = Span { start: 4096, end: 8192 };

    fn open_slot(state: u64) -> Slot {
        let slot = Slot::default();
        slot.state.0.store(state | OPEN, Relaxed);
        slot.serve(SPAN, Access::all());
        slot
    }

    #[test]
    fn tickets_are_carried_and_never_wrap() {
        let slot = open_slot(CARRY - TICKET);
        let before = slot.tickets();
        assert!(slot.try_use(SPAN, Access::empty()));
        assert!(!slot.try_use(SPAN, Access::empty()));
        assert_eq!(slot.carry() + slot.tickets(), before + 1);
        assert!(slot.try_use(SPAN, Access::empty()));
    }

    #[test]
    fn a_last_user_counts_until_it_has_taken_the_lock() {
        let slot = open_slot(ATTENDED | 1);
        assert!(!slot.state.try_release());
        assert!(!slot.try_use(SPAN, Access::empty()));
        slot.add_user();
        assert!(slot.state.try_release());
        assert!(!slot.hide());
        assert!(slot.remove_user() && slot.hide());
    }

    #[test]
    fn forgotten_guards_cannot_overflow_the_users() {
        let slot = open_slot(CROWDED - 1);
        assert!(slot.try_use(SPAN, Access::empty()));
        assert!(!slot.try_use(SPAN, Access::empty()));
        assert!(!slot.is_usable());
    }
}
